"""The steps of Segment Anything's mask generator, from logits to masks, counts and boxes."""

import torch
from torch.nn import functional

from bench.peers import Outputs, Peer
from bench.peers._resize import resize, sides


def _first_and_last(is_set: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    places = torch.arange(is_set.shape[1], dtype=torch.int32, device=is_set.device)
    return torch.where(is_set, places, len(places)).amin(1), (is_set * places).amax(1)


def _pack_bits(masks: torch.Tensor) -> torch.Tensor:
    values = (128 >> torch.arange(8, device=masks.device)).byte()
    eights = functional.pad(masks, (0, -masks.shape[2] % 8)).unflatten(2, (-1, 8))
    return (eights * values).sum(3, dtype=torch.uint8)


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.canvas, self.crop, self.size = (sides(keys[key]) for key in ("canvas", "crop", "size"))
        self.offset = sides(keys["offset"])
        self.threshold, self.margin = float(keys["threshold"]), float(keys["margin"])
        self.in_bits = keys["out"] == "bits"

    def run(self, input: torch.Tensor) -> Outputs:
        x = input[:, None]
        if any(self.canvas):
            (top, left), (height, width) = self.offset, self.crop
            x = resize(x, self.canvas)[..., top : top + height, left : left + width]
        x = resize(x, self.size)[:, 0]
        masks = x > self.threshold
        above = masks, x > self.threshold + self.margin, x > self.threshold - self.margin
        counts = [each.sum(2, dtype=torch.int32).sum(1, dtype=torch.int32) for each in above]
        (x1, x2), (y1, y2) = _first_and_last(masks.any(1)), _first_and_last(masks.any(2))
        box = [corner * (counts[0] > 0) for corner in (x1, y1, x2, y2)]
        return _pack_bits(masks) if self.in_bits else masks, torch.stack(counts + box, 1)
