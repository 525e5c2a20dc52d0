"""A cell with several labels is refused, and a class name of several words is not."""

import itertools
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raysearch.data.sources.several_labels import SEPARATORS, combinations
from raysearch.errors import InputError

COLOURS = ["blue", "green", "red", "blue red", "green red", "blue green red"]
SATELLITE = ["cloudy"] + [
    " ".join(sorted([weather, "primary", *land]))
    for weather in ("clear", "haze")
    for count in range(4)
    for land in itertools.combinations(("agriculture", "road", "water"), count)
]
FRUITS = ("apple", "banana", "orange")


@pytest.fixture
def load(kit, tmp_path):
    def load(labels, ending="csv", **settings):
        rows = [{"path": f"{number}.png", "label": label} for number, label in enumerate(labels * 4)]
        kit.files(tmp_path, [row["path"] for row in rows])
        path = tmp_path / f"a.{ending}"
        if ending == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), path)
        elif ending == "jsonl":
            path.write_text("\n".join(map(json.dumps, rows)))
        else:
            path.write_text("path,label\n" + "".join(f'{row["path"]},"{row["label"]}"\n' for row in rows))
        return kit.load(path, **settings)

    return load


@pytest.mark.parametrize(
    "names",
    [
        *([name.replace(" ", between) for name in COLOURS] for between in (" ", ",", ", ", ";", "|")),
        ["cat", "dog", "cat dog"],
        ["cat dog", "dog cat"],
        ["No Finding", "Effusion", "Effusion|Pleural Thickening", "Mass|Nodule", "Mass"],
        ["0", "16 0", "7 1 2 0", "5", "1", "2", "7", "16"],
        SATELLITE,
    ],
)
def test_several_labels_are_found(names):
    assert any(combinations(names, separator) for separator in SEPARATORS)


@pytest.mark.parametrize(
    "names",
    [
        ["dog", "hot dog", "not hot dog"],
        ["ski", "mask", "ski mask", "sea lion", "lion"],
        [f"{state}{fruit}" for state in ("", "rotten ", "unripe ") for fruit in FRUITS],
        ["joker", *(f"{rank} of {suit}" for rank in ("ace", "two", "ten") for suit in ("clubs", "hearts"))],
        ["tench, Tinca tinca", "goldfish, Carassius auratus", "hen", "crane"],
        ["Tomato leaf", "Tomato leaf late blight", "Potato leaf", "Potato leaf late blight"],
        ["3 + 3", "3 + 4", "4 + 3"],
        ["left to right", "right to left"],
        ["0", "1", "1,0"],
    ],
)
def test_class_names_of_several_words_are_not_taken_for_them(names):
    assert not any(combinations(names, separator) for separator in SEPARATORS)


@pytest.mark.parametrize(("ending", "place"), [("csv", "line 5"), ("jsonl", "line 4"), ("parquet", "row 3")])
def test_the_refusal_names_the_row_and_the_cause(load, ending, place):
    with pytest.raises(InputError, match=f"{place}: 'blue red' .*several labels"):
        load(COLOURS, ending)


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_a_list_of_labels_has_the_same_cause(load, ending):
    with pytest.raises(InputError, match="several labels in a cell"):
        load([["blue", "red"], ["red"]], ending)


def test_listed_classes_are_taken_as_they_are(load):
    names = ("apple", "apple pie", "pie")
    assert load(list(names), classes=names).classes == names
    with pytest.raises(InputError, match="several labels in a cell"):
        load(["apple pie", "pie"], classes=("apple", "pie"))
