"""A call of every operator on PyTorch tensors, for the tests of PyTorch's tools."""

from dataclasses import dataclass
from typing import Any

import pytest

import visops

torch = pytest.importorskip("torch")
HAS_JIT = hasattr(torch.jit, "trace")  # PyTorch 2.16 has none

# Each has a live count of at most 5 along the first axis of its first operand, or of its indices.
LINES = [
    "arg_reduce dtype=f32 outer=5 reduced=6 inner=7",
    "attention dtype=f32 batch=5 queries=3 keys=4 heads=2 width=8 bias=1",
    "combine dtype=f32 rows=5 c=6",
    "conv2d dtype=f32 layout=nhwc n=5 c=4 h=6 w=7 out=6 kernel=3x2 stride=2 groups=2 bias=1",
    "conv_transpose2x2 dtype=f32 layout=nhwc n=5 c=8 h=3 w=4 out=8",
    "copy dtype=f16 from=f32 shape=5x3x4 scale=0.5",
    "gather dtype=f32 rows=5 table=4 c=6",
    "gelu dtype=f32 count=5",
    "group_norm dtype=f16 layout=nhwc n=5 c=6 h=3 w=4 groups=2",
    "gru dtype=f32 batch=5 seq=4 input=7 hidden=19 layers=2",
    "layer_norm dtype=f32 rows=5 c=6 add=before",
    "layer_norm2d dtype=bf16 n=5 c=6 h=3 w=4",
    "linear dtype=f32 rows=5 in=12 out=8 bias=1 clip=1 add=after gain=1 gate=1",
    "mask_postprocess dtype=f32 n=5 h=8 w=9 size=20x25",
    "mask_upscale dtype=f32 n=5 c=16 h=2 w=3 skips=1 masks=2",
    "nms dtype=f32 boxes=5 classes=1",
    "pixel_shuffle dtype=f16 layout=nhwc n=5 c=12 h=4 w=6 factor=2",
    "pool2d dtype=f32 layout=nhwc n=5 c=3 h=4 w=6 kernel=3 stride=2 padding=1",
    "preprocess dtype=f32 n=5 h=9 w=11 size=6x7",
    "resize_bicubic dtype=f32 n=5 c=3 h=4 w=6 size=7x9 corners=1",
    "resize_bilinear dtype=f32 n=5 c=3 h=4 w=6 size=7x9",
    "resize_nearest dtype=u8 n=5 c=3 h=4 w=6 size=7x9",
    "resize_nearest2x dtype=f32 layout=nhwc n=5 c=3 h=4 w=6",
    "reverse dtype=f64 shape=5x3x4 axes=0,2",
    "rgb_decode dtype=f32 n=5 h=4 w=6 factor=2",
    "rgb_encode dtype=f32 n=5 h=4 w=6 factor=2",
    "rms_norm dtype=bf16 rows=5 c=6",
    "rnn dtype=f32 batch=5 seq=4 input=7 hidden=19 bidirectional=1",
    "roi_align dtype=f32 n=2 c=8 h=6 w=7 rois=5 pooled=2",
    "roi_align_backward dtype=f32 n=2 c=8 h=6 w=7 rois=5 pooled=2",
    "roi_align_fpn dtype=f32 n=2 c=8 h=8 w=12 rois=5 pooled=2 levels=2 scale=0.25",
    "rope dtype=f16 rows=5 heads=2 width=8 norm=1",
    "window_attention dtype=f32 n=5 h=3 w=4 heads=2 width=8 relative=1",
]
each_line = pytest.mark.parametrize("line", LINES, ids=lambda line: line.split()[0])


def line_of(operator: str) -> str:
    return next(line for line in LINES if line.split()[0] == operator)


def select(line: str, device: str) -> visops.Plan:
    return visops.select(line, device, db=[])


def draw(operand: visops.Operand, device: str) -> Any:
    values = torch.rand(operand.shape) + 0.25
    if operand.name in {"rois", "boxes"}:
        values = 2 * values.cumsum(1) - 0.5
        values[:, : operand.shape[1] - 4] = 0
    elif operand.dtype == "uint8":
        values *= 200
    elif "int" in operand.dtype:
        values += 1
    elif operand.name.endswith("_max"):
        values *= 8
    dtype = getattr(torch, operand.dtype)
    tensor = torch.empty_strided(operand.shape, operand.strides, dtype=dtype, device=device)
    return tensor.copy_(values)


@dataclass
class Call:
    """`plan` has `weights` packed."""

    line: str
    device: str

    def __post_init__(self) -> None:
        torch.manual_seed(0)
        self.unbound = select(self.line, self.device)
        self.weights = self._draw(self.unbound, "weight")
        self.plan = self.unbound.bind(**self.weights)

    def _draw(self, plan: visops.Plan, role: str) -> dict[str, Any]:
        return {each.name: draw(each, self.device) for each in plan.operands if each.role == role}

    def inputs(self, count: int = 5) -> dict[str, Any]:
        line = self.line.replace("=5", f"={count}", 1)
        return self._draw(select(line, self.device), "input")

    def outputs(self) -> dict[str, Any]:
        return self._draw(self.unbound, "output")


class Holder(torch.nn.Module):
    def __init__(self, plan: visops.Plan) -> None:
        super().__init__()
        self.plan = plan

    def forward(self, operands: dict[str, Any]) -> Any:
        return self.plan(**operands)


def compiled(function: Any, **options: Any) -> Any:
    return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager"} | options)


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def assert_same(found: Any, expected: Any) -> None:
    torch.testing.assert_close(found, expected, rtol=0, atol=0, check_stride=True)
