import json
import math

import pytest

from raysearch import InputError
from raysearch.spec import dump_spec, load_spec
from raysearch.spec.document import parse

TEXT = """\
data: {source: photos, validation: 10%}
train: {weight_decay: 5e-4}
families:
  pg:
    augment:
      - patch_gaussian: {width: [16, 20], sigma: [0.3, 1]}
  bass:
    augment:
      - bass: {tau: [1, e], gamma: 50%}
    train: {lr: [0.1, 0.01], schedule: step, milestones: [10, 20]}
selection: {min_clean_accuracy: 96.5%}
final:
  attacks: [{name: autoattack, eps: 8/255}]
"""


@pytest.fixture
def load(tmp_path):
    def call(content=TEXT, *overrides):
        (tmp_path / "größe.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_spec(tmp_path / "größe.yaml", overrides)

    return call


def test_values_are_read_as_people_type_them(load, tmp_path):
    spec = load()
    assert (spec.name, spec.data.source, spec.data.validation) == ("größe", str(tmp_path / "photos"), 0.1)
    assert (spec.train.weight_decay, spec.final.attacks[0].eps) == (5e-4, (8 / 255,))
    assert {name: space.size for name, space in spec.spaces.items()} == {"baseline": 1, "pg": 4, "bass": 4}
    *_, last = map(spec.spaces["bass"].at, spec.spaces["bass"].points())
    assert (last.augment[0].tau, last.augment[0].gamma, last.train.milestones) == (math.e, 0.5, (10, 20))


@pytest.mark.parametrize("z", ["96.5%", "96.5", "0.965", "'96.5 %'"])
def test_z_in_every_spelling(load, z):
    assert str(load(TEXT, f"selection.min_clean_accuracy={z}").selection.min_clean_accuracy) == "96.5%"


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        f"---\n# é\n{TEXT.rstrip()}".encode(),
    ],
)
def test_a_file_saved_on_windows_gives_the_same_spec(load, content):
    assert dump_spec(load(content)) == dump_spec(load())


def test_a_saved_spec_reads_back_the_same(load):
    text = dump_spec(load())
    assert dump_spec(load_spec(parse(text, "saved"))) == text


def test_set_reaches_into_lists_and_removes_families(load):
    spec = load(
        TEXT, "families.pg.augment.0.patch_gaussian.width=[1,2,3]", "families.bass=null", "seeds=[4,5]"
    )
    assert (list(spec.spaces), spec.trial_count) == (["baseline", "pg"], 14)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("weight_decay", "weight_decy", r"line 2: train.weight_decy.*did you mean `weight_decay`"),
        ("[16, 20]", "[16, 0]", r"line 6: families.pg.augment.0.patch_gaussian.width = 0.*1"),
        ("[16, 20]", "[16, 2.5]", r"line 6: .*width = 2.5"),
        ("[16, 20]", "{low: 1, high: 9}", r"line 6: .*needs `search.method: optuna`"),
        ("patch_gaussian:", "patch_gausian:", r"line 6: .*not an augmentation"),
        ("  bass:\n", "  pg:\n", r"line 7: .*duplicate key"),
        ("    augment:\n      - bass", "\taugment:\n      - bass", r"line 8: .*a tab"),
        ("8/255", "8", r"line 13: .*did you mean 8/255"),
        ("10%", "0", r"line 1: .*selection.split: test"),
        ("data: {source: photos, validation: 10%}", "", r"data: is required"),
    ],
)
def test_a_mistake_is_named_with_its_line(load, old, new, message):
    with pytest.raises(InputError, match=message):
        load(TEXT.replace(old, new))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["families.bas=null"], "no family is `bas`"),
        (["families.bas.train.lr=0.1"], "There are: pg, bass"),
        (["families.bass=null", "train.milestones=[3]"], "need `schedule: step`"),
        (["seeds=[0, 1]", "search.early_stopping=true"], "use one seed"),
    ],
)
def test_settings_that_would_not_do_what_was_meant_are_refused(load, overrides, message):
    with pytest.raises(InputError, match=message):
        load(TEXT, *overrides)


def test_size_nesting_and_aliases_are_limited(load):
    laughs = "a0: &a0 [1]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))
    for content in ("#" * 300_000, "a: " + json.dumps(json.loads("[" * 30 + "]" * 30)), laughs):
        with pytest.raises(InputError, match="limit"):
            load(content)
