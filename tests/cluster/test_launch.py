"""What can be checked of a cloud launch without a cloud."""

import json
import re
import sys
import urllib.request
from importlib.metadata import version
from importlib.resources import files

import jsonschema
import pytest
from ruamel.yaml import YAML

from raysearch import InputError
from raysearch.cluster import submit
from raysearch.spec import load_spec
from tests.support import ROOT, TINY

STAND_IN = """
import sys
from http.server import HTTPServer, SimpleHTTPRequestHandler
print(*sys.argv[1:], file=open(sys.argv[-1] + ".calls", "a"), flush=True)
if sys.argv[1] == "dashboard":
    HTTPServer(("127.0.0.1", int(sys.argv[3])), SimpleHTTPRequestHandler).serve_forever()
"""


def test_cluster_yaml_fits_rays_schema_and_scales_spot_gpus_from_zero():
    config = YAML(typ="safe").load(ROOT / "cluster.yaml")
    jsonschema.validate(config, json.loads((files("ray") / "autoscaler" / "ray-schema.json").read_text()))
    kinds = config["available_node_types"]
    assert (kinds["gpu"]["min_workers"], config["auth_mode"]) == (0, "token")
    assert kinds["gpu"]["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert all("IamInstanceProfile" in kind["node_config"] for kind in kinds.values())
    pinned = config["docker"]["image"].partition(":")[2].partition("-")[0]
    assert f"]=={pinned}" in config["setup_commands"][0]
    assert tuple(map(int, pinned.split("."))) <= tuple(map(int, version("ray").split(".")[:3]))


def test_cluster_yaml_names_an_image_sends_a_wheel_and_fits_the_imagenet_spaces():
    config = YAML(typ="safe").load(ROOT / "cluster.yaml")
    kinds = config["available_node_types"].values()
    assert all(kind["node_config"]["ImageId"].startswith("resolve:ssm:/aws/service/") for kind in kinds)
    ((remote, local),) = config["file_mounts"].items()
    assert local == "dist" and f"{remote}/*.whl" in config["setup_commands"][0]
    devices = {load_spec(file).most_devices for file in ROOT.glob("search_spaces/imagenet_*.yaml")}
    assert devices == {max(kind["resources"].get("GPU", 0) for kind in kinds)} == {8}


def test_the_kuberay_example_tells_the_operator_of_the_token():
    (example,) = re.findall(r"```yaml\n(apiVersion.*?)```", (ROOT / "docs" / "clusters.md").read_text(), re.S)
    assert YAML(typ="safe").load(example)["spec"]["rayClusterSpec"]["authOptions"] == {"mode": "token"}


def test_a_launch_brings_the_cluster_up_and_closes_its_tunnel(tmp_path, monkeypatch):
    monkeypatch.setattr(submit, "RAY", [sys.executable, "-c", STAND_IN])
    (config := tmp_path / "cluster.yaml").touch()
    with submit.launched(config) as url, urllib.request.urlopen(url) as reply:
        assert reply.status == 200
    up, tunnel = (tmp_path / "cluster.yaml.calls").read_text().splitlines()
    assert up.startswith("up --yes --no-restart")
    assert tunnel.startswith("dashboard --port")
    with pytest.raises(OSError, match="refused"):
        urllib.request.urlopen(url)


def test_a_failed_launch_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(submit, "RAY", [sys.executable, "-c", "exit(1)"])
    (config := tmp_path / "cluster.yaml").touch()
    with pytest.raises(InputError, match=r"ray up .* failed"), submit.launched(config):
        pass


def test_a_job_takes_the_users_modules_and_references_along(tmp_path):
    for name, text in {"net.py": "import parts", "parts.py": "", "other.py": "", "old.pt2": "x"}.items():
        (tmp_path / name).write_text(text)
    values = TINY | {"model": "net:make", "references": {"old": "old.pt2"}}
    (tmp_path / "space.yaml").write_text(json.dumps(values))
    (job := tmp_path / "job").mkdir()
    submit.pack_job(load_spec(tmp_path / "space.yaml"), job)
    assert {path.name for path in job.iterdir()} == {"spec.yaml", "net.py", "parts.py", "0-old.pt2"}
    packed = load_spec(job / "spec.yaml")
    assert (packed.code, packed.references["old"].file) == (str(job), str(job / "0-old.pt2"))
