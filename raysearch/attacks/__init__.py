"""Adversarial attacks on models that take pixels in [0, 1] and return logits."""

from raysearch.attacks.auto_attack import autoattack, autoattack_at
from raysearch.attacks.gradient import cw, pgd
from raysearch.attacks.state import AttackResult

__all__ = ["AttackResult", "autoattack", "autoattack_at", "cw", "pgd"]
