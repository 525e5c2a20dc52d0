"""Where each record and each file of weights lies in a run folder."""

RECORD = "record.json"
WEIGHTS = "weights.safetensors"
CHECKPOINT = "checkpoint.safetensors"
CLEANED = "cleaned"
"""An empty file that stands for weights that were removed on purpose."""


def trial_file(trial_id: str, name: str = RECORD) -> str:
    return f"trials/{trial_id}/{name}"


def start_file(start_id: str, name: str = RECORD) -> str:
    return f"starts/{start_id}/{name}"


def backbone_file(sha256: str) -> str:
    return f"backbones/{sha256[:16]}.safetensors"


def proposal_file(config_id: str) -> str:
    return f"proposals/{config_id}.json"


def progress_file(task_id: str) -> str:
    return f"progress/{task_id}.json"


def scores_folder(weights: str) -> str:
    """`weights` is the digest of a model's weights."""
    return f"scores/{weights[:16]}"


def score_file(weights: str, evaluation_id: str) -> str:
    return f"{scores_folder(weights)}/{evaluation_id}.json"
