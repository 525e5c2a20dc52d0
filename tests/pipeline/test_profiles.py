"""Which runtime each model is timed in. No test here reads a time."""

import shutil

import pytest
import torch
from torch import nn

import raysearch
from raysearch.measure import timed_export
from raysearch.models.onnx_session import open_session
from raysearch.pipeline import preflight
from raysearch.pipeline.preflight.profiles import add_profiles
from raysearch.spec import load_spec
from raysearch.store.folder import Folder
from tests.support import FORMAT_1, TINY

NETS = """
from torch import nn

class Branching(nn.Flatten):
    def forward(self, images):
        return super().forward(images if images.sum() > 0 else -images)

def branching(classes):
    return nn.Sequential(Branching(), nn.Linear(64, classes))
"""


@pytest.mark.slow
def test_a_run_its_pt2_and_its_onnx_file_are_all_timed_as_that_file(tmp_path):
    results = raysearch.run(TINY | {"model": "small", "families": {}}, tmp_path / "run", in_process=True)
    files = [tmp_path / "a.onnx", tmp_path / "b.pt2"]
    for file in files:
        results.export(to=file)

    compared = raysearch.compare(tmp_path / "run", *files, out=tmp_path / "out", in_process=True)

    for summary in (results.summary, compared.summary):
        assert set(summary["latency_runtime"]) == {"onnxruntime"}
        assert summary["size_mb"].to_numpy() == pytest.approx(files[0].stat().st_size / 1e6, rel=0.02)


@pytest.mark.slow
def test_a_model_that_cannot_be_exported_is_timed_in_torch_without_a_word(tmp_path, capfd):
    (tmp_path / "profiled_nets.py").write_text(NETS)
    families = {"other": {"model": "profiled_nets:branching"}}
    spec = load_spec(TINY | {"code": str(tmp_path), "model": "small", "families": families})
    context, manifest = preflight.gather(spec, Folder(tmp_path / "run"))

    add_profiles(context, manifest)

    exportable, branching = map(manifest.profile, spec.examples)
    assert (exportable.runtime, exportable.export_error) == ("onnxruntime", None)
    assert (branching.runtime, branching.size_mb) == ("torch", None)
    assert branching.latency_ms and "cannot trace" in branching.export_error
    assert capfd.readouterr() == ("", "")


def test_a_saved_run_keeps_its_figures_and_times_a_new_model_in_torch_too(tmp_path):
    saved = shutil.copytree(FORMAT_1.with_name("format-3") / "run", tmp_path / "run")
    earlier = raysearch.load(saved).runs["run"].manifest.profiles
    context, manifest = preflight.gather(load_spec(TINY | {"model": "small"}), Folder(tmp_path / "new"))
    manifest.profiles = dict(earlier)

    add_profiles(context, manifest)

    assert manifest.profile(context.spec.examples[0]).latency_ms
    assert {profile.runtime for profile in manifest.profiles.values()} == {"torch"}
    timed = dict(manifest.profiles)
    add_profiles(context, manifest)
    assert manifest.profiles == timed


@pytest.mark.slow
def test_a_network_is_exported_once_and_the_cache_keeps_no_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path))

    def export():
        network = nn.Sequential(nn.Flatten(), nn.Linear(64, 1000)).eval()
        return timed_export.export_to_time(network, (1, 8, 8), "linear")

    first = export()
    monkeypatch.delattr(timed_export, "onnx_bytes")
    second = export()

    assert len(first) == len(second) > 20 * sum(file.stat().st_size for file in tmp_path.rglob("*.npy"))
    (logits,) = open_session(second, 1).run(None, {"images": torch.rand(1, 1, 8, 8).numpy()})
    assert logits.shape == (1, 1000) and logits.std() > 0
