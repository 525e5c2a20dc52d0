import json

import pytest
from jsonschema import Draft202012Validator

from raysearch.spec.document import parse
from raysearch.spec.schema import spec_schema
from raysearch.spec.shipped import shipped_spaces
from tests.support import TINY


@pytest.fixture(scope="module")
def validator():
    return Draft202012Validator(spec_schema())


@pytest.mark.parametrize("name", shipped_spaces())
def test_an_editor_finds_no_fault_in_a_shipped_space(validator, name):
    assert [
        error.message for error in validator.iter_errors(parse(shipped_spaces()[name].read_bytes(), name))
    ] == []


@pytest.mark.parametrize(
    "mistake",
    [
        {"trian": {}},
        {"train": {"optimizer": "adam"}},
        {"families": {"a": {"augment": [{"patch_gaussian": {"widht": 3}}]}}},
        {"families": {"a": {"augment": ["patch_gausian"]}}},
    ],
)
def test_an_editor_marks_mistakes(validator, mistake):
    assert validator.is_valid(TINY) and not validator.is_valid(TINY | mistake)


def test_init_points_an_editor_to_the_schema(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("init", "demo")
    schema = json.loads(cli("schema").stdout)
    Draft202012Validator.check_schema(schema)
    first_line = (tmp_path / "demo.yaml").read_text().splitlines()[0]
    assert json.loads((tmp_path / first_line.partition("$schema=")[2]).read_text()) == schema
