"""What saved runs need: the defaults that have changed, and a list of the other allowances for them.

Each set of defaults is an edition, and a run records its own. To change a default, change it where it is
declared, and add its former value to `FORMER` in a new entry. Ids go on leaving out the values of edition 1.

Nothing in raysearch is kept for old programs. These are kept for runs that earlier versions saved, and
`tests/fixtures` has a run of each format:

- Edition 1 has no defaults that depend on other settings (`spec.load`). It reads no export's description
  (`store.description`), and does not check how a given model is fed (`pipeline.preflight`).
- `data.rules: 1` reads and splits data as formats 1 and 2 did. The `data` package tests `settings.rules`.
- A spec that was saved before `data.columns` existed has its numbers in quotes (`spec.yaml_text`).
- Format 1 has no seal on its manifest (`store.run`), no checksums of its tables (`results.saved`) and no
  digests of official corruption files (`pipeline.stages`).
- Formats 1 and 2 fine-tuned GoogLeNet's and Inception's `weights` without `transform_input` (`models.build`).
- Editions 1 and 2 build what they train as they began to (`has_former_models`, `models.hub.former_weights`).
- Formats 1 to 3 have no record of their splits, which they made without looking for near copies. Those are
  worked out again (`pipeline.preflight.earlier_splits`), and stay as they are (`RecordedSplits.unchecked`).
- Formats 1 to 3 do not list all the images behind a model, so an export reads the data again
  (`pipeline.seen_images`). For their own exports, an audit works out the validation images (`data.seen`).
"""

from typing import Any

FORMER: list[dict[str, dict[str, Any]]] = [
    {"Selection": {"metric": "relative"}, "Search": {"confirm": None}, "Data": {"rules": 1}},
    {},  # Edition 3 has a learning rate for each network: see `spec.rates`.
]
"""For edition 1, 2 and so on: the defaults that the next edition changed, by the class that declares them."""


def current_edition() -> int:
    return len(FORMER) + 1


def has_former_models(edition: int) -> bool:
    """Whether a search of this edition goes on building its models as its saved trials were built.

    They took red first, with the mean and deviation that an image processor lists. Their heads were not
    matched to the classes by name, and whatever a network gave was taken for logits.
    """
    return edition <= 2


def former_defaults(group: str, edition: int) -> dict[str, Any]:
    """Those of a class of settings that were otherwise in this edition than they are today."""
    defaults: dict[str, Any] = {}
    for changes in reversed(FORMER[edition - 1 :]):
        defaults |= changes.get(group, {})
    return defaults
