import numpy as np

from raysearch.selection.bootstrap import resample
from raysearch.selection.outcomes import Hits


def test_an_estimate_is_exactly_the_share_that_the_tables_hold():
    counts = range(1001, 1021)
    hits = {at: Hits((np.arange(2000) < count).astype(np.int16)[None], 1) for at, count in enumerate(counts)}
    assert list(resample({"": hits}, len(hits))[""].estimate) == [count / 2000 for count in counts]
