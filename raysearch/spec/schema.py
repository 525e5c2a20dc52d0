"""The JSON Schema of a search-space file, for editors. `load_spec` makes the checks that it cannot."""

import ast
import inspect
import itertools
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from raysearch.spec.adaptation import freeze_values
from raysearch.spec.augment import AUGMENTATIONS, OneOf
from raysearch.spec.axes import Range
from raysearch.spec.metrics import METRICS
from raysearch.spec.recipe import BUILT_IN_MODELS
from raysearch.spec.space import BASED_ON, RANK
from raysearch.spec.spec import Spec
from raysearch.spec.tasks import TASKS
from raysearch.spec.threshold import DEFAULT_Z
from raysearch.spec.values import FUNCTION

Schema = dict[str, Any]
TEXT, SWITCH, NOTHING = {"type": "string"}, {"type": "boolean"}, {"type": "null"}


class _AsTyped(GenerateJsonSchema):
    """Allows what people may type: `8/255` for a number, and one value for a list of one."""

    def int_schema(self, schema: Any) -> Schema:
        return {**super().int_schema(schema), "type": ["integer", "string"]}

    def float_schema(self, schema: Any) -> Schema:
        return {**super().float_schema(schema), "type": ["number", "string"]}

    def tuple_schema(self, schema: Any) -> Schema:
        listed = super().tuple_schema(schema)
        return _either(listed, listed["items"])

    def function_plain_schema(self, schema: Any) -> Schema:
        return {}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> Schema:
        described = super().model_schema(schema)
        for name, text in _field_docstrings(schema["cls"]).items():
            described["properties"].get(name, {})["description"] = text
        return described


def spec_schema() -> Schema:
    groups = [(group, "validation") for group in (Spec, Range, *AUGMENTATIONS.values())]
    parts = models_json_schema(groups, schema_generator=_AsTyped)[1]["$defs"]  # type: ignore[arg-type]
    spec = parts.pop("Spec")
    parts["Train"]["properties"]["freeze"]["enum"] = freeze_values()
    parts["Step"], parts["Family"] = _step(parts), _family(parts)
    spec["properties"]["families"]["additionalProperties"] = _either(_link("Family"), NOTHING)
    spec["properties"]["task"]["enum"] = list(TASKS)
    spec["properties"]["name"]["type"] = ["string", "number"]
    parts["Selection"]["properties"]["metric"]["enum"] = list(METRICS)
    parts["Selection"]["properties"]["min_clean_accuracy"] |= {
        "type": ["string", "number"],
        "default": str(DEFAULT_Z),
    }
    parts["Model"] = _either(parts["Model"], {"enum": list(BUILT_IN_MODELS)}, TEXT)
    parts["Analyses"] = _either(parts["Analyses"], parts["Analyses"]["properties"]["names"], TEXT, SWITCH)
    for name in ("Confirm", "EarlyStopping"):
        parts[name] = _either(parts[name], SWITCH)
    return {"$schema": GenerateJsonSchema.schema_dialect, **spec, "title": "raysearch", "$defs": parts}


def _step(parts: Schema) -> Schema:
    steps = {
        kind: _either(_with_axes(parts.pop(step.__name__), parts), NOTHING)
        for kind, step in AUGMENTATIONS.items()
    }
    steps[OneOf.kind] = _axis({"type": "array", "items": _link("Step")})
    function = f"^{FUNCTION.pattern}$"
    with_parameters = _object(steps) | {"patternProperties": {function: {}}, "maxProperties": 1}
    return _either(with_parameters, {"enum": list(AUGMENTATIONS)}, TEXT | {"pattern": function})


def _family(parts: Schema) -> Schema:
    augment = _axis({"type": "array", "items": _link("Step")})
    one = _either(_link("Model"), _with_axes(parts["Model"], parts))
    model = _either(one, {"type": "array", "items": one}, NOTHING)
    based_on = TEXT | {"description": "A family whose pick gives this one its model and `train`."}
    train = _either(_with_axes(parts["Train"], parts), NOTHING)
    rank = {"type": "integer", "description": "With `based_on`: 2 takes that family's runner-up."}
    return _object({"model": model, "augment": augment, "train": train, BASED_ON: based_on, RANK: rank})


def _with_axes(group: Schema, parts: Schema) -> Schema:
    """A group of settings inside a family, where each may also be a list of values or a range."""

    def opened(setting: Schema) -> Schema:
        if "$ref" in setting:
            return _with_axes(parts[setting["$ref"].rpartition("/")[2]], parts)
        return setting | _either(*map(opened, setting["anyOf"])) if "anyOf" in setting else setting

    properties = {
        name: _axis(opened(setting)) | {"description": setting.get("description", "")}
        for name, setting in group["properties"].items()
    }
    return group | {"properties": properties}


def _axis(value: Schema) -> Schema:
    return _either(value, {"type": "array", "items": value}, _link("Range"))


def _either(*choices: Schema) -> Schema:
    return {"anyOf": list(choices)}


def _link(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _object(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _field_docstrings(group: type) -> dict[str, str]:
    """Read here and not by pydantic, which would parse the source at every start of the program."""
    declaration: Any = ast.parse(inspect.getsource(group)).body[0]
    return {
        ast.unparse(field.target): ast.literal_eval(following.value)
        for field, following in itertools.pairwise(declaration.body)
        if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr)
    }
