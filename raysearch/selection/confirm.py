"""Which configurations deserve more seeds."""

import math

import pandas as pd

from raysearch.selection.rule import pick, reaches, resolve, select_so_far
from raysearch.selection.trial_table import average
from raysearch.spec import BASELINE
from raysearch.spec.metrics import METRICS
from raysearch.spec.search import Selection

NEAR_STANDARD_ERRORS = 2

OPEN_STANDARD_ERRORS = (1, 6)
"""A gain between these is open. Three seeds need 4.3 to show one, and the test images add noise."""


def worth_confirming(
    trials: pd.DataFrame, settings: Selection, top: int, images: int
) -> list[tuple[str, str]]:
    """The family and `config_id` of each family's leaders, the baseline included, and of those near Z.

    The leaders are the rule's first `top` picks. A configuration is near Z if it would beat the first of them
    but for missing Z by less than two standard errors of an accuracy on `images` images.
    """
    minimum = resolve(settings.min_clean_accuracy, trials)
    if math.isnan(minimum):
        return []
    ranked_by = METRICS[settings.metric].column
    margin = NEAR_STANDARD_ERRORS * math.sqrt(max(minimum * (1 - minimum), 0) / images)
    table = average(trials, ranked_by)
    chosen = []
    for _, family in table[table["eligible"]].groupby("family", observed=True):
        leaders: list[int] = []
        while len(leaders) < min(top, len(family)):
            leaders.append(pick(family.drop(leaders), minimum, settings.metric))
        rest = family.drop(leaders)
        is_near = reaches(rest["clean_accuracy"].to_numpy(), minimum - margin)
        is_more_robust = rest[ranked_by] > family.loc[leaders[0], ranked_by]
        near = rest[is_near & is_more_robust]
        chosen += [*leaders, *near.nlargest(top, "clean_accuracy").index]
    return list(zip(table.loc[chosen, "family"], table.loc[chosen, "config_id"], strict=True))


def worth_repeating(trials: pd.DataFrame, settings: Selection, has_original: bool) -> list[tuple[str, str]]:
    """The family and `config_id` of the baseline and of the overall pick, if there is a gain to test."""
    picks = select_so_far(trials, settings)
    is_winner = picks["overall"] & picks["meets_minimum"]
    is_baseline = picks["family"] == BASELINE
    if not is_winner.any():
        return []
    if (is_winner & is_baseline).any() and not has_original:  # The baseline can gain only on an original.
        return []
    chosen = picks[is_winner | is_baseline]
    return list(zip(chosen["family"], chosen["config_id"], strict=True))


def is_open(repeats: pd.DataFrame, settings: Selection) -> bool:
    """Whether the overall pick leads the baseline in these trials, but by too little for their seeds to tell.

    It reads the scores that select, so that the test images never decide how many seeds are tested.
    """
    scores = repeats.pivot(index="seed", columns="family", values=METRICS[settings.metric].column)
    if BASELINE not in scores or len(scores.columns) < 2:
        return False
    baseline = scores[BASELINE]
    if (repeats["family"] == BASELINE).sum() == 1:  # No seed changes it, so it was fitted once.
        baseline = baseline.max()
    gains = scores.drop(columns=BASELINE).iloc[:, 0] - baseline
    if gains.isna().any():
        return False
    low, high = OPEN_STANDARD_ERRORS
    return bool(low * gains.sem() < gains.mean() < high * gains.sem())
