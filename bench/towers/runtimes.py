"""A whole model in ONNX Runtime and in OpenVINO, on the CPU and in f32."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import openvino
import torch
from onnxruntime.transformers import optimizer

VERSIONS = f"ONNX Runtime {onnxruntime.__version__}, OpenVINO {openvino.__version__.split('-')[0]}"


def _onnxruntime(path: Path, pixels: torch.Tensor, threads: int) -> Callable[[], torch.Tensor]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Or its threads would spin through the other contenders' laps.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: torch.from_numpy(session.run(None, {"images": pixels.numpy()})[0])


def _openvino(model: Any, pixels: torch.Tensor, threads: int) -> Callable[[], torch.Tensor]:
    converted = openvino.convert_model(model, example_input=pixels, input=[list(pixels.shape)])
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_HYPER_THREADING": True,
    }
    request = openvino.compile_model(converted, "CPU", settings).create_infer_request()
    return lambda: torch.from_numpy(request.infer(pixels.numpy())[0])


def forms(
    model: Any, pixels: torch.Tensor, threads: int, scratch: Path
) -> dict[str, Callable[[], torch.Tensor]]:
    """Each gives the model's first result."""
    plain, fused = scratch / "plain.onnx", scratch / "fused.onnx"
    torch.onnx.export(model, (pixels,), plain, input_names=["images"], verbose=False)
    peers = {
        "onnxruntime": _onnxruntime(plain, pixels, threads),
        "openvino": _openvino(model, pixels, threads),
    }
    if heads := getattr(model.config, "num_attention_heads", None):
        optimised = optimizer.optimize_model(str(plain), "vit", heads, model.config.hidden_size)
        optimised.save_model_to_file(str(fused))
        peers["onnxruntime:fused"] = _onnxruntime(fused, pixels, threads)
    return peers
