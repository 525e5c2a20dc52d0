import io
import json
import os
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.export.passes import move_to_device_pass

from raysearch.errors import InputError
from raysearch.models import build_model, export_model, pt2
from raysearch.models.export import onnx_bytes, trace
from raysearch.models.pt2 import GRAPH, SAMPLE_INPUTS, load_program, program_bytes
from raysearch.spec.recipe import Balance, Model, Train

SHAPE = (3, 16, 16)
REFUSED = (
    r"^m\.pt2 cannot be loaded safely: .*{}.* "
    r"If you trust whoever made it, pass --trust, or set `trusted: true` on the model\.$"
)
PLACES = [os.fsencode(place) for place in (Path(__file__).parent, Path(torch.__file__).parent)]


class Varied(nn.Module):
    """A constant, a buffer, odd names, subgraphs, texts, an infinity and a dict of outputs."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict({"first-conv": nn.Conv2d(3, 4, 3, 2)})
        self.scale = torch.rand(4)
        self.register_buffer("metadata", torch.rand(4))

    def forward(self, images):
        with torch.no_grad():
            scale = self.scale + self.metadata
        with torch.autocast("cpu", enabled=False):
            features = self.layers["first-conv"](images).clamp(min=-torch.inf)
        return {"logits": torch.einsum("bchw->bc", features) * scale}


class Marker:
    """Unpickling it makes an empty folder."""

    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.makedirs, (self.folder, 0o777, True)


def saved(save, value, **more):
    save(value, file := io.BytesIO(), **more)
    return file.getvalue()


def zipped(parts, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()


def part(archive, name):
    return zipfile.ZipFile(io.BytesIO(archive)).read(f"archive/{name}")


def changed(archive, changes, **more):
    source = zipfile.ZipFile(io.BytesIO(archive))
    parts = {name: source.read(name) for name in source.namelist()}
    return zipped(parts | {f"archive/{name}": content for name, content in changes.items()}, **more)


def with_text(archive, key, text):
    """With `text` under every `key` of the graph."""
    graph = json.loads(part(archive, GRAPH), object_hook=lambda own: own | {key: text} if key in own else own)
    assert json.dumps(text) in json.dumps(graph)
    return changed(archive, {GRAPH: json.dumps(graph)})


@pytest.fixture(scope="module")
def program():
    sizes = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    return torch.export.export(Varied().eval(), (torch.rand(2, *SHAPE),), dynamic_shapes=(sizes,))


@pytest.fixture(scope="module")
def archive(program):
    return saved(torch.export.save, program, extra_files={"notes.json": "élan"})


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "ran"


def assert_same(loaded, original, shape=SHAPE):
    module = move_to_device_pass(loaded, "cpu").module()
    for size in (1, 5):
        images = torch.rand(size, *shape)
        torch.testing.assert_close(module(images), original(images))


def test_an_untrusted_program_gives_the_same_logits(program, archive):
    assert_same(load_program(archive, "m.pt2"), program.module(), (3, 21, 12))
    deflated = changed(archive, {}, compression=zipfile.ZIP_DEFLATED)
    assert_same(load_program(deflated, "m.pt2"), program.module())


def test_raysearchs_own_export_loads(tmp_path):
    data = {"shape": SHAPE, "classes": 2, "mean": [0.5] * 3, "std": [0.25] * 3}
    model = build_model(Model(name="small"), **data, train=Train(balance=Balance())).eval()
    export_model(model, tmp_path / "m.pt2", shape=SHAPE, classes=["a", "b"], metadata={})
    assert_same(load_program((tmp_path / "m.pt2").read_bytes(), "m.pt2"), model)


def test_a_vision_transformer_loads():
    from torchvision.models import VisionTransformer

    model = VisionTransformer(16, 8, num_layers=1, num_heads=2, hidden_dim=8, mlp_dim=8).eval()
    nn.init.normal_(model.heads.head.weight)
    assert_same(load_program(program_bytes(trace(model, SHAPE), {}), "m.pt2"), model)


def test_sample_inputs_are_unpickled_only_on_trust(program, archive, marker):
    inputs = saved(torch.save, ((torch.rand(2, *SHAPE),), {"extra": Marker(marker)}))
    marked = changed(archive, {SAMPLE_INPUTS: inputs})
    assert_same(load_program(marked, "m.pt2"), program.module())
    assert not marker.exists()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("logging.Logger.warning", lambda *_, **__: None)  # Torch's own warning is malformed.
        load_program(marked, "m.pt2", trusted=True)
    assert marker.exists()


def test_parts_that_are_not_needed_are_left_out(program, archive, marker):
    pickled = saved(torch.save, Marker(marker))
    spare = {
        "data/constants/model.pt": pickled,
        "models/other.json": part(archive, GRAPH),
        "data/sample_inputs/other.pt": pickled,
        "data/aotinductor/model/model.so": b"no library",
    }
    guarded = with_text(archive, "guards_code", [f"__import__('os').mkdir({str(marker)!r}) is None"])
    assert_same(load_program(changed(guarded, spare), "m.pt2"), program.module())
    assert not marker.exists()


@pytest.mark.parametrize("table", pt2.TENSOR_TABLES)
@pytest.mark.parametrize("change", [{"use_pickle": True}, {"path_name": "opaque_obj_0"}])
def test_pickled_weights_and_constants_are_refused(archive, marker, table, change):
    tensors = json.loads(part(archive, table))
    tensor = next(iter(tensors["config"].values()))
    tensor |= change
    file = f"{table.rpartition('/')[0]}/{tensor['path_name']}"
    marked = changed(archive, {table: json.dumps(tensors), file: saved(torch.save, Marker(marker))})
    with pytest.raises(InputError, match=REFUSED.format("(pickled object|opaque_obj_0)")):
        load_program(marked, "m.pt2")
    assert not marker.exists()


def test_older_formats_are_refused(archive, marker):
    pickled = saved(torch.save, Marker(marker))
    oldest = {"version": "8.2", "serialized_exported_program.json": "{}", "serialized_state_dict.pt": pickled}
    for old in (zipped(oldest), changed(archive, {"data/weights/model.pt": pickled})):
        with pytest.raises(InputError, match=REFUSED.format(r"before 2\.9")):
            load_program(old, "m.pt2")
    assert not marker.exists()


def tree(kind, context):
    return json.dumps([1, {"type": kind, "context": context, "children_spec": []}])


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("expr_str", "CODE"),
        ("expr_str", ["CODE"]),
        ("expr_str", 'Max("CODE", Integer(1))'),
        ("name", "x=CODE"),
        ("forward_arg_names", ["x=CODE"]),
        ("parameter_name", 'x"+str(CODE)+"'),
        ("parameter_name", "forward.__globals__"),
        ("target", "torch.os.mkdir"),
        ("target", "_operator.call"),
        ("target", "torch.ops.aten.save.default"),
        ("target", "torch.ops.aten.from_file.default"),
        ("target", "torch.ops.aten.add.__class__"),
        ("out_spec", tree("builtins.dict", '[{"__enum__": true, "fqn": "this:s", "name": "s"}]')),
        ("out_spec", tree("collections.defaultdict", {"default_factory_module": "this"})),
    ],
)
def test_code_in_the_graph_is_refused(archive, marker, key, text):
    text = json.loads(json.dumps(text).replace("CODE", f"__import__('os').mkdir('{marker.as_posix()}')"))
    with pytest.raises(InputError, match=REFUSED.format("not known to be harmless")):
        load_program(with_text(archive, key, text), "m.pt2")
    assert not marker.exists() and "this" not in sys.modules


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_TEXT_BYTES"])
def test_the_unpacked_size_is_bounded(archive, monkeypatch, limit):
    monkeypatch.setattr(pt2, limit, 1000)
    with pytest.raises(InputError, match=REFUSED.format("more than the limit")):
        load_program(archive, "m.pt2")


@pytest.mark.parametrize("trusted", [False, True])
def test_a_cut_off_or_other_file_gets_a_short_message(archive, trusted):
    for other in (archive[:-100], b"", b"text", saved(torch.save, {})):
        with pytest.raises(InputError, match=r"^m\.pt2 is not a torch\.export file \(.{1,200}\)$"):
            load_program(other, "m.pt2", trusted=trusted)


def test_a_written_program_holds_no_paths_and_loads_in_plain_torch(program, archive):
    written = program_bytes(program, {"notes.json": "élan"})
    assert all(place in archive and place not in written for place in PLACES)
    assert_same(torch.export.load(io.BytesIO(written), extra_files=(extra := {"": ""})), program.module())
    assert extra["notes.json"] == "élan"


def test_onnx_holds_no_paths():

    class Branching(nn.Linear):
        def forward(self, images):
            logits = super().forward(images.flatten(1))
            return torch.cond(logits.sum() > 0, lambda own: own.sin(), lambda own: own.cos(), (logits,))

    model = Branching(768, 2).eval().requires_grad_(False)
    written = onnx_bytes(model, SHAPE)
    assert not any(text in written for text in (*PLACES, b'.py"'))
