"""Adversarial attacks on models that take pixels in [0, 1] and return logits."""

from raysearch.attacks.ensemble import autoattack
from raysearch.attacks.gradient import cw, pgd
from raysearch.attacks.ledger import AttackResult

__all__ = ["AttackResult", "autoattack", "cw", "pgd"]
