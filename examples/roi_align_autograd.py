"""RoIAlign under PyTorch's autograd, in NCHW, from two plans with the same keys.

It checks the gradient against finite differences in f64, which also demands the same bits from
every backward pass, and exits with 1 if that fails.
"""

import argparse
from typing import Any

import torch

import visops


class RoIAlign(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, input: torch.Tensor, rois: torch.Tensor, keys: str) -> torch.Tensor:
        context.save_for_backward(rois)
        context.keys, context.shape = keys, input.shape
        return visops.select(f"roi_align {keys}", input.device)(input=input.detach(), rois=rois)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, grad_output: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        plan = visops.select(f"roi_align_backward {context.keys}", grad_output.device)
        grad_input = plan(
            grad_output=grad_output.contiguous(),
            rois=context.saved_tensors[0],
            grad_input=grad_output.new_empty(context.shape),  # it tells the plan how many images
        )
        return grad_input, None, None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    like = {"dtype": torch.float64, "device": parser.parse_args().device}
    torch.manual_seed(0)
    features = torch.randn(2, 24, 7, 9, **like, requires_grad=True)
    rois = torch.tensor([[0, 1.3, 2, 12, 9.5], [1, -3, 5, 8, 20], [0, 4, 4, 5, 5.5]], **like)
    for more in ("sampling=2", "sampling=0 aligned=1"):
        keys = f"dtype=f64 align=1 n=2 c=24 h=7 w=9 rois=3 pooled=2x3 scale=0.5 {more}"
        torch.autograd.gradcheck(RoIAlign.apply, (features, rois, keys))
        print(f"gradcheck passes with {keys}")


if __name__ == "__main__":
    main()
