"""The one way into onnxruntime, which by default reports its use to Microsoft."""

import os
from typing import Any

FATAL_ERRORS_ONLY = 4


def switch_telemetry_off() -> None:
    """Call this before anything imports onnxruntime, which reads the variable once, as it loads."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # In case it was loaded already.


def open_session(content: bytes, threads: int) -> Any:
    """An `InferenceSession` of an ONNX file, on the CPU."""
    switch_telemetry_off()
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = FATAL_ERRORS_ONLY
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
