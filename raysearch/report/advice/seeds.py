"""Advice on picks that another seed might overturn."""

from collections.abc import Container, Iterator
from itertools import count, islice

from raysearch.report import wording
from raysearch.report.advice.step import Step
from raysearch.report.commands import run_with
from raysearch.report.inputs import CLOSE_CALL, ReportData
from raysearch.spec import BASELINE
from raysearch.spec.search import Confirm

SMALL_SEARCH = 8
"""Up to this many configurations, more seeds for all cost about as much as confirming the leaders."""
LEADERS = 3
MOST_SEEDS = 100


def one_seed(run: ReportData) -> Iterator[Step]:
    best = run.recommended
    if best is None or best.family == run.anchor or not _seeds_matter(run, {best.family, BASELINE}):
        return
    if run.spec.seed_count == 1 and not run.spec.search.confirm:
        text = "One seed cannot tell a gain from luck. This tests the pick and the baseline with two more."
        yield Step("one_seed", text, run_with(run, "search.confirm", "pick"))


def close_call(run: ReportData) -> Iterator[Step]:
    if not _seeds_matter(run, run.families):
        return
    close = [pick for pick in run.picks if pick.meets_minimum and pick.win_probability < CLOSE_CALL]
    close = [pick for pick in close if _seeds_matter(run, {pick.family})]
    shares = [f"{wording.share_of_draws(pick.win_probability)} in {pick.family}" for pick in close]
    if run.recommended:
        best = run.recommended.pick
        if best.overall_probability < min(CLOSE_CALL, best.win_probability):
            close.append(best)
            shares.append(f"{wording.share_of_draws(best.overall_probability)} overall")
    if not close:
        return

    finding = (
        f"The pick is close to a tie: the share of resamples that it wins is only {wording.listing(shares)}."
    )
    limit = f"They cannot make up for a small {run.spec.selection.split} set."
    search = run.spec.search
    if isinstance(search.confirm, Confirm) or search.early_stopping or len(run.configurations) > SMALL_SEARCH:
        top = search.confirm.top if isinstance(search.confirm, Confirm) else LEADERS
        seeds = min(max(pick.seeds for pick in close) + 2, MOST_SEEDS)
        text = f"{finding} More seeds for the leaders may settle it. {limit}"
        yield Step("close_call", text, run_with(run, "search.confirm", {"top": top, "seeds": seeds}))
    else:
        unused = (seed for seed in count() if seed not in run.spec.seeds)
        text = f"{finding} More seeds may settle it. {limit}"
        yield Step("close_call", text, run_with(run, "seeds", [*run.spec.seeds, *islice(unused, 2)]))


def _seeds_matter(run: ReportData, families: Container[str]) -> bool:
    """Whether another seed would change the pick of any of these families."""
    return any(model.depends_on_seed for model in run.models if model.family in families)
