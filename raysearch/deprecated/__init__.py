"""Released classes that newer ones have replaced. Nothing in raysearch uses them."""
