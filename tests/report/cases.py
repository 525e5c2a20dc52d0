"""Made-up searches and comparisons with chosen results. Each is a spec, a manifest and the tables."""

import pandas as pd

from raysearch.report.outline import outline_of
from raysearch.selection.rule import select
from raysearch.spec import load_spec
from tests.report.made_up import set_test_results

PLAIN = {"clean": 0.9, "gaussian": 0.5, "corruption": 0.6, "shifted": 0.6}
ROBUST = PLAIN | {"gaussian": 0.7, "corruption": 0.7}
QUICK = ("final={corruptions: {names: [fog], severities: [2]}, attacks: []}", "selection.metric=absolute")
CUTOUT = {"a": {"augment": [{"cutout": {"width": 4}}]}}
PROBES = {
    "model": {"timm": "resnet18", "pretrained": True},
    "train": {"freeze": "backbone"},
    "families": {
        "backbones": {"model": {"transformers": "facebook/dinov2-small", "pretrained": True}},
        "patch": {
            "based_on": "backbones",
            "train": {"freeze": "batch_norm"},
            "augment": [{"patch_gaussian": {"width": 16, "sigma": 0.5}}],
        },
    },
}


def with_results(run, selection, **tested):
    """`selection` has each family's clean and Gaussian accuracy on the validation images."""
    spec, _, tables = run
    trials = tables["trials"]
    trials[["clean_accuracy", "gaussian_accuracy"]] = [selection[family] for family in trials["family"]]
    tables["selection"] = select(trials, spec.selection.min_clean_accuracy, spec.selection.metric)
    for family, results in tested.items():
        set_test_results(tables, family, **results)
        tables["summary"].loc[tables["summary"]["family"] == family, "test_accuracy"] = results["clean"]
    return run


def search(simulated, *overrides, a=ROBUST, baseline=PLAIN, selection=((0.9, 0.5), (0.9, 0.7)), seeds=3):
    run = simulated(*QUICK, f"seeds={list(range(seeds))}", *overrides, keys={"families": CUTOUT})
    return with_results(run, dict(zip(("baseline", "a"), selection, strict=True)), baseline=baseline, a=a)


def photographs(simulated, *overrides, probe=None, patch=None, picked="patch"):
    run = simulated(*QUICK, "selection.min_clean_accuracy=backbones - 2%", *overrides, keys=PROBES)
    selection = {"baseline": (0.7, 0.4), "backbones": (0.9, 0.5), "patch": (0.9, 0.45)} | {picked: (0.9, 0.7)}
    baseline = {"clean": 0.7, "gaussian": 0.4, "corruption": 0.5}
    return with_results(run, selection, baseline=baseline, backbones=probe or PLAIN, patch=patch or ROBUST)


def comparison(run):
    _, manifest, tables = run
    manifest.data.fingerprints = {"test": ""}
    summary = tables["summary"].assign(reference=True, config_id=None)
    empty = {name: tables[name][:0] for name in ("trials", "selection", "configurations", "epochs")}
    references = {family: {"file": f"{family}.pt2"} for family in summary["family"]}
    spec = load_spec({"data": {"source": "cifar10"}, "references": references}, QUICK[:1])
    return spec, manifest, tables | empty | {"summary": summary}


def with_original(simulated):
    """The original is PLAIN, and both the baseline and the pick are ROBUST."""
    families = CUTOUT | {"copy": {"augment": [{"cutout": {"width": 2}}]}}
    run = simulated(
        *QUICK, "seeds=[0, 1, 2]", "selection.min_clean_accuracy=50%", keys={"families": families}
    )
    selection = {"baseline": (0.9, 0.5), "a": (0.9, 0.7), "copy": (0.9, 0.1)}
    spec, manifest, tables = with_results(run, selection, baseline=ROBUST, a=ROBUST, copy=PLAIN)
    for name in ("trials", "selection"):
        tables[name] = tables[name].query("family != 'copy'")
    summary = tables["summary"].query("family != 'copy' or seed == 0").copy()
    summary.loc[summary["family"] == "copy", ["family", "reference", "config_id"]] = ["original", True, None]
    model = spec.model.model_copy(update={"weights": "prod.pth"})
    return spec.model_copy(update={"model": model}), manifest, tables | {"summary": summary}


def one_answer(run, *families):
    """Of two classes, these families get one always right and the other never."""
    summary = run[2]["summary"]
    run[2]["classes"] = pd.DataFrame(
        {"trial_id": trial_id, "class_name": name, "total": 10, "test_accuracy": accuracy}
        for trial_id in summary.loc[summary["family"].isin(families), "trial_id"]
        for name, accuracy in (("good", 1.0), ("faulty", 0.0))
    )
    return run


def blind_detector(simulated):
    spec, manifest, tables = search(simulated)
    tables["summary"]["map50"] = 0.02
    return spec.model_copy(update={"task": "detection"}), manifest, tables


def unscored(simulated):
    spec, manifest, tables = comparison(search(simulated, seeds=1))
    return spec, manifest, tables | {"summary": tables["summary"][:0]}


def judged(run, location="RUN"):
    """The findings, as the sections of the report get them."""
    outline = outline_of(run[0])
    return outline.judge(outline.data(*run, location=location))


def verdict(run, location="RUN"):
    return outline_of(run[0]).verdict(judged(run, location))
