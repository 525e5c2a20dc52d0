import hashlib
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from PIL import Image

from raysearch.corruptions import catalog, open_official
from raysearch.spec.final import CORRUPTIONS, SEVERITIES


class Sets:
    """Writes small sets in the official layouts, and opens them.

    Image i has the label i % 3, and the colour (10·i, 10·severity, 10·the corruption's number).
    """

    classes = ("n03", "n01", "n02")
    names = ("gaussian_noise", "fog")
    labels = np.arange(12) % 3

    def __init__(self, root):
        self.root = root

    def pixels(self, name, severity, size):
        colours = 10 * np.array([(i, severity, CORRUPTIONS.index(name)) for i in range(12)], dtype=np.uint8)
        return np.broadcast_to(colours[:, None, None], (12, size, size, 3))

    def arrays(self, folder, names=names):
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / "labels.npy", np.tile(self.labels, 5).astype(np.uint8))
        for name in names:
            np.save(folder / f"{name}.npy", np.concatenate([self.pixels(name, s, 32) for s in SEVERITIES]))
        return folder

    def folders(self, folder, names=names, size=32, suffix="png"):
        for name in names:
            for severity in SEVERITIES:
                for i, image in enumerate(self.pixels(name, severity, size)):
                    file = folder / name / str(severity) / self.classes[i % 3] / f"{i:02}.{suffix}"
                    file.parent.mkdir(parents=True, exist_ok=True)
                    Image.fromarray(image).save(file)
        return folder

    def open(self, source, **changes):
        arguments = {
            "data_name": "cifar10",
            "root": self.root,
            "names": self.names,
            "classes": self.classes,
            "shape": (3, 32, 32),
            "labels": self.labels,
            "origin": np.arange(12),
            "images": None,
        }
        return open_official(str(source), **arguments | changes)


@pytest.fixture
def sets(tmp_path, mirror):
    """Depends on the mirror, so that no test can reach the real host."""
    return Sets(tmp_path / "root")


class Handler(SimpleHTTPRequestHandler):
    def copyfile(self, source, output):
        self.server.requests.append(self.path)
        output.write(source.read(self.server.cut_at))

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A loopback server. `publish` packs a folder's contents as an official archive, with its checksum."""
    served = tmp_path / "served"
    served.mkdir()

    def publish(data_name, file, folder):
        with tarfile.open(served / file, "w") as tar:
            for path in folder.iterdir():
                tar.add(path, path.name)
        md5 = hashlib.md5((served / file).read_bytes()).hexdigest()
        official = catalog.SETS[data_name]
        archives = tuple(replace(one, md5=md5) if one.file == file else one for one in official.archives)
        monkeypatch.setitem(catalog.SETS, data_name, replace(official, archives=archives))
        return served / file

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=served)) as server:
        server.publish, server.requests, server.cut_at = publish, [], -1
        monkeypatch.setenv("RAYSEARCH_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
