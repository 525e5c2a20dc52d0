"""What to try next, each with its command, and signs that a search answers the wrong question."""

import math
from collections.abc import Container, Iterator
from itertools import count, islice
from typing import Any

import numpy as np

from raysearch.report import wording
from raysearch.report.document import Bullets, Item, Section
from raysearch.report.inputs import CLOSE_CALL, ComparedModel, ReportData, command, run_with, z_up_to
from raysearch.report.sections.failures import TITLE as WHAT_FAILS
from raysearch.report.sections.next_settings import next_settings
from raysearch.report.shifted_lag import worst_lag
from raysearch.selection.outcomes import read_classes
from raysearch.selection.rule import TOLERANCE, reaches
from raysearch.spec import BASELINE
from raysearch.spec.search import Confirm
from raysearch.units import percent

FAILURES = "All trials"
"""The section that gives each failed configuration's cause."""
FIRST_FAILURE = "first failure"
"""The anchor of the row of the first trial that failed."""
MOST_STEPS = 3
FAR_BELOW = 0.05
"""If even the most accurate configuration misses Z by more than this, neither tuning nor Z is the remedy."""
ONE_CLASS = 0.9
"""The share of answers in one class that counts as answering only that class."""
UNEVEN = 1.25
"""Classes are uneven when the largest is this many times the smallest."""
SMALL_SEARCH = 8
"""Up to this many configurations, more seeds for all cost about as much as confirming the leaders."""
UNFITTED = 0.25
"""A baseline is undertrained if this share of the way from guessing to a perfect fit still lies ahead."""


def advice(run: ReportData, shipped: ComparedModel | None = None) -> Section:
    items = steps(run, shipped)[:MOST_STEPS]
    return Section("Next steps", [Bullets(items)] if items else [])


def steps(run: ReportData, shipped: ComparedModel | None = None) -> list[Item]:
    """The most useful first. Nothing is worth tuning while the recipe itself falls far short."""
    more_images = list(_lags_on_shifted(run, shipped))
    if run.spec.is_audit:
        return [*_misfed(run), *more_images]
    tuning = (
        _out_of_reach,
        _one_class,
        _one_seed,
        misled_by_relative,
        _undertrained,
        _close_call,
        next_settings,
    )
    rules = (_far_below_z,) if _is_far_off(run) else tuning
    return [*_failures(run), *more_images, *(item for rule in rules for item in rule(run))]


def _lags_on_shifted(run: ReportData, shipped: ComparedModel | None) -> Iterator[Item]:
    if note := lag_note(run, shipped):
        yield Item(f"{note.text} Keep others of that kind in data.shifted, to test on.", link=note.link)


def _misfed(run: ReportData) -> Iterator[Item]:
    for model in run.models:
        if fault := run.fault(model):
            yield Item(
                f"{model.family} {fault}. Check its `mean` and `std`, `data.image_size`, and that its "
                f"outputs are in the data's order: {', '.join(run.manifest.data.classes[:3])} and so on."
            )


def _is_far_off(run: ReportData) -> bool:
    best = run.winner
    return bool(best and (run.fault(best) or best.pick.clean_accuracy < run.minimum - FAR_BELOW))


def _far_below_z(run: ReportData) -> Iterator[Item]:
    best = run.winner
    if best is None or best.pick.meets_minimum:
        yield from _recipe(run, "The recipe falls far short even without augmentation.")
        return
    yield from _recipe(run, f"{_shortfall(run, best.pick)} No augmentation is likely to close that.")
    if not run.fault(best):
        z = z_up_to(best.pick.clean_accuracy)
        text = f"Or, if {z} clean {run.noun} is enough, lower Z. The finished trials are kept."
        yield Item(text, run_with(run, "selection.min_clean_accuracy", z))


def _shortfall(run: ReportData, pick: Any) -> str:
    gap = wording.gap(run.minimum - pick.clean_accuracy)
    return (
        f"The most accurate, {wording.short_name(pick)}, has {percent(pick.clean_accuracy)}: "
        f"{gap} below Z, which is {percent(run.minimum)}."
    )


def _recipe(run: ReportData, text: str) -> Iterator[Item]:
    if run.spec.train.adaptation(run.spec.model).keeps_backbone:
        side = 2 * max(run.manifest.data.shape[1:])
        yield Item(f"{text} Train the whole network.", run_with(run, "train.freeze", "none"))
        if side <= 448:
            yield Item("Or use larger images.", run_with(run, "data.image_size", side))
        return
    text += " Train for longer" + (
        "." if run.spec.model.is_trained else ", or start from a pretrained model."
    )
    yield Item(text, train_longer(run, times=4))
    if run.is_shared("lr") and (run.tables["trials"]["status"] == "diverged").any():
        yield Item("Some trials diverged, so a lower learning rate may help too.", _lower_rate(run))


def _lower_rate(run: ReportData) -> str:
    return run_with(run, "train.lr", float(f"{run.spec.train.lr / 3:.1g}")) if run.is_shared("lr") else ""


def first_failure(run: ReportData) -> Any:
    """Its row of `trials`, or None."""
    trials = run.tables["trials"]
    return next(trials[trials["status"] == "failed"].itertuples(), None)


def failure(run: ReportData) -> str:
    """How many trials failed, and the first one's whole cause."""
    if (first := first_failure(run)) is None:
        return ""
    failed = run.tables["trials"].query("status == 'failed'")["trial_id"].nunique()
    return f"{wording.count(failed, 'trial')} failed. In {first.family}: {first.error}"


def failure_note(run: ReportData) -> Item | None:
    """For the first screen."""
    text = failure(run)
    return Item(text, link=FIRST_FAILURE) if text else None


def lag_note(run: ReportData, shipped: ComparedModel | None) -> Item | None:
    """For the first screen: the shifted set on which the model to ship lags far behind."""
    lag = worst_lag(run, shipped.evaluated[0]) if shipped and shipped.evaluated else None
    return Item(lag.sentence, link=WHAT_FAILS) if lag else None


def _failures(run: ReportData) -> Iterator[Item]:
    if text := failure(run):
        yield Item(f"Fix the cause, and run again. {text}", command(run, "run"), link=FIRST_FAILURE)
    diverged = [family for family, table in run.families.items() if (table["outcome"] == "diverged").all()]
    if diverged:
        text = f"Every configuration of {wording.listing(diverged)} diverged. Try a lower learning rate."
        yield Item(text, _lower_rate(run))


def _out_of_reach(run: ReportData) -> Iterator[Item]:
    short = [pick for pick in run.picks if not pick.meets_minimum]
    if len(short) < len(run.picks):  # A baseline below Z is no problem if something else is above it.
        short = [pick for pick in short if pick.family != BASELINE]
    if not short:
        return
    closest = max(short, key=lambda pick: pick.clean_accuracy)
    if closest.clean_accuracy < run.minimum - FAR_BELOW:
        return
    z = z_up_to(closest.clean_accuracy)
    text = f"Nothing in {wording.listing(pick.family for pick in short)} reached Z."
    text += f" {_shortfall(run, closest)} If {z} clean {run.noun} is enough, it qualifies."
    yield Item(text, run_with(run, "selection.min_clean_accuracy", z))
    if longer := train_longer(run):
        text = (
            f"Or train for longer: augmentation tends to cost less {run.noun} then. Every model trains again."
        )
        yield Item(text, longer)


def collapsed(run: ReportData) -> str:
    """A sentence on the picks that answer one class under noise, if any do."""
    gaussian = run.tables["gaussian"]
    rows = gaussian[
        (gaussian["split"] == run.spec.selection.split) & (gaussian["top_class_share"] >= ONE_CLASS)
    ]
    sigmas = {model.family: model.rows(rows)["sigma"] for model in run.models if model.pick}
    found = [f"{family} (from σ {own.min():g})" for family, own in sigmas.items() if len(own)]
    share = percent(ONE_CLASS, 0)
    return (
        f"Under noise, {wording.listing(found)} answered one class for {share} of images or more."
        if found
        else ""
    )


def uneven(run: ReportData) -> bool:
    sizes = np.unique(read_classes(run.tables["labels"], run.spec.selection.split), return_counts=True)[1]
    return bool(len(sizes) and sizes.max() >= UNEVEN * sizes.min())


def _one_class(run: ReportData) -> Iterator[Item]:
    if run.spec.selection.accuracy == "overall" and (found := collapsed(run)) and uneven(run):
        text = (
            f"{found} The classes are uneven, so that can pass for robustness. Score the mean over classes."
        )
        yield Item(text, run_with(run, "selection.accuracy", "balanced"))


def _seeds_matter(run: ReportData, families: Container[str]) -> bool:
    """Whether another seed would change the pick of any of these families."""
    return any(model.depends_on_seed for model in run.models if model.family in families)


def _one_seed(run: ReportData) -> Iterator[Item]:
    best = run.recommended
    if best is None or best.family == run.anchor or not _seeds_matter(run, {best.family, BASELINE}):
        return
    if run.spec.seed_count == 1 and not run.spec.search.confirm:
        text = "One seed cannot tell a gain from luck. This tests the pick and the baseline with two more."
        yield Item(text, run_with(run, "search.confirm", "pick"))


def _close_call(run: ReportData) -> Iterator[Item]:
    if not _seeds_matter(run, run.families):
        return
    close = [pick for pick in run.picks if pick.meets_minimum and pick.win_probability < CLOSE_CALL]
    close = [pick for pick in close if _seeds_matter(run, {pick.family})]
    where = [f"{wording.share_of_draws(pick.win_probability)} in {pick.family}" for pick in close]
    if (best := run.recommended) and best.pick.overall_probability < min(
        CLOSE_CALL, best.pick.win_probability
    ):
        close.append(best.pick)
        where.append(f"{wording.share_of_draws(best.pick.overall_probability)} overall")
    if not close:
        return
    have, confirm = run.spec.seeds, run.spec.search.confirm
    confirm = confirm if isinstance(confirm, Confirm) else None
    seeds = min(max(pick.seeds for pick in close) + 2, 100)
    text = (
        f"The pick is close to a tie: the share of resamples that it wins is only {wording.listing(where)}."
    )
    limit = f"They cannot make up for a small {run.spec.selection.split} set."
    if confirm or run.spec.search.early_stopping or len(run.configurations) > SMALL_SEARCH:
        leaders = run_with(run, "search.confirm", {"top": confirm.top if confirm else 3, "seeds": seeds})
        yield Item(f"{text} More seeds for the leaders may settle it. {limit}", leaders)
    else:
        more = islice((seed for seed in count() if seed not in have), 2)
        yield Item(f"{text} More seeds may settle it. {limit}", run_with(run, "seeds", [*have, *more]))


def _undertrained(run: ReportData) -> Iterator[Item]:
    trials, epochs, train = run.tables["trials"], run.tables["epochs"], run.spec.train
    baseline = trials.loc[(trials["family"] == BASELINE) & (trials["status"] == "completed"), "trial_id"]
    own = epochs[epochs["trial_id"].isin(baseline)]
    # Only a plain cross-entropy has a known range. An adversarial loss stays high however long it is trained.
    if (
        own.empty
        or not train.adaptation(run.spec.model).has_epochs
        or train.adversarial
        or train.own_loss
        or not run.spec.task_spec.counts_errors
    ):
        return
    loss = own.loc[own["epoch"] == own["epoch"].max(), "loss"].mean()
    classes = len(run.manifest.data.classes)
    guessing, perfect = math.log(classes), _lowest_loss(classes, train.label_smoothing)
    if loss - perfect > UNFITTED * (guessing - perfect):
        text = (
            f"The baseline looks undertrained: its training loss ended at {loss:.2f}, where guessing gives "
            f"{guessing:.2f} and a perfect fit {perfect:.2f}. Longer training may rank the models otherwise."
        )
        if longer := train_longer(run):
            text += " This trains them all again, for twice as long:"
        yield Item(text, longer)


def _lowest_loss(classes: int, smoothing: float) -> float:
    """The entropy of a smoothed label."""
    other = smoothing / classes
    shares = [1 - other * (classes - 1), *[other] * (classes - 1)]
    return sum(share * math.log(1 / share) for share in shares if share)


def train_longer(run: ReportData, times: int = 2) -> str:
    """The command for so many times the epochs, or nothing if one setting cannot do that."""
    can = run.spec.train.schedule != "step" and run.is_shared("epochs")
    return run_with(run, "train.epochs", times * run.spec.train.epochs) if can else ""


def misled_by_relative(run: ReportData) -> Iterator[Item]:
    """`relative` rises when clean accuracy falls, so it can prefer a model that is worse on both counts."""
    if run.spec.selection.metric != "relative" or not (winner := run.recommended):
        return
    pick, table = winner.pick, run.configurations
    better = table[
        table["eligible"]
        & (table["clean_accuracy"] > pick.clean_accuracy + TOLERANCE)
        & reaches(table["gaussian_accuracy"].to_numpy(), pick.gaussian_accuracy)
    ]
    if len(better):
        other = next(better.nlargest(1, "gaussian_accuracy").itertuples())
        clean, noisy = (
            " against ".join(percent(getattr(row, column), 2) for row in (other, pick))
            for column in ("clean_accuracy", "gaussian_accuracy")
        )
        text = (
            f"On the {run.spec.selection.split} images, {wording.name(other)} is more accurate than the pick "
            f"({clean}) and no less so under noise ({noisy}). In preferring the pick, relative robustness "
            f"only rewards low clean {run.noun}. This ranks by Gaussian {run.noun} itself:"
        )
        yield Item(text, command(run, "select", "--metric", "absolute"))
