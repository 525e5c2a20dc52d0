"""Telling probabilities from logits. Scoring, calibration and attacks all ask here."""

import torch
from torch import Tensor

ROUNDING = 2e-3
"""How far from 1 a softmax in half precision may sum."""
SMALLEST = torch.finfo(torch.float32).tiny


def are_probabilities(scores: Tensor, tolerance: float = ROUNDING) -> bool:
    """`scores` is N×K. A single column is the probability of the second of two classes."""
    if not bool(((scores >= 0) & (scores <= 1 + tolerance)).all()):
        return False
    return scores.shape[1] == 1 or bool(((scores.sum(1) - 1).abs() <= tolerance).all())


def as_logits(probabilities: Tensor) -> Tensor:
    """Logits whose softmax is these N×K probabilities. A second softmax would flatten them."""
    return probabilities.float().clamp_min(SMALLEST).log()
