"""Writes vectors.json: small cases with PyTorch's and torchvision's results, on the CPU.

    python tests/golden/make.py

Tensors are listed in row-major order of their logical shape. Inputs are small multiples of 1/8,
which every dtype holds exactly. `scale` is the same call on absolute values.
"""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torchvision

Case = dict[str, object]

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


def make_case(
    line: str, call: Callable[..., torch.Tensor], roundings: int, **operands: torch.Tensor
) -> Case:
    """`roundings` bounds PyTorch's own error, in units of the scale."""
    output = call(**operands)
    absolute = {name: x if name == "rois" else x.abs() for name, x in operands.items()}
    results = {"output": output, "scale": call(**absolute)}
    digits = 9 if output.dtype == torch.float32 else 17
    return {
        "line": line,
        "tolerance": roundings * torch.finfo(output.dtype).eps,
        **{
            name: [float(f"{value:.{digits}g}") for value in tensor.flatten().tolist()]
            for name, tensor in (operands | results).items()
        },
    }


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
    return make_case(line, call, 8, input=draw(2, 2, 5, 6).to(precision), rois=rois.to(precision))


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
        yield make_case(line, torch.nn.functional.linear, 0, **operands)


def main() -> None:
    torch.manual_seed(1)
    source = json.dumps(f"torch {torch.__version__}, torchvision {torchvision.__version__}")
    lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases())
    text = f'{{"source":{source},"cases":[\n{lines}\n]}}\n'
    Path(__file__).with_name("vectors.json").write_text(text)


if __name__ == "__main__":
    main()
