"""Attention in ONNX Runtime, on PyTorch's count of CPU threads, in f32."""

from collections.abc import Callable
from typing import Any

import numpy
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper

from bench.peers import Form


def _fused(heads: int, scale: float, bias: list[str]) -> list[Any]:
    inputs = [*"qkv", "", "", *bias]
    options = {"domain": "com.microsoft", "num_heads": heads, "scale": scale}
    return [helper.make_node("MultiHeadAttention", inputs, ["output"], **options)]


def _products(heads: int, scale: float, bias: list[str]) -> list[Any]:
    node = helper.make_node
    constants = {"split": numpy.array([0, 0, heads, -1]), "scale": numpy.array(scale, "float32")}
    orders = {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}
    return [
        *(
            node("Constant", [], [n], value=numpy_helper.from_array(c))
            for n, c in constants.items()
        ),
        *(node("Reshape", [name, "split"], [f"{name}_split"]) for name in orders),
        *(node("Transpose", [f"{n}_split"], [f"{n}_heads"], perm=p) for n, p in orders.items()),
        node("MatMul", ["q_heads", "k_heads"], ["products"]),
        node("Mul", ["products", "scale"], ["scaled"]),
        node("Add" if bias else "Identity", ["scaled", *bias], ["scores"]),
        node("Softmax", ["scores"], ["weights"]),
        node("MatMul", ["weights", "v_heads"], ["means"]),
        node("Transpose", ["means"], ["output"], perm=orders["q"]),
    ]


def _form(nodes: list[Any], bias: list[str], sequences: int) -> Form:
    ranks = dict.fromkeys("qkv", 3) | dict.fromkeys(bias, 4)
    value: Callable[..., Any] = helper.make_tensor_value_info
    inputs = [value(name, TensorProto.FLOAT, [None] * rank) for name, rank in ranks.items()]
    graph = helper.make_graph(
        nodes, "attention", inputs, [value("output", TensorProto.FLOAT, None)]
    )
    domains = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=domains, ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Or its threads would spin through the other contenders' laps.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )

    def run(**given: torch.Tensor) -> torch.Tensor:
        q = given["q"]
        arrays = {name: tensor.numpy() for name, tensor in given.items()}
        arrays |= {n: arrays[n].reshape(sequences, -1, q.shape[2] * q.shape[3]) for n in "qkv"}
        return torch.from_numpy(session.run(None, arrays)[0].reshape(q.shape))

    return run


def attention_forms(sequences: int, heads: int, scale: float, has_bias: bool) -> dict[str, Form]:
    bias = ["bias"] if has_bias else []
    graphs = {"onnxruntime": _fused, "onnxruntime_products": _products}
    return {
        name: _form(nodes(heads, scale, bias), bias, sequences) for name, nodes in graphs.items()
    }
