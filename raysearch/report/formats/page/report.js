"use strict";

async function draw(plot) {
  const { data, layout } = JSON.parse(plot.nextElementSibling.textContent);
  await Plotly.newPlot(plot, data, layout, { displayModeBar: false, doubleClick: false, responsive: true });
  // With a viewBox, the print style can scale a chart to the paper without drawing it again.
  const makeScalable = () => {
    for (const svg of plot.querySelectorAll(".main-svg")) {
      svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
    }
  };
  makeScalable();
  plot.on("plotly_afterplot", makeScalable);
  for (const entry of plot.parentElement.querySelectorAll(".key button")) {
    entry.addEventListener("click", () => {
      const visible = entry.getAttribute("aria-pressed") !== "true";
      entry.setAttribute("aria-pressed", visible);
      Plotly.restyle(plot, { visible }, entry.dataset.traces.split(" ").map(Number));
    });
  }
}

// The rule ran in Python. Each step holds until Z passes its `upTo`, and the last is for any higher Z.
const stepAt = (steps, z) => steps.find((step) => z <= step.upTo) ?? steps.at(-1);

function pickRow(step, z, overall) {
  const row = document.createElement("tr");
  row.dataset.id = step.id;
  row.classList.toggle("chosen", step.id === overall?.id && step.family === overall.family && z <= step.upTo);
  for (const text of [step.family, step.clean, step.score]) {
    row.insertCell().textContent = text;
  }
  const small = (textContent, className = "") =>
    Object.assign(document.createElement("small"), { textContent, className });
  row.cells[0].append(" ", small(step.label));
  if (z > step.upTo) row.cells[1].append(" ", small("below Z", "warning"));
  return row;
}

function connectSlider() {
  const names = ["steps", "slider", "number", "reset", "picks", "problem"];
  const [steps, slider, number, reset, picks, problem] = names.map((name) => document.getElementById(`z-${name}`));
  if (!steps) return;
  const { minimum, families, overall, highlights } = JSON.parse(steps.textContent);

  let shown = minimum;

  function show(z, source) {
    const x = 100 * z;
    shown = z;
    problem.textContent = "";
    for (const input of [slider, number]) {
      if (input !== source) input.value = x.toFixed(2);
    }
    const chosen = families.map((family) => stepAt(family, z));
    picks.replaceChildren(...chosen.map((step) => pickRow(step, z, highlights ? stepAt(overall, z) : null)));
    Plotly.update(
      document.querySelector("#tradeoff .plot"),
      { x: [chosen.map((step) => step.x)], y: [chosen.map((step) => step.y)] },
      { "shapes[0].x1": x, "shapes[1].x0": x, "shapes[1].x1": x, "annotations[0].x": x },
      [0],
    );
  }

  for (const input of [slider, number]) {
    input.addEventListener("input", () => {
      if (input.value !== "" && input.validity.valid) show(input.valueAsNumber / 100, input);
      else problem.textContent = `Z must be from 0 to 100%. These are still the picks at ${(100 * shown).toFixed(2)}%.`;
    });
  }
  reset.addEventListener("click", () => show(minimum));
  show(minimum);
}

// Long tables start folded, and paper cannot be unfolded. The print style does this too, in newer browsers.
addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open])");
  for (const details of folded) details.open = true;
  addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)), { once: true });
});

Promise.all([...document.querySelectorAll(".plot")].map(draw)).then(() => {
  connectSlider();
  document.body.classList.add("drawn");
});
