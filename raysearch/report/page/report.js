"use strict";

async function draw(plot) {
  const { data, layout } = JSON.parse(plot.nextElementSibling.textContent);
  await Plotly.newPlot(plot, data, layout, { displayModeBar: false, responsive: true });
  // With a viewBox, the print style can scale a chart to the paper without drawing it again.
  const makeScalable = () => {
    for (const svg of plot.querySelectorAll(".main-svg")) {
      svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
    }
  };
  makeScalable();
  plot.on("plotly_afterplot", makeScalable);
}

// The rule ran in Python. Each step holds until Z passes its `upTo`, and the last is for any higher Z.
const stepAt = (steps, z) => steps.find((step) => z <= step.upTo) ?? steps.at(-1);

function pickRow(step, z, overall) {
  const row = document.createElement("tr");
  row.dataset.id = step.id;
  row.classList.toggle("chosen", step.id === overall.id && step.family === overall.family);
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
  const [steps, slider, number, reset, picks] = ["steps", "slider", "number", "reset", "picks"].map((name) =>
    document.getElementById(`z-${name}`),
  );
  if (!steps) return;
  const { minimum, families, overall } = JSON.parse(steps.textContent);

  function show(z, source) {
    const x = 100 * z;
    for (const input of [slider, number]) {
      if (input !== source) input.value = x.toFixed(2);
    }
    const chosen = families.map((family) => stepAt(family, z));
    picks.replaceChildren(...chosen.map((step) => pickRow(step, z, stepAt(overall, z))));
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
    });
  }
  reset.addEventListener("click", () => show(minimum));
  show(minimum);
}

Promise.all([...document.querySelectorAll(".plot")].map(draw)).then(() => {
  connectSlider();
  document.body.classList.add("drawn");
});
