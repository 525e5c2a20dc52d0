import json
import shutil
import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest

from raysearch.cluster.session import environment
from tests.support import COMMAND, PATIENCE, TINY, wait_for

SPACE = TINY | {
    "families": {"dim": {"augment": [{"held_steps:dim": {"level": [1, 2, 3, 4, 5, 6]}}]}},
    "references": {"pixels": "held_steps:reference"},
    "final": {
        "corruptions": {"source": "generated", "names": ["shot_noise", "fog"], "images": 17},
        "attacks": [{"name": "pgd", "eps": "8/255", "steps": 2, "images": 20, "shard": 10}],
    },
    "resources": TINY["resources"] | {"checkpoint_seconds": 0},
}


class Lab:
    """Starts drivers on SPACE and holds their workers with `held_steps.py`. A trial has 3 × 8 steps."""

    def __init__(self, folder):
        self.control, self.project = folder / "control", folder / "project"
        self.spec, self.log, self.drivers = self.project / "space.yaml", folder / "driver.log", []
        self.project.mkdir()
        self.spec.write_text(json.dumps(SPACE))
        shutil.copy(Path(__file__).with_name("held_steps.py"), self.project)
        self.reset()

    def reset(self):
        for driver in self.drivers:
            driver.kill()
            driver.wait()
        shutil.rmtree(self.control, ignore_errors=True)
        self.control.mkdir()

    def start(self, *arguments, command="run"):
        with self.log.open("w") as log:
            line = [*COMMAND, command, self.spec, *arguments]
            # A shell's background job ignores Ctrl-C, and would pass that on.
            heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
            options = {"stdout": log, "stderr": log, "start_new_session": True, "preexec_fn": heed}
            self.drivers.append(subprocess.Popen(line, cwd=self.project, **options))
        return self.drivers[-1]

    def finish(self, expected=0):
        code = self.drivers[-1].wait(PATIENCE)
        assert code == expected, self.log.read_text()
        assert "Traceback" not in self.log.read_text()
        return self.log.read_text()

    def wait(self, condition):
        return wait_for(condition, lambda: self.drivers[-1].poll() is not None and self.log.read_text())

    def hold(self, name, after):
        (self.control / "draft").write_text(str(after))
        (self.control / "draft").replace(self.control / f"hold-{name}")

    def release(self, *names):
        for name in names:
            (self.control / f"hold-{name}").unlink()

    def steps(self, name):
        """The process and node of each step so far."""
        log = self.control / f"steps-{name}"
        lines = log.read_text().splitlines() if log.exists() else []
        return [(int(pid), node) for pid, node in map(str.split, lines)]

    def held(self, *names, count=1):
        """Wait until this many workers are held under these names, and return their processes and nodes."""
        holds = {name: int((self.control / f"hold-{name}").read_text()) for name in names}

        def standing():
            return [step for name, after in holds.items() for step in self.steps(name)[after:]]

        self.wait(lambda: len(standing()) >= count)
        return standing()


@pytest.fixture(scope="module")
def module_lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab"))
    with environment({"CONTROL_FOLDER": str(lab.control)}):
        yield lab


@pytest.fixture
def lab(module_lab):
    yield module_lab
    module_lab.reset()
