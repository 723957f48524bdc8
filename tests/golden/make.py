"""Writes vectors.json: small cases with PyTorch's and torchvision's results, on the CPU.

    python tests/golden/make.py

Tensors are listed in row-major order of their logical shape. Inputs are small multiples of 1/8,
which every dtype holds exactly. `scale` is the scale of the error bound, where it is not 1, and
`any_scale` marks a case whose scale is no result of PyTorch's. Values that are not finite are
strings, which JSON lacks numbers for.
"""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from PIL import Image
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

Case = dict[str, object]

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
ACTIVATIONS = {
    "none": lambda x: x,
    "relu": functional.relu,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
}

# Inside, over each edge, outside, a point, inverted, and larger than the 5x6 map.
BOXES = [
    [0, 0.7, 0.4, 4.1, 3.3],
    [1, -2.6, -1.9, 2.2, 2.9],
    [1, 3.1, 2.3, 8.4, 6.6],
    [0, 9.0, 9.0, 12.0, 12.0],
    [1, 2.3, 1.6, 2.3, 1.6],
    [0, 4.6, 3.7, 1.2, 0.9],
    [1, -31.0, -20.5, 40.3, 27.0],
    [0, -1.0, -1.0, 6.0, 5.0],
]


def draw(*shape: int) -> torch.Tensor:
    return torch.randint(-32, 33, shape).double() / 8


def listed(tensor: torch.Tensor, digits: int) -> list[float | str]:
    values = (float(f"{value:.{digits}g}") for value in tensor.flatten().tolist())
    return [str(x) if not math.isfinite(x) else int(x) if x.is_integer() else x for x in values]


def make_case(line: str, tolerance: float = 0, digits: int = 17, **tensors: torch.Tensor) -> Case:
    """`tolerance` bounds PyTorch's own error and that of the digits, in units of the scale."""
    lists = {name: listed(tensor, digits) for name, tensor in tensors.items()}
    return {"line": line, "tolerance": tolerance, **lists}


def sum_case(
    line: str, call: Callable[..., torch.Tensor], roundings: int, **operands: torch.Tensor
) -> Case:
    """The scale is the same call on absolute values."""
    output = call(**operands)
    absolute = {name: x if name == "rois" else x.abs() for name, x in operands.items()}
    tolerance = roundings * torch.finfo(output.dtype).eps
    digits = 9 if output.dtype == torch.float32 else 17
    return make_case(line, tolerance, digits, **operands, output=output, scale=call(**absolute))


def roi_align_case(dtype: str, layout: str, scale: float, sampling: int, aligned: bool) -> Case:
    # visops places samples in f32 unless the dtype is f64, and so does torchvision in f32.
    precision = torch.float64 if dtype == "f64" else torch.float32
    rois = torch.tensor(BOXES, dtype=torch.float64)
    rois[:, 1:] /= scale

    def call(**operands: torch.Tensor) -> torch.Tensor:
        return torchvision.ops.roi_align(
            operands["input"], operands["rois"], (2, 3), scale, sampling, aligned
        )

    line = (
        f"roi_align dtype={dtype} layout={layout} n=2 c=2 h=5 w=6 rois={len(BOXES)} pooled=2x3 "
        f"scale={scale} sampling={sampling} aligned={aligned:d}"
    )
    return sum_case(line, call, 8, input=draw(2, 2, 5, 6).to(precision), rois=rois.to(precision))


def norm_case(keys: str, act: str, eps: float, groups: int, *weights: str) -> Case:
    """layer_norm2d if there are no groups."""
    x = draw(2, 4, 1, 3) + 2
    given = {name: draw(4) for name in weights}
    gamma, beta = given.get("gamma"), given.get("beta")
    if groups:
        y = functional.group_norm(x, groups, eps=eps)
        sets, start = x.view(2, groups, -1), f"group_norm groups={groups}"
    else:
        y = functional.layer_norm(x.movedim(1, 3), [4], eps=eps).movedim(3, 1)
        sets, start = x, "layer_norm2d"
    axis = 2 if groups else 1
    size = sets.abs() + sets.square().mean(axis, keepdim=True).sqrt()
    scale = (size / (sets.var(axis, correction=0, keepdim=True) + eps).sqrt()).view_as(x)
    if gamma is not None:
        y, scale = y * gamma.view(4, 1, 1), scale * gamma.abs().view(4, 1, 1)
    if beta is not None:
        y, scale = y + beta.view(4, 1, 1), scale + beta.abs().view(4, 1, 1)
    line = f"{start} n=2 c=4 h=1 w=3 act={act} {keys}"
    return make_case(line, 1e-11, 12, input=x, **given, output=ACTIVATIONS[act](y), scale=scale)


def norm_cases() -> Iterator[Case]:
    yield norm_case("dtype=f32", "none", 1e-5, 2, "gamma", "beta")
    yield norm_case("dtype=f16 layout=nhwc eps=0.5", "silu", 0.5, 2, "gamma", "beta")
    yield norm_case("dtype=bf16 layout=nhwc", "relu", 1e-5, 4, "beta")
    yield norm_case("dtype=f32", "gelu_tanh", 1e-5, 1)
    yield norm_case("dtype=f32", "gelu", 1e-6, 0, "gamma", "beta")
    yield norm_case("dtype=bf16 layout=nhwc eps=0", "none", 0, 0, "gamma")


def gelu_cases() -> Iterator[Case]:
    x = torch.tensor([-14, -5, -3, -0.75, -0.125, 0, 0.5, 2.25, 9, math.nan], dtype=torch.float64)
    for form, act in [("erf", "gelu"), ("tanh", "gelu_tanh")]:
        line = f"gelu dtype=f32 count={len(x)} form={form}"
        yield make_case(line, 1e-15, input=x, output=ACTIVATIONS[act](x), scale=x.abs())


def count(*shape: int) -> torch.Tensor:
    return torch.arange(math.prod(shape), dtype=torch.float64).view(shape)


def movement_cases() -> Iterator[Case]:
    x = count(2, 2, 2, 3)
    for layout in ("nchw", "nhwc"):
        line = f"resize_nearest2x dtype=f16 layout={layout} n=2 c=2 h=2 w=3"
        yield make_case(line, input=x, output=functional.interpolate(x, scale_factor=2))
    for dtype, shape, axes in [
        ("u8", (2, 2, 4, 3), (2,)),
        ("i64", (3, 2, 4), (-1, 0)),
        ("f64", (5,), (0,)),
        ("bf16", (2, 1, 2, 2, 1, 2, 1, 3), (2, 3, -1)),
    ]:
        keys = f"shape={'x'.join(map(str, shape))} axes={','.join(map(str, axes))}"
        x = count(*shape)
        yield make_case(f"reverse dtype={dtype} {keys}", input=x, output=x.flip(axes))


def arg_reduce_cases() -> Iterator[Case]:
    x = torch.randint(-2, 3, (3, 5, 3)).double()
    x[1, 1::2, 0], x[1, 0, 0], x[1, :, 1], x[2, 3:, 2] = math.nan, math.inf, -math.inf, math.inf
    for mode, index, call in [("max", "i64", torch.argmax), ("min", "f32", torch.argmin)]:
        line = f"arg_reduce dtype=f16 outer=3 reduced=5 inner=3 mode={mode} index={index}"
        yield make_case(line, input=x, output=call(x, 1))


def rgb_cases() -> Iterator[Case]:
    """pixel_unshuffle puts the views of each channel side by side."""
    for dtype, encoding, n, h, w, f in [
        ("f32", "unit", 2, 2, 4, 2),
        ("f32", "symmetric", 1, 2, 3, 1),
        ("bf16", "symmetric", 1, 3, 3, 3),
    ]:
        frames = torch.randint(0, 256, (n, h, w, 3), dtype=torch.uint8)
        x = frames.float() / 255 if encoding == "unit" else frames.float() / 127.5 - 1
        views = functional.pixel_unshuffle(x.movedim(3, 1), f).view(n, 3, f * f, -1).transpose(1, 2)
        line = f"rgb_encode dtype={dtype} n={n} h={h} w={w} factor={f} encoding={encoding}"
        yield make_case(line, input=frames, output=views.to(DTYPES[dtype]))
    views = draw(2, 4, 3, 1, 2).float() / 4
    views.view(-1)[:5] = torch.tensor([math.nan, math.inf, -math.inf, 1.5, -0.5])
    x = functional.pixel_shuffle(views.transpose(1, 2).reshape(2, 12, 1, 2), 2).movedim(1, 3)
    for keys, output in [
        ("encoding=unit", x * 255),
        ("encoding=unit out=u8", (x * 255).nan_to_num(0).clamp(0, 255).round()),
        ("encoding=symmetric", ((x.clamp(-1, 1) + 1) * 127.5).round().nan_to_num(0)),
    ]:
        line = f"rgb_decode dtype=f16 n=2 h=2 w=4 factor=2 {keys}"
        yield make_case(line, input=views, output=output)


def convolve(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return functional.conv_transpose2d(x, weight, bias, stride=2)


def conv_case(keys: str, act: str, bias: torch.Tensor | None) -> Case:
    x, weight = draw(2, 3, 2, 3), draw(3, 2, 2, 2)
    output = ACTIVATIONS[act](convolve(x, weight, bias))
    scale = convolve(x.abs(), weight.abs(), None if bias is None else bias.abs())
    line = f"conv_transpose2x2 {keys} n=2 c=3 h=2 w=3 out=2 act={act}"
    given = {} if bias is None else {"bias": bias}
    return make_case(line, 1e-11, 12, input=x, weight=weight, **given, output=output, scale=scale)


def mask_case(keys: str, n: int, h: int, w: int, eps: float, **more: torch.Tensor) -> Case:
    """`s` follows `x` through the steps, as the scale of its error."""
    t = {
        "input": draw(n, 16, h, w),
        "conv1_weight": draw(16, 4, 2, 2),
        **{name: draw(4) for name in ("conv1_bias", "ln_gamma", "ln_beta")},
        "conv2_weight": draw(4, 2, 2, 2),
        "conv2_bias": draw(2),
    } | more
    a = {name: tensor.abs() for name, tensor in t.items()}
    x = convolve(t["input"], t["conv1_weight"], t["conv1_bias"]) + t.get("skip1", 0)
    s = convolve(a["input"], a["conv1_weight"], a["conv1_bias"]) + a.get("skip1", 0)
    x, s = x.movedim(1, 3), s.movedim(1, 3)
    z = functional.layer_norm(x, [4], eps=eps)
    s = s + (1 + z.abs()) * s.square().mean(3, keepdim=True).sqrt()
    s = s / (x.var(3, correction=0, keepdim=True) + eps).sqrt() * a["ln_gamma"] + a["ln_beta"]
    x = functional.gelu(z * t["ln_gamma"] + t["ln_beta"])
    x = convolve(x.movedim(3, 1), t["conv2_weight"], t["conv2_bias"]) + t.get("skip0", 0)
    s = convolve(s.movedim(3, 1), a["conv2_weight"], a["conv2_bias"]) + a.get("skip0", 0)
    x = functional.gelu(x)
    if "hyper" in t:
        x, s = t["hyper"] @ x.flatten(2), a["hyper"] @ s.flatten(2)
    line = f"mask_upscale {keys} n={n} c=16 h={h} w={w} eps={eps}"
    return make_case(line, 1e-11, 12, **t, output=x, scale=s)


def upscale_cases() -> Iterator[Case]:
    yield conv_case("dtype=f32", "none", draw(2))
    yield conv_case("dtype=bf16 layout=nhwc", "gelu", None)
    yield mask_case("dtype=f32", 1, 2, 2, 1e-6)
    skips = {"skip1": draw(2, 4, 2, 4), "skip0": draw(2, 2, 4, 8)}
    keys = "dtype=f16 layout=nhwc skips=1 masks=3"
    yield mask_case(keys, 2, 1, 2, 0.5, **skips, hyper=draw(2, 3, 2))


def clipped_linear_case(dtype: str, act: str) -> Case:
    x, weight, bias = draw(4, 6), draw(5, 6), draw(5)
    bounds = {"input_min": -2.5, "input_max": 3, "output_min": -0.125, "output_max": 6.5}
    clipped = x.clamp(bounds["input_min"], bounds["input_max"])
    output = ACTIVATIONS[act](functional.linear(clipped, weight, bias))
    return make_case(
        f"linear dtype={dtype} rows=4 in=6 out=5 bias=1 clip=1 act={act}",
        1e-14,
        input=x,
        weight=weight,
        bias=bias,
        **{name: torch.tensor(float(value)) for name, value in bounds.items()},
        output=output.clamp(bounds["output_min"], bounds["output_max"]),
        scale=functional.linear(clipped.abs(), weight.abs(), bias.abs()),
    )


def recurrent_case(dtype: str, cell: str, layers: int, directions: int, *optional: str) -> Case:
    """`cell` is gru, tanh or relu. These weights are multiples of 1/64."""
    batch, seq, features, hidden = 3, 4, 2, 3
    options = {"bias": "biases" in optional, "batch_first": True, "bidirectional": directions > 1}
    if cell == "gru":
        start, module = "gru", torch.nn.GRU(features, hidden, layers, **options)
    else:
        start, module = f"rnn act={cell}", torch.nn.RNN(features, hidden, layers, cell, **options)
    for parameter in module.double().requires_grad_(False).parameters():
        parameter.copy_(draw(*parameter.shape) / 8)

    t = {"input": draw(batch, seq, features)}
    names = ["w_ih", "w_hh", "b_ih", "b_hh"]
    for name, parts in zip(names, zip(*module.all_weights, strict=True), strict=False):
        t[name] = torch.cat([part.flatten() for part in parts])
    if "h0" in optional:
        t["h0"] = draw(layers * directions, batch, hidden) / 4
    if "lengths" in optional:
        t["lengths"] = torch.tensor([2, 4, 1])
        packed = pack_padded_sequence(t["input"], t["lengths"], True, enforce_sorted=False)
        output, hn = module(packed, t.get("h0"))
        output = pad_packed_sequence(output, True)[0]
    else:
        output, hn = module(t["input"], t.get("h0"))
    line = (
        f"{start} dtype={dtype} batch={batch} seq={seq} input={features} hidden={hidden} "
        f"layers={layers} bidirectional={directions - 1}"
    )
    return make_case(line, 1e-11, 13, **t, output=output, hn=hn) | {"any_scale": True}


def recurrent_cases() -> Iterator[Case]:
    yield recurrent_case("f32", "gru", 1, 1)
    yield recurrent_case("f16", "gru", 2, 1, "biases", "h0")
    yield recurrent_case("bf16", "gru", 3, 2, "biases", "h0", "lengths")
    yield recurrent_case("f32", "tanh", 2, 2, "biases", "lengths")
    yield recurrent_case("f16", "relu", 2, 2, "biases", "h0")


def roi_backward_case(dtype: str, layout: str, scale: float, sampling: int, aligned: bool) -> Case:
    precision = torch.float64 if dtype == "f64" else torch.float32
    rois = torch.tensor(BOXES, dtype=torch.float64)
    rois[:, 1:] /= scale
    rois, pooled = rois.to(precision), draw(len(BOXES), 2, 2, 3).to(precision)

    def backward(gradient: torch.Tensor) -> torch.Tensor:
        x = torch.zeros(2, 2, 5, 6, dtype=precision, requires_grad=True)
        y = torchvision.ops.roi_align(x, rois, (2, 3), scale, sampling, aligned)
        return torch.autograd.grad(y, x, gradient)[0]

    return make_case(
        f"roi_align_backward dtype={dtype} layout={layout} n=2 c=2 h=5 w=6 rois={len(BOXES)} "
        f"pooled=2x3 scale={scale} sampling={sampling} aligned={aligned:d}",
        16 * torch.finfo(precision).eps,
        17 if dtype == "f64" else 9,
        grad_output=pooled,
        rois=rois,
        grad_input=backward(pooled),
        scale=backward(pooled.abs()),
    )


def fpn_case() -> Case:
    """The last widths lie a rounding apart, on both sides of the boundary between two levels."""
    widths = [0, 9, 27, 28, 40, 55, 57, 90, *(56 - i * 2**-18 for i in range(16, 34, 2))]
    boxes = torch.tensor([[0, 0, width, width if i < 8 else 56] for i, width in enumerate(widths)])
    levels = {f"level{i}": draw(1, 1, 12 >> i, 14 >> i).float() for i in range(3)}
    pool = torchvision.ops.MultiScaleRoIAlign(
        list(levels), 2, 2, canonical_scale=56, canonical_level=5
    )

    def call(rois: torch.Tensor, **maps: torch.Tensor) -> torch.Tensor:
        return pool(maps, [rois[:, 1:]], [(96, 112)])

    line = (
        f"roi_align_fpn dtype=f32 n=1 c=1 h=12 w=14 rois={len(boxes)} pooled=2 scale=0.125 "
        "sampling=2 levels=3 level_sizes=6x7,3x3 canonical_level=5 canonical_size=56"
    )
    return sum_case(line, call, 8, **levels, rois=functional.pad(boxes, (1, 0)))


def nms_case(iou: float, classes: int) -> Case:
    corners = draw(40, 2).float()
    t = {"boxes": torch.cat([corners, corners + 3 + draw(40, 2).float().abs()], 1)}
    t["scores"], kinds = torch.randperm(40) / 8, torch.randint(classes, (40,))
    kept = torchvision.ops.batched_nms(t["boxes"], t["scores"], kinds, iou)
    t |= {"classes": kinds} if classes > 1 else {}
    keep = functional.pad(kept, (0, 40 - len(kept)), value=-1)
    line = f"nms dtype=f32 boxes=40 iou={iou} classes={classes > 1:d}"
    return make_case(line, **t, keep=keep.double(), count=torch.tensor([float(len(kept))]))


def detection_cases() -> Iterator[Case]:
    yield roi_backward_case("f64", "nchw", 0.3, 0, True)
    yield roi_backward_case("f32", "nhwc", 0.25, 2, False)
    yield roi_backward_case("bf16", "nchw", 2.0, 3, True)
    yield fpn_case()
    yield nms_case(0.5, 1)
    yield nms_case(0.25, 3)


def resize(x: torch.Tensor, size: tuple[int, int], antialias: bool = False) -> torch.Tensor:
    return functional.interpolate(x, size, mode="bilinear", antialias=antialias)


def resize_case(keys: str, size: tuple[int, int], antialias: bool) -> Case:
    line = f"resize_bilinear {keys} n=1 c=2 h=5 w=11 size={size[0]}x{size[1]}"
    x = draw(1, 2, 5, 11)
    x[x == 0] = 1  # PyTorch's rounded coordinates leave traces, which a scale of 0 would not allow
    output, scale = resize(x, size, antialias), resize(x.abs(), size, antialias)
    return make_case(
        f"{line} antialias={antialias:d}", 1e-11, 13, input=x, output=output, scale=scale
    )


def preprocess_case() -> Case:
    frames = torch.randint(0, 256, (2, 7, 5, 3))
    x = resize(frames.flip(3).movedim(3, 1).double(), (3, 4), True) / 255
    mean, std = (torch.tensor(v).double().view(3, 1, 1) for v in ([0.5, 0.25, 1], [2, 0.5, 0.125]))
    output = functional.pad((x - mean) / std, (2, 0, 1, 1), value=-3)
    scale = functional.pad((x + mean) / std, (2, 0, 1, 1), value=3)
    line = (
        "preprocess dtype=f32 n=2 h=7 w=5 size=3x4 canvas=5x6 offset=1x2 fill=-3 antialias=1 "
        "order=bgr mean=0.5,0.25,1 std=2,0.5,0.125"
    )
    return make_case(line, 1e-11, 13, input=frames, output=output, scale=scale)


def postprocess_case(with_canvas: bool, out: str) -> Case:
    logits = draw(3, 4, 5) - torch.tensor([0, 2.5, 9]).view(3, 1, 1)
    x = resize(logits[None], (9, 12))[..., :7, :10] if with_canvas else logits[None]
    x = resize(x, (6, 13))[0]
    masks = x > 0.3
    counts = torch.stack([(x > 0.3 + shift).sum((1, 2)) for shift in (0, 0.77, -0.77)], 1)
    boxes = torch.zeros(3, 4)
    boxes[counts[:, 0] > 0] = torchvision.ops.masks_to_boxes(masks[counts[:, 0] > 0])
    return make_case(
        f"mask_postprocess dtype=f32 n=3 h=4 w=5 size=6x13 threshold=0.3 margin=0.77 out={out}"
        + (" canvas=9x12 crop=7x10" if with_canvas else ""),
        input=logits,
        masks=torch.from_numpy(np.packbits(masks.numpy(), -1)) if out == "bits" else masks.int(),
        stats=torch.cat([counts, boxes], 1),
    )


def resample_cases() -> Iterator[Case]:
    yield resize_case("dtype=f32", (12, 4), False)
    yield resize_case("dtype=f16 layout=nhwc", (2, 14), False)
    yield resize_case("dtype=f32", (2, 3), True)
    yield resize_case("dtype=bf16", (8, 10), True)
    yield preprocess_case()
    yield postprocess_case(True, "u8")
    yield postprocess_case(False, "bits")


def unscaled_case(line: str, **tensors: torch.Tensor) -> Case:
    return make_case(line, 1e-10, 12, **tensors) | {"any_scale": True}


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **options: object) -> torch.Tensor:
    heads_first = (each.transpose(-2, -3) for each in (q, k, v))
    return functional.scaled_dot_product_attention(*heads_first, **options).transpose(-2, -3)


def attention_cases() -> Iterator[Case]:
    q, k, v, bias = draw(2, 3, 2, 2), draw(2, 4, 2, 2), draw(2, 4, 2, 2), draw(2, 2, 3, 4)
    bias[0, 1, 2], bias[1, :, :, 1] = -math.inf, -math.inf
    line = "attention dtype=f16 batch=2 queries=3 keys=4 heads=2 width=2 bias=1"
    yield unscaled_case(line, q=q, k=k, v=v, bias=bias, output=attend(q, k, v, attn_mask=bias))
    q, k, v = draw(3, 1, 5, 2, 3)
    parts = zip(*(each.split([2, 3], 1) for each in (q, k, v)), strict=True)
    output = torch.cat([attend(*part, scale=0.25) for part in parts], 1)
    line = "attention dtype=f32 queries=5 heads=2 width=3 segments=2 scale=0.25"
    yield unscaled_case(line, q=q, k=k, v=v, starts=torch.tensor([0, 2, 5]), output=output)


def window_cases() -> Iterator[Case]:
    """The whole grid attends, under a mask of each token's window and its distances."""
    keys = "dtype=f32 n=1 h=3 w=4 heads=2 width=2 window=2x3 relative=1"
    for edge, (rows, columns) in [("cut", (3, 4)), ("fill", (4, 6))]:
        q, k, v = draw(3, 3, 4, 2, 2)
        tables = {"rel_h": draw(3, 2) / 2, "rel_w": draw(5, 2) / 2}
        pads = draw(3, 2, 2)
        grids = pads[:, None, None].repeat(1, rows, columns, 1, 1)
        grids[:, :3, :4] = torch.stack([q, k, v])
        tokens = grids.flatten(1, 2)
        y, x = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).T
        distances = (
            tables["rel_h"][y[:, None] % 2 - y % 2 + 1]
            + tables["rel_w"][x[:, None] % 3 - x % 3 + 2]
        )
        bias = torch.einsum("qhd,qkd->hqk", tokens[0], distances)
        bias[:, (y[:, None] // 2 != y // 2) | (x[:, None] // 3 != x // 3)] = -math.inf
        output = attend(*tokens, attn_mask=bias).unflatten(0, (rows, columns))[:3, :4]
        fills = {"pad_k": pads[1], "pad_v": pads[2]} if edge == "fill" else {}
        line = f"window_attention {keys} edge={edge}"
        yield unscaled_case(line, q=q, k=k, v=v, **fills, **tables, output=output)


def rope_cases() -> Iterator[Case]:
    """As products of complex numbers."""
    for pairing, first, second in [
        ("halves", [0, 1, 2, 3], [4, 5, 6, 7]),
        ("quarters", [0, 1, 4, 5], [2, 3, 6, 7]),
        ("adjacent", [0, 2, 4, 6], [1, 3, 5, 7]),
    ]:
        x, cos, sin = draw(2, 2, 8), draw(2, 4), draw(2, 4)
        weights = {"gamma": draw(8)} if pairing == "quarters" else {}
        y = functional.rms_norm(x, [8], weights["gamma"], 1e-6) if weights else x.clone()
        turned = torch.complex(y[..., first], y[..., second]) * torch.complex(cos, sin)[:, None]
        y[..., first], y[..., second] = turned.real, turned.imag
        line = f"rope dtype=bf16 rows=2 heads=2 width=8 pairing={pairing} norm={len(weights)}"
        yield unscaled_case(line, input=x, cos=cos, sin=sin, **weights, output=y)


def row_cases() -> Iterator[Case]:
    (x, other), (gamma, beta) = draw(2, 3, 5), draw(2, 5)
    sizes, given = "dtype=f16 rows=3 c=5", {"input": x, "gamma": gamma, "addend": other}
    output = functional.layer_norm(x + other, [5], gamma, beta)
    yield unscaled_case(
        f"layer_norm {sizes} add=before sum=1", **given, beta=beta, output=output, sum=x + other
    )
    output = functional.silu(functional.rms_norm(x, [5], gamma, 1e-6)) + other
    yield unscaled_case(f"rms_norm {sizes} add=after act=silu", **given, output=output)
    output = functional.gelu(x) * other
    yield unscaled_case(
        f"combine {sizes} op=multiply act=gelu", input=x, other=other, output=output
    )
    index = torch.tensor([2, 0, 2])
    yield unscaled_case(
        f"gather {sizes} table=3 add=after",
        table=x,
        index=index,
        addend=other,
        output=x[index] + other,
    )


def fused_linear_cases() -> Iterator[Case]:
    x, weight, bias, gain, addend = draw(3, 5), draw(4, 5), draw(4), draw(2) / 16, draw(3, 2)
    line, sums = "linear dtype=f16 rows=3 in=5 out=2", functional.linear(x, weight, bias)
    first, second = sums.chunk(2, -1)
    yield unscaled_case(
        f"{line} bias=1 act=quick_gelu gate=1 add=after gain=1",
        input=x,
        weight=weight,
        bias=bias,
        gain=gain,
        addend=addend,
        output=addend + gain * first * torch.sigmoid(1.702 * first) * second,
    )
    output = torch.sigmoid(functional.linear(x, weight[:2]) + addend)
    yield unscaled_case(
        f"{line} act=sigmoid add=before", input=x, weight=weight[:2], addend=addend, output=output
    )


def filter_cases() -> Iterator[Case]:
    for mode, antialias, corners in [
        ("bilinear", False, True),
        ("bilinear", True, True),
        *(("bicubic", bool(i & 1), bool(i & 2)) for i in range(4)),
    ]:
        x = draw(1, 2, 9, 3)
        output = functional.interpolate(
            x, (4, 7), mode=mode, antialias=antialias, align_corners=corners
        )
        line = f"resize_{mode} dtype=f32 n=1 c=2 h=9 w=3 size=4x7"
        line += f" antialias={antialias:d} corners={corners:d}"
        yield make_case(line, 1e-11, 13, input=x, output=output) | {"any_scale": True}
    for rule, mode in [("floor", "nearest"), ("centre", "nearest-exact")]:
        x = draw(1, 2, 9, 3)
        output = functional.interpolate(x.float(), (4, 7), mode=mode)
        line = f"resize_nearest dtype=f32 layout=nhwc n=1 c=2 h=9 w=3 size=4x7 rule={rule}"
        yield make_case(line, input=x, output=output, scale=output.abs())
    for name in ("bilinear", "bicubic", "lanczos"):
        frame = torch.randint(0, 256, (9, 3, 3), dtype=torch.uint8)
        resized = Image.fromarray(frame.numpy()).resize((7, 4), Image.Resampling[name.upper()])
        output = torch.from_numpy(np.array(resized))[1:3, 2:6].movedim(2, 0)
        line = f"preprocess dtype=u8 n=1 h=9 w=3 size=4x7 filter={name} round=pillow"
        line += " canvas=2x4 offset=-1x-2"
        yield make_case(line, input=frame, output=output, scale=output)


def copy_cases() -> Iterator[Case]:
    x = draw(2, 3, 2)
    line = "copy dtype=bf16 from=f16 shape=2x3x2 scale=-0.375 shift=2"
    yield make_case(line, input=x, output=x * -0.375 + 2, scale=x.abs() * 0.375 + 2)


def pool_cases() -> Iterator[Case]:
    for layout, window in [("nchw", ((3, 2), (2, 1), (1, 1))), ("nhwc", ((2, 3), (2, 3), (0, 0)))]:
        x = draw(1, 2, 5, 4)
        keys = "kernel={}x{} stride={}x{} padding={}x{}".format(*window[0], *window[1], *window[2])
        line = f"pool2d dtype=f16 layout={layout} n=1 c=2 h=5 w=4 {keys}"
        output, scale = (functional.avg_pool2d(each, *window) for each in (x, x.abs()))
        yield make_case(f"{line} mode=mean", 1e-11, 13, input=x, output=output, scale=scale)
        x[0, 0, 1, 1] = math.nan
        yield make_case(line, input=x, output=functional.max_pool2d(x, *window))


def fused_norm_cases() -> Iterator[Case]:
    x, cos, sin, gamma = draw(2, 6, 4), draw(2, 2), draw(2, 2), draw(8)
    y = functional.rms_norm(x, [4], None, 1e-6)
    qk = y[:, :4] * gamma.view(2, 4).repeat_interleave(2, 0)
    turned = torch.complex(*qk.chunk(2, -1)) * torch.complex(cos, sin)[:, None]
    y[:, :4] = torch.cat([turned.real, turned.imag], -1)
    line = "rope dtype=bf16 rows=2 heads=6 width=4 parts=3 turned=2 norm=1"
    yield unscaled_case(line, input=x, cos=cos, sin=sin, gamma=gamma, output=y)

    (x, addend), (first, second) = draw(2, 3, 5), draw(2, 5)
    total = addend + functional.rms_norm(x, [5], first, 1e-6)
    output = functional.rms_norm(total, [5], second, 1e-6).clamp(-1, 1.5)
    given = {"input": x, "gamma": second, "addend": addend, "branch_gamma": first}
    line = "rms_norm dtype=f16 rows=3 c=5 add=before sum=1 sandwich=1 clip=1"
    bounds = {"output_min": torch.tensor([-1.0]), "output_max": torch.tensor([1.5])}
    yield unscaled_case(line, **given, **bounds, output=output, sum=total)


def conv2d_case(keys: str, kernel: tuple[int, int], border: list[int], **window: Any) -> Case:
    """`border` is as `pad` takes it. Sums of these inputs are exact in f64."""
    x, weight, bias = draw(2, 4, 4, 3), draw(2, 4 // window.get("groups", 1), *kernel), draw(2)

    def call(input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        source = functional.interpolate(input, scale_factor=2.0) if "upsample" in keys else input
        return functional.conv2d(functional.pad(source, border), weight, bias, **window)

    line = f"conv2d n=2 c=4 h=4 w=3 out=2 kernel={kernel[0]}x{kernel[1]} bias=1 {keys}"
    given = {"input": x, "weight": weight, "bias": bias}
    if "add=" not in keys:
        return sum_case(line, call, 0, **given)
    sums = call(**given)
    addend = draw(*sums.shape)
    output = (sums + addend).relu() if "add=before" in keys else sums.relu() + addend
    return unscaled_case(line, **given, addend=addend, output=output)


def conv2d_cases() -> Iterator[Case]:
    yield conv2d_case("dtype=f32 padding=1", (3, 3), [1, 1, 1, 1])
    keys = "dtype=f16 layout=nhwc stride=2x1 padding=0x1 padding_end=2x0 dilation=1x2 groups=2"
    yield conv2d_case(keys, (3, 2), [1, 0, 0, 2], stride=(2, 1), dilation=(1, 2), groups=2)
    keys = "dtype=bf16 layout=nhwc stride=1x3 padding=1 upsample=1"
    yield conv2d_case(keys, (3, 3), [1, 1, 1, 1], stride=(1, 3))
    yield conv2d_case("dtype=f16 layout=nhwc act=relu add=before", (2, 1), [0, 0, 0, 0])
    yield conv2d_case("dtype=f32 act=relu add=after", (1, 2), [0, 0, 0, 0])


def pixel_shuffle_cases() -> Iterator[Case]:
    for layout, f in [("nchw", 2), ("nhwc", 3)]:
        small = draw(1, 2 * f * f, 2, 3)
        large = functional.pixel_shuffle(small, f)
        start = f"pixel_shuffle dtype=f16 layout={layout} factor={f} n=1"
        yield make_case(f"{start} c={2 * f * f} h=2 w=3", input=small, output=large)
        line = f"{start} c=2 h={2 * f} w={3 * f} inverse=1"
        yield make_case(line, input=large, output=functional.pixel_unshuffle(large, f))


def cases() -> Iterator[Case]:
    yield roi_align_case("f64", "nchw", 0.3, 0, True)
    yield roi_align_case("f64", "nhwc", 1.0, 2, False)
    yield roi_align_case("f32", "nchw", 0.25, 0, False)
    yield roi_align_case("f32", "nhwc", 0.3, 3, True)
    yield roi_align_case("f16", "nhwc", 0.0625, 0, True)
    yield roi_align_case("bf16", "nchw", 2.0, 1, False)
    for dtype, rows, features, out in [("f32", 3, 7, 5), ("f16", 1, 9, 4), ("bf16", 4, 2, 3)]:
        line = f"linear dtype={dtype} rows={rows} in={features} out={out}"
        operands = {"input": draw(rows, features), "weight": draw(out, features)}
        yield sum_case(line, functional.linear, 0, **operands)
    for more in (norm_cases, gelu_cases, movement_cases, arg_reduce_cases, rgb_cases):
        yield from more()
    yield from upscale_cases()
    yield clipped_linear_case("f32", "none")
    yield clipped_linear_case("bf16", "gelu_tanh")
    yield from recurrent_cases()
    yield from detection_cases()
    for more in (resample_cases, attention_cases, window_cases, rope_cases, row_cases):
        yield from more()
    yield from fused_linear_cases()
    yield from filter_cases()
    yield from copy_cases()
    yield from pool_cases()
    yield from fused_norm_cases()
    yield from conv2d_cases()
    yield from pixel_shuffle_cases()


def main() -> None:
    torch.manual_seed(1)
    source = json.dumps(f"torch {torch.__version__}, torchvision {torchvision.__version__}")
    lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases())
    text = f'{{"source":{source},"cases":[\n{lines}\n]}}\n'
    Path(__file__).with_name("vectors.json").write_text(text)


if __name__ == "__main__":
    main()
