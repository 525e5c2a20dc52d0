"""The kinds of evaluation. Each is a subclass of `Evaluation`, and is listed in `evaluation.plan.KINDS`."""
