"""A space that YAML takes for a letter is named, with its place."""

import pytest

from raysearch import InputError
from raysearch.spec import dump_spec, load_spec

SPACE = """\
data: {source: digits, test_limit: 50}
train:
  epochs: 2  # Few.
families:
  noise:
    augment:
      - gaussian: {sigma: [0.1, 0.2]}
"""
PLACES = [at for at, letter in enumerate(SPACE) if letter in " \n" and not SPACE[:at].endswith(("#", "Few."))]


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "a.yaml").write_text(text, encoding)
        return load_spec(tmp_path / "a.yaml")

    return load


def test_a_no_break_space_is_named_wherever_it_stands(load):
    for at in PLACES:
        rest = SPACE[at:].removeprefix(" ")
        line = SPACE.count("\n", 0, at) + 1
        column = at - SPACE.rfind("\n", 0, at)
        with pytest.raises(InputError, match=f"line {line}, column {column}: .*no-break space"):
            load(f"{SPACE[:at]}\xa0{rest}")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_other_spaces_are_named_too(load, encoding):
    with pytest.raises(InputError, match=r"line 3, column 1: .*ideographic space \(U\+3000\)"):
        load(SPACE.replace("  epochs", "\u3000epochs"), encoding)


def test_it_may_stand_in_a_comment_in_quotes_or_inside_a_name(load):
    spec = load(
        "#\xa0Mine\xa0\nmodel: small\ndata: {source: digits, classes: [a\xa0b, '\xa0c']}  # Two:\xa0a, c\n"
    )
    assert spec.data.classes == ("a\xa0b", "\xa0c")
    assert load(dump_spec(spec)).data.classes == spec.data.classes
