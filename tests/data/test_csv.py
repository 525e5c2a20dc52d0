import unicodedata

import pytest

from raysearch.errors import InputError

ROWS = [f"img/é{number}.png,{'ab'[number % 2]}" for number in range(10)]
PLAIN = "\n".join(["path,label", *ROWS]) + "\n"


@pytest.fixture
def load(kit, tmp_path):
    kit.files(tmp_path, [row.split(",")[0] for row in ROWS])

    def load(text, encoding="utf-8", **settings):
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        return kit.load(tmp_path / "a.csv", **settings)

    return load


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n").replace("/", "\\"),
        PLAIN.replace("\n", "\r"),
        "sep=;\n" + PLAIN.replace(",", ";"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , "),
        "My images,\n,\n" + PLAIN.replace("\n", ",,\n\n") + ",,,\n",
        PLAIN.replace("path,label", "File Name,CLASS"),
        "".join('"' + line.replace(",", '";"') + '"\n' for line in PLAIN.splitlines()),
        "\n".join(["path,label", *reversed(ROWS)]),
        unicodedata.normalize("NFD", PLAIN),
    ],
    ids=str.split("windows mac semicolons tabs spaces title headings quoted sorted decomposed"),
)
def test_as_spreadsheets_save_it(kit, load, text):
    data, plain = load(text), load(PLAIN)
    assert data.classes == ("a", "b")
    assert kit.fingerprints(data) == kit.fingerprints(plain)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n".join(ROWS), "needs a header"),
        ("", "needs a header"),
        ("path,label\n", "no training images"),
        (PLAIN + "gone.png,a", r"missing: gone.png \(line 12\)"),
        (PLAIN + ROWS[0], "line 12: .* already on line 2"),
        (PLAIN.replace("3.png,b", "3.png,"), "line 5: 'label' is empty"),
        (PLAIN.replace("3.png,b", "3.png,b,c"), "line 5 has more cells"),
        (PLAIN.replace("3.png,b", '3.png,"b'), "unclosed quote"),
        ("path,label,split\n" + ROWS[0] + ",tset", "line 2: the split 'tset'"),
    ],
)
def test_mistakes_are_named(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_refused_with_the_fix(load, encoding):
    with pytest.raises(InputError, match="Save it as CSV UTF-8"):
        load(PLAIN, encoding)


def test_labels_stay_text_and_near_twins_are_one_class(load):
    assert load(PLAIN.replace(",a\n", ",NA\n").replace(",b\n", ",007\n")).classes == ("007", "NA")
    assert load(PLAIN.replace(",a\n", ",a\xa0z\n", 1).replace(",a\n", ",a z\n")).classes == ("a z", "b")
    for twin in ("AB", "ab.", "ab\N{ZERO WIDTH SPACE}", "\N{FULLWIDTH LATIN SMALL LETTER A}b"):
        data = load(PLAIN.replace(",a\n", ",ab\n").replace("0.png,ab", f"0.png,{twin}", 1))
        assert data.classes == ("ab", "b")
        assert any("'ab'" in warning and repr(twin) in warning for warning in data.warnings)
    assert load(PLAIN.replace(",a\n", ",1\n").replace("0.png,1", "0.png,1.0", 1)).classes == ("1", "b")


def test_groups(load):
    text = "\n".join(["path,label,Patient ID", *(f"{row},{number // 2}" for number, row in enumerate(ROWS))])
    first, second = sorted(load(text, group_by="patient_id").test.origin)
    assert first // 2 == second // 2
    with pytest.raises(InputError, match="no column 'site', only path, label, Patient ID"):
        load(text, group_by="site")
