"""The Z rule, and the intervals that say how sure its picks are."""
