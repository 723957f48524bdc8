"""ONNX's own vectors for convolutions, pooling and DepthToSpace, where our keys express them."""

import numpy as np
import pytest
from onnx_vectors import node_cases

from visops import ops

torch = pytest.importorskip("torch")
helper = pytest.importorskip("onnx.helper")


def pair(attributes, name):
    """One dimension is an image of one row."""
    return (1, 1, *attributes.get(name, ()))[-2:]


def paddings(attributes, image):
    """Before and after."""
    pads, rule = attributes.get("pads", [0, 0]), attributes.get("auto_pad", b"NOTSET")
    if not rule.startswith(b"SAME"):
        return [(0, *half)[-2:] for half in (pads[: len(pads) // 2], pads[len(pads) // 2 :])]
    kernel, stride = (np.array(pair(attributes, name)) for name in ("kernel_shape", "strides"))
    total = np.maximum((-(-image // stride) - 1) * stride + kernel - image, 0)
    halves = [tuple(total // 2), tuple(total - total // 2)]
    return halves if rule == b"SAME_UPPER" else halves[::-1]


def conv(attributes, image):
    before, after = paddings(attributes, image)
    keys = {"stride": pair(attributes, "strides"), "dilation": pair(attributes, "dilations")}
    return ops.conv2d, keys | {
        "padding": before,
        "padding_end": after,
        "groups": attributes.get("group", 1),
    }


def pool(mode, attributes, image):
    kernel, stride = pair(attributes, "kernel_shape"), pair(attributes, "strides")
    before, after = paddings(attributes, image)
    has_rest = ((image + 2 * np.array(before) - kernel) % stride).any()
    if (
        before != after
        or (2 * np.array(before) > kernel).any()
        or pair(attributes, "dilations") != (1, 1)
        or (attributes.get("ceil_mode") and has_rest)
        or (mode == "mean" and any(before) and not attributes.get("count_include_pad"))
    ):
        return None
    return ops.pool2d, {"kernel": kernel, "stride": stride, "padding": before, "mode": mode}


def shuffle(attributes, _image):
    keys = {"factor": attributes["blocksize"]}
    return (ops.pixel_shuffle, keys) if attributes.get("mode") == b"CRD" else None


# With the count of such cases in ONNX 1.22. Later releases may add some.
NODES = {
    "Conv": (conv, 6),
    "MaxPool": (lambda *given: pool("max", *given), 6),
    "AveragePool": (lambda *given: pool("mean", *given), 5),
    "GlobalMaxPool": (lambda *_: (ops.pool2d, {"whole": True}), 2),
    "GlobalAveragePool": (lambda *_: (ops.pool2d, {"whole": True, "mode": "mean"}), 2),
    "DepthToSpace": (shuffle, 1),
}


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("kind", NODES)
def test_node(kind, layout, device):
    translate, count = NODES[kind]
    ran = []
    for name, case in node_cases().items():
        if [node.op_type for node in case.model.graph.node] != [kind]:
            continue
        [node], ((x, *weights), outputs) = case.model.graph.node, case.data_sets[0]
        if len(outputs) > 1 or x.ndim > 4 or x.dtype != "f4":
            continue
        x, *weights = (torch.tensor(each, device=device) for each in (x, *weights))
        x = (x if x.dim() == 4 else x[:, :, None]).contiguous(memory_format=layout)
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if call := translate(attributes, np.array(x.shape[2:])):
            found = call[0](x, *weights, **call[1]).cpu()
            found = found if outputs[0].ndim == 4 else found[:, :, 0]
            np.testing.assert_allclose(found, outputs[0], 1e-5, 1e-6, err_msg=name, strict=True)
            ran.append(name)
    assert len(ran) >= count, ran
