"""Text stays text, and what cannot be read is refused with its line."""

import json
import math

import pytest

from raysearch import InputError
from raysearch.spec import dump_spec, load_spec
from raysearch.spec.document import parse
from tests.support import FORMAT_1

START = "data: {source: digits}\n"
TEXTS = ["007", "e", "8/255", "50%", "1e3"]
NUMBERS = [7.0, math.e, 8 / 255, 0.5, 1000.0]


@pytest.fixture
def load(tmp_path):
    def call(text, *overrides):
        (tmp_path / "a.yaml").write_text(text)
        return load_spec(tmp_path / "a.yaml", overrides)

    return call


def with_parameter(value):
    return START + "families:\n  own:\n    augment:\n      - mine:stamp: {code: VALUE}\n".replace(
        "VALUE", value
    )


def received(spec):
    """With their types, since 7 equals 7.0."""
    space = spec.spaces["own"]
    return repr([space.at(point).augment[0].parameters["code"] for point in space.points()])


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (json.dumps(TEXTS), TEXTS),
        ("[e, 8/255, 50%, 7, 1e3, reflect]", [math.e, 8 / 255, 0.5, 7, 1000.0, "reflect"]),
        ("'inf'", ["inf"]),
        ("!!str 1", ["1"]),
        ("[null, 'null', 1, '1', true, 'true']", [None, "null", 1, "1", True, "true"]),
        ("'12345678901234567890'", ["12345678901234567890"]),
    ],
)
def test_quotes_decide_in_yaml_and_survive_saving(load, written, expected):
    spec = load(with_parameter(written))
    changed = load(with_parameter("0"), f"families.own.augment.0.mine:stamp.code={written}")
    for each in (spec, changed, load(dump_spec(spec)), load_spec(parse(dump_spec(spec), "saved"))):
        assert received(each) == repr(expected)


def test_quotes_decide_for_a_transform_and_not_for_a_number_of_ours(load):
    steps = "[{transform: {name: kornia.Any, mode: '1', size: [['2', e]]}}, {bass: {tau: ['e', '2']}}]"
    transform, bass = load(f"{START}families: {{own: {{augment: {steps}}}}}").examples[1].augment
    assert (transform.parameters, bass.tau) == ({"mode": "1", "size": ("2", math.e)}, math.e)


def test_dicts_and_json_read_numbers_in_quotes_also_once_saved(load):
    values = {
        "data": {"source": "digits"},
        "families": {"own": {"augment": [{"mine:stamp": {"code": TEXTS}}]}},
    }
    for spec in (load_spec(values), load(json.dumps(values))):
        assert received(spec) == received(load(dump_spec(spec))) == repr(NUMBERS)


@pytest.mark.parametrize("run", [FORMAT_1 / "run", FORMAT_1.with_name("format-2")])
def test_a_spec_that_an_earlier_version_saved_keeps_its_numbers(load, run):
    family = (
        "families:\n  own:\n    augment:\n    - mine:stamp:\n        code: ['007', e, 8/255, 50%, '1e3']\n"
    )
    text = (run / "spec.yaml").read_text().replace("families:\n", family)
    for spec in (load(text), load_spec(parse(text, "saved"))):
        assert received(spec) == received(load(dump_spec(spec))) == repr(NUMBERS)


def test_names_keep_their_spelling(load, tmp_path):
    families = "families: {0.10: {}, 0.1: {}, 007: {}, 1e3: {}, no: {}, 2024-01-01: {}}"
    spec = load(f"name: 1.10\ndata: {{source: 007, columns: {{label: 01}}, images: 2024}}\n{families}")
    for each in (spec, load(dump_spec(spec))):
        assert list(each.families) == ["0.10", "0.1", "007", "1e3", "no", "2024-01-01"]
        assert (each.name, each.data.columns.label) == ("1.10", "01")
        assert (each.data.source, each.data.images) == (str(tmp_path / "007"), str(tmp_path / "2024"))
    with pytest.raises(InputError, match=r"families\.1 is given twice"):
        load_spec({"data": {"source": "digits"}, "families": {1: {}, "1": {}}})


def test_a_key_that_is_not_utf8_is_refused(load):
    with pytest.raises(InputError, match="not UTF-8"):
        load(with_parameter("1"), "train.\udcff=1")
    with pytest.raises(InputError, match="not UTF-8"):
        load_spec({"data": {"source": "digits", "\udcff": 1}})


def test_merges_and_yaml_1_1_are_read(load):
    spec = load(
        f"%YAML 1.1\n---\n{START}train: &a {{flip: no, lr: 0.5}}\n"
        "families: {b: {train: {<<: *a, lr: 2}}}"
    )
    assert (spec.examples[1].train.flip, spec.examples[1].train.lr) == (False, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (START + "families: {1: {}, '1': {}}", "line 2: .*duplicate key `1`"),
        ("%YAML 1.3\n---\n" + START, "%YAML"),
        (START + "%YAML 1.3\n---\n", "YAML"),
        (START + "train: {flip: !!bool maybe}", "line 2: .*`maybe` .*true or false"),
        (START + "train: {epochs: !!int ''}", "line 2: .*whole number"),
        (START + "train: &a {<<: *a}", "line 2: .*merges itself"),
        (START + "train: &a [*a]", "limit of 20 levels"),
        (f"data: {{source: digits, validation: {'9' * 400}}}", "line 1: data.validation .* 100 digits"),
        (START + f"seeds: 0x{'f' * 9000}", "line 2: seeds .* 100 digits"),
        (with_parameter("1").replace("digits", "a" * 300), "line 1: data.source.*too long for a path"),
        (with_parameter("1") + 'code: "~\\0"', "line 6: code: .*null character"),
        (with_parameter("12345678901234567890"), "line 5: .*64 bits.*quotes"),
        (with_parameter(".inf"), "line 5: .*finite"),
    ],
    ids=lambda value: value[-30:],
)
def test_what_cannot_be_read_is_refused(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize("method", ["grid", "optuna"])
@pytest.mark.parametrize(
    ("family", "message"),
    [
        (
            "train:\n      batch_size: [128, 4]\n      lr: [1, 2]\n      accumulate: [1, 2, 4]",
            "line 8: families.a.train.accumulate = 4: .*batch_size = 4: `accumulate`",
        ),
        (
            "augment: [[prime], [cutmix]]\n    train: {consistency: [0, 1]}",
            "line 6: .*consistency = 1: .*augment = cutmix",
        ),
        (
            "augment:\n    - random_erasing: {min_area: [0.1, 0.3], max_area: [0.4, 0.2]}\n"
            "    - mine:stamp: {" + ", ".join(f"p{n}: [1, 2]" for n in range(10)) + "}",
            "line 6: .*max_area = 0.2: .*min_area = 0.3",
        ),
    ],
    ids=["accumulate", "consistency", "among 4096"],
)
def test_values_that_do_not_go_together_are_named_with_their_line(load, method, family, message):
    with pytest.raises(InputError, match=message):
        load(f"{START}search: {{method: {method}}}\nfamilies:\n  a:\n    {family}")
