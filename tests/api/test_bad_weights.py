"""Files of weights that a search or an audit cannot use."""

import pytest
import torch


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("missing", ["does not exist"]),
        ("truncated", ["cut short"]),
        ("shape", ["head.weight", "[7, 32]", "[3, 32]", "same classes"]),
        ("keys", ["Missing: head.bias", "Not in the network: fc.bias"]),
        ("whole", ["whole", "torch.save(model.state_dict(), FILE)"]),
    ],
)
@pytest.mark.parametrize("command", ["run", "audit"])
def test_a_bad_file_exits_2_and_says_what_to_do(searched, cli, tmp_path, monkeypatch, fault, words, command):
    good, file = searched.folder / "prod.pth", tmp_path / "bad.pth"
    state = torch.load(good)
    if fault == "truncated":
        file.write_bytes(good.read_bytes()[:1500])
    elif fault == "keys":
        torch.save({key.replace("head.bias", "fc.bias"): value for key, value in state.items()}, file)
    elif fault == "whole":
        torch.save(torch.nn.Linear(4, 3), file)
    elif fault == "shape":
        torch.save(state | {"head.weight": torch.ones(7, 32)}, file)
    monkeypatch.chdir(searched.folder)
    arguments = {
        "run": [searched.spec, "--set", f"model.weights={file}"],
        "audit": ["own_nets:Net", "--weights", file, "--data", "photos"],
    }
    done = cli(command, *arguments[command], "--out", tmp_path / "run", "--in-process")
    assert done.returncode == 2
    assert [word for word in [str(file), *words] if word not in done.stderr] == []
    assert not (tmp_path / "run").exists()
