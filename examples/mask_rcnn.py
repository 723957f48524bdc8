"""Runs torchvision's Mask R-CNN with visops's NMS, FPN pooling and transposed convolution.

It compares the detections with the unmodified model's, and times the heads of both: all that
follows the backbone. The weights and the picture are seeded, so it downloads nothing. It exits with
1 if the detections differ by more than rounding explains.
"""

from __future__ import annotations

import argparse
import copy
import functools
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
import torchvision
from torch.nn import functional
from torch.utils.benchmark import Timer

import visops

TOLERANCES = {"boxes": 1e-2, "scores": 1e-4, "masks": 1e-3}  # the first is in pixels

Detections = dict[str, torch.Tensor]
select = functools.cache(visops.select)


def swap_nms(module: Any, method: str, max_keep: int) -> None:
    """torchvision calls its NMS through a module's attribute, in the midst of these methods."""

    def batched_nms(
        boxes: torch.Tensor, scores: torch.Tensor, classes: torch.Tensor, iou: float
    ) -> torch.Tensor:
        most = 1 << max(len(boxes) - 1, 0).bit_length()
        problem = f"nms dtype=f32 boxes={most} iou={iou} classes=1 max_keep={max_keep}"
        keep, count = select(problem, boxes.device)(
            boxes=boxes, scores=scores, classes=classes.int()
        )
        return keep[: int(count)].long()  # an engine with fixed shapes would not wait for `count`

    patch = mock.patch.object(torchvision.ops.boxes, "batched_nms", batched_nms)
    setattr(module, method, patch(getattr(module, method)))


def swap_pooling(pool: Any, most_boxes: int) -> None:
    def forward(
        features: dict[str, torch.Tensor], boxes: list[torch.Tensor], _sizes: object
    ) -> torch.Tensor:
        levels = {f"level{i}": features[name] for i, name in enumerate(pool.featmap_names)}
        n, c, h, w = levels["level0"].shape
        rois = torch.cat([functional.pad(each, (1, 0), value=i) for i, each in enumerate(boxes)])
        problem = (
            f"roi_align_fpn dtype=f32 n={n} c={c} h={h} w={w} rois={n * most_boxes} scale=0.25 "
            f"levels={len(levels)} pooled={pool.output_size[0]} sampling={pool.sampling_ratio}"
        )
        return select(problem, rois.device)(**levels, rois=rois)

    pool.forward = forward


def swap_upscaling(predictor: Any, most_boxes: int, math: str) -> None:
    """The plan takes the ReLU too."""
    layer = predictor.conv5_mask
    problem = (
        f"conv_transpose2x2 dtype=f32 math={math} n={most_boxes} c={layer.in_channels} h=14 w=14 "
        f"out={layer.out_channels} act=relu"
    )
    plan = select(problem, layer.weight.device).bind_checkpoint(layer.state_dict())
    layer.forward = lambda x: plan(input=x)
    predictor.relu = torch.nn.Identity()


def with_visops(model: Any, math: str) -> Any:
    model = copy.deepcopy(model)
    heads, proposals = model.roi_heads, model.rpn.post_nms_top_n()
    swap_nms(model.rpn, "filter_proposals", proposals)
    swap_nms(heads, "postprocess_detections", heads.detections_per_img)
    swap_pooling(heads.box_roi_pool, proposals)
    swap_pooling(heads.mask_roi_pool, heads.detections_per_img)
    swap_upscaling(heads.mask_predictor, heads.detections_per_img, math)
    return model


def seeded_model(picture: torch.Tensor) -> Any:
    """One step in training mode gives the norms their statistics, which keeps features in range."""
    model = torchvision.models.detection.maskrcnn_resnet50_fpn(weights_backbone=None)
    model.to(picture.device).eval()
    for module in model.backbone.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    model.backbone.train()(model.transform([picture])[0].tensors)
    return model.eval()


def detecting(model: Any, picture: torch.Tensor) -> Callable[[Any], Detections]:
    """A function that runs a model's heads on this picture's features, and nothing else."""
    images = model.transform([picture])[0]
    features = model.backbone(images.tensors)

    def detect(heads: Any) -> Detections:
        proposals = heads.rpn(images, features)[0]
        found: Detections = heads.roi_heads(features, proposals, images.image_sizes)[0][0]
        return found

    return detect


def differences(ours: Detections, theirs: Detections) -> dict[str, float]:
    """Detections whose scores are a rounding apart may change places, so each finds its nearest."""
    if len(ours["boxes"]) != len(theirs["boxes"]) or not len(ours["boxes"]):
        sys.exit(f"{len(ours['boxes'])} detections with visops, {len(theirs['boxes'])} without")
    distances = torch.cdist(ours["boxes"], theirs["boxes"], p=1)
    distances[ours["labels"][:, None] != theirs["labels"]] = torch.inf
    nearest = distances.argmin(1)
    if len(nearest.unique()) != len(nearest) or not ours["labels"].equal(theirs["labels"][nearest]):
        sys.exit("the two models detect different objects")
    return {name: float((ours[name] - theirs[name][nearest]).abs().max()) for name in TOLERANCES}


def milliseconds(call: Callable[[], object]) -> float:
    timer = Timer("call()", globals={"call": call}, num_threads=torch.get_num_threads())
    return 1e3 * float(timer.blocked_autorange(min_run_time=1).median)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.manual_seed(options.seed)
    blotches = functional.interpolate(torch.rand(1, 3, 25, 42), (800, 1333), mode="bilinear")
    picture = blotches[0].to(options.device)
    unmodified = seeded_model(picture)
    detect = detecting(unmodified, picture)

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = detect(with_visops(unmodified, "full"))
        errors = differences(found, detect(unmodified))
    print(f"{len(found['boxes'])} detections, with the same labels. Largest differences in f32:")
    for name, error in errors.items():
        print(f"  {error:.2g} in {name}")
    # Both as PyTorch runs by default, with TF32 in convolutions.
    swapped = with_visops(unmodified, "tf32")
    before, after = (milliseconds(functools.partial(detect, m)) for m in (unmodified, swapped))
    print(f"Heads: {before:.2f} ms unmodified, {after:.2f} ms with visops")
    if wrong := [name for name, error in errors.items() if not error <= TOLERANCES[name]]:
        sys.exit(f"{wrong[0]} should agree within {TOLERANCES[wrong[0]]}")


if __name__ == "__main__":
    main()
