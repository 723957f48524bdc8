"""torchvision's NMS. It gives a list of the kept boxes, whose length the host must wait for."""

import math

import torch
import torchvision
from torch.nn import functional

from bench.peers import Inputs, Outputs, Peer
from bench.peers._boxes import draw_corners

CLUSTER, JITTER, CLASSES = 8, 4, 3


class Operator(Peer):
    synchronises = True

    def __init__(self, keys: dict[str, str]) -> None:
        self.iou = float(keys["iou"])
        self.max_keep = int(keys["max_keep"])
        self.min_score = float(keys["min_score"])

    def structure(self, inputs: Inputs) -> None:
        count = len(inputs["boxes"])
        clusters = draw_corners(math.ceil(count / CLUSTER), (16, 400), torch.tensor([1344, 800]))
        boxes = clusters.repeat_interleave(CLUSTER, 0)[:count]
        inputs["boxes"].copy_(boxes + JITTER * torch.randn_like(boxes))
        # No ties: torchvision does not say how it breaks them.
        inputs["scores"].copy_(torch.randperm(count) / count)
        if "classes" in inputs:
            inputs["classes"].random_(CLASSES)

    def run(
        self, boxes: torch.Tensor, scores: torch.Tensor, classes: torch.Tensor | None = None
    ) -> torch.Tensor:
        if classes is None:
            kept = torchvision.ops.nms(boxes, scores, self.iou)
        else:
            kept = torchvision.ops.batched_nms(boxes, scores, classes, self.iou)
        if self.min_score > -math.inf:
            kept = kept[scores[kept] >= self.min_score]
        return kept[: self.max_keep]

    def as_operands(self, outputs: Outputs) -> Outputs:
        kept = outputs[0].int()
        keep = functional.pad(kept, (0, self.max_keep - len(kept)), value=-1)
        return keep, kept.new_tensor([len(kept)])
