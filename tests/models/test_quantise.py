"""Each way of quantising, on small networks of the kinds that it is for."""

import logging
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from raysearch.models.export import for_export, onnx_bytes
from raysearch.models.onnx_session import open_session
from raysearch.models.quantise import METHODS

SHAPE = (3, 8, 8)


def convolutions():
    layers = [nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 128, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128, 4))


def products():
    """The exporter writes the first linear layer as a MatMul, and the others as Gemms."""
    tokens = [nn.Flatten(2), nn.Linear(64, 128), nn.GELU(), nn.Flatten()]
    return nn.Sequential(*tokens, nn.Linear(384, 128), nn.GELU(), nn.Linear(128, 4))


def is_float_head(tensor):
    return tensor.data_type == tensor.FLOAT and sorted(tensor.dims) == [4, 128]


@pytest.mark.slow
@pytest.mark.parametrize(("network", "other_method"), [(convolutions, "static"), (products, "dynamic")])
def test_each_method_that_suits_gives_a_small_file_with_nearly_the_same_logits(network, other_method):
    torch.manual_seed(0)
    model = for_export(network())
    images = torch.rand(32, *SHAPE)
    expected = model(images).numpy()
    content = onnx_bytes(model, SHAPE)
    handlers = list(logging.root.handlers)

    files = {
        method.name: method.apply(content, images.numpy()) for method in METHODS if method.suits(content)
    }

    assert list(files) == ["weights alone", other_method]
    assert logging.root.handlers == handlers
    for file in files.values():
        assert any(is_float_head(tensor) for tensor in onnx.load_from_string(file).graph.initializer)
        (logits,) = open_session(file, 1).run(["logits"], {"images": images.numpy()})
        assert len(file) < 0.4 * len(content)
        assert 0 < np.abs(logits - expected).max() < 0.05 * np.abs(expected).max()


@pytest.mark.slow
def test_onnxruntime_is_loaded_only_once_its_telemetry_is_off():
    program = """
import os, sys

def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ["ORT_DISABLE_TELEMETRY"])  # Without the variable, this stops the import.

sys.addaudithook(watch)
import torch
import raysearch.api.int8
from raysearch.models.export import for_export, onnx_bytes

onnx_bytes(for_export(torch.nn.Flatten()), (1, 2, 2))
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (0, ["1"]), done.stderr
