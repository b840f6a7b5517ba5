"""ONNX Runtime with its telemetry off."""

import os
from typing import Any


def onnx_session(model: bytes, threads: int = 1, *, optimise: bool = True) -> Any:
    # Its official builds report to Microsoft from the moment that they load, unless this is set.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
