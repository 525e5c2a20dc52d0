"""Damaged specs, `--set` strings and label tables end in success or `InputError`. FUZZ_ROUNDS runs more."""

import json
import os
import re
from random import Random

import numpy as np
import pytest
from PIL import Image

from raysearch import InputError, data
from raysearch.spec import dump_spec, load_spec
from raysearch.spec.data import Data

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 100))
SPEC = """\
name: a
data: {source: digits, validation: 10%, root: here, shifted: {}, splits: {}, columns: {split: false}}
model: {name: small}
train: &recipe {epochs: 2, flip: true, adversarial: {eps: 8/255}}
seeds: [0, 1]
search: {method: optuna, trials: 3}
families:
  noise:
    augment:
      - patch_gaussian: {width: [4, 50%], sigma: {low: 0.1, high: 1}}
      - one_of: [bass, {mine:stamp: {code: "007"}}]
    train: {<<: *recipe, batch_size: [8, 16]}
references: {old: old.pt2}
selection: {min_clean_accuracy: baseline - 1%, sigmas: [0.1]}
final: {corruptions: {source: auto, names: [fog]}, attacks: [{eps: 0.1}], analyses: all}
code: .
"""
KEYS = str.split(
    "name data data.source data.validation data.images data.columns.label data.splits.train data.shifted.a "
    "model train train.lr seeds.0 families families.noise families.noise.augment.0.patch_gaussian.width "
    "families.noise.augment.1.one_of.1.mine:stamp.code families.noise.train references references.old "
    "selection.min_clean_accuracy final final.corruptions final.attacks.0.eps resources.cpu code"
)
PIECES = [
    *"{}[]:,-#&*!|>'\"%@`?=.~ \t\n\r\0\\/;",
    *("null", "true", "[]", "{}", "[[]]", "[{}]", "{low: 1}", "{low: -1e308, high: 1e308}", "{[a]: 1}", "''"),
    *("0", "-1", "1e999", "1e308", ".nan", "inf", "1/0", "0x", "0o8", "1_", "²"),
    *("9" * 25, "9" * 400, "9" * 5000, "a" * 300, "é" * 200, "2024-13-45", "a:b", "baseline", "..", "x://"),
    *("!!bool x", "!!int", "!!float a", "!!binary a", "!!set", "!x", "*recipe", "&recipe", "<<"),
    *("%YAML 1.3\n---\n", '"\\ud800"', '"\\0"', "\udcff", "\ufeff"),
]


def damaged(text, random, pieces=PIECES):
    tokens = re.findall(r"[\w.%/]+|\W", text)
    for _ in range(random.choice([1, 1, 2, 4])):
        words = [index for index, token in enumerate(tokens) if token[0].isalnum()]
        at = random.choice(words) if words and random.random() < 0.7 else random.randrange(len(tokens) + 1)
        new = random.choice([[], [random.choice(tokens or ["a"])], *[[random.choice(pieces)]] * 4])
        tokens[at : at + random.choice([0, 1, 1, 1, 1, 3])] = new
    return "".join(tokens)


def outcomes(attempt, rounds):
    """Whether each round succeeded. Any other error than `InputError` fails the test."""
    for seed in range(rounds):
        try:
            attempt(Random(seed))
        except InputError:
            yield False
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
        else:
            yield True


@pytest.mark.filterwarnings("ignore::ruamel.yaml.error.YAMLWarning")
@pytest.mark.parametrize("part", ["file", "--set"])
def test_specs(tmp_path, part):
    file = tmp_path / "a.yaml"

    def attempt(random):
        text = damaged(SPEC, random) if part == "file" else SPEC
        file.write_bytes(text.encode(errors="surrogateescape"))
        value = random.choice(random.choice([PIECES, ["1", "0.5", "a", "'007'", "null", "[2, 3]", "{}"]]))
        assignment = f"{random.choice(KEYS)}={value}"
        assignment = damaged(assignment, random) if random.random() < 0.3 else assignment
        spec = load_spec(file, [assignment] * (part == "--set"))
        labels = [example.label(spec.train) for example in spec.examples]
        file.write_text(dump_spec(spec))
        try:
            saved = load_spec(file)
        except InputError as error:
            raise AssertionError("what was saved cannot be read") from error
        assert [example.label(saved.train) for example in saved.examples] == labels
        if "://" not in spec.data.source:
            data.check(spec.data)

    assert set(outcomes(attempt, ROUNDS // 2)) == {True, False}


ROWS = [(str(number), "ab"[number % 2], "test" if number > 5 else "train") for number in range(8)]
TABLES = {
    "a.csv": "path,label,split\n" + "".join("img/{}.png,{},{}\n".format(*row) for row in ROWS),
    "b.csv": "id;a;b;is_test\n"
    + "".join(f"{n};{int(c == 'a')};{int(c == 'b')};{s == 'test'}\n" for n, c, s in ROWS),
    "metadata.jsonl": "".join(
        json.dumps({"file_name": f"img/{n}.png", "label": c}) + "\n" for n, c, _ in ROWS
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_label_tables(tmp_path, name):
    (tmp_path / "img").mkdir()
    for number, *_ in ROWS:
        Image.fromarray(np.full((8, 8), int(number), np.uint8)).save(tmp_path / "img" / f"{number}.png")
    source = tmp_path if name.startswith("metadata") else tmp_path / name
    pieces = [*PIECES, "\\ud800", "\\u0000", "[" * 2000, "NaN", "a" * 200_000]

    def attempt(random):
        (tmp_path / name).write_bytes(damaged(TABLES[name], random, pieces).encode(errors="surrogateescape"))
        dataset = data.prepare(Data(source=str(source), validation=0))
        assert "".join([*dataset.classes, *dataset.warnings]).encode()

    assert set(outcomes(attempt, ROUNDS)) == {True, False}
