"""A search that keeps the original gives the original, wherever no model is named."""

import csv
import io
import json

import pytest
import torch

import raysearch


@pytest.mark.slow
def test_every_default_is_the_original_even_after_its_file_has_gone(project, cli, tmp_path):
    no_gain = ["families={noise: {augment: [{gaussian: {sigma: 0.001}}]}}", "train.lr=1e-7", "train.epochs=1"]
    results = project.run(*no_gain)
    network, (_, pixels, _) = project.network().eval(), project.images("test")
    network.load_state_dict(torch.load(project.folder / "prod.pth"))
    expected = network(project.normalized(pixels)).detach()
    (project.folder / "prod.pth").unlink()
    assert (results.verdict["decision"], results.verdict["trial_id"]) == ("keep_baseline", "original")

    torch.testing.assert_close(results.model()(pixels), expected)
    torch.testing.assert_close(results.transform()(pixels), pixels)

    done = cli("export", project.out, "--to", tmp_path / "model.pth")
    assert done.returncode == 0 and "the original" in done.stdout
    assert json.loads((tmp_path / "model.pth.json").read_text())["trial_id"] == "original"
    torch.testing.assert_close(torch.load(tmp_path / "model.pth"), dict(network.state_dict()))

    rows = csv.DictReader(io.StringIO(cli("predict", project.out, project.folder / "photos" / "test").stdout))
    assert [row["label"] for row in rows] == [project.classes[label] for label in expected.argmax(1)]

    audit = raysearch.audit(
        project.out,
        project.folder / "photos",
        out=tmp_path / "audit",
        overrides=["final={corruptions: null, attacks: []}", "selection.sigmas=[0.2]"],
        in_process=True,
    )
    shipped = results.verdict["measures"]["test_gaussian_accuracy"]["value"]
    assert audit.verdict["measures"]["test_gaussian_accuracy"]["value"] == shipped
