"""The lines of docs/processors.md, and that page's rules for other frames."""

import math
import re

from bench import ROOT

LINES = dict(
    re.findall(r"^    (\w+): +(.*)", (ROOT / "docs/processors.md").read_text("utf-8"), re.M)
)


def _cropped(h, w, short_side, halve):
    size = [short_side * side // min(h, w) for side in (h, w)]
    return size, [-halve((side - 224) / 2) for side in size]


def _fitted(h, w, long_side, rounded):
    return [rounded(side * (long_side / max(h, w))) for side in (h, w)]


def geometry(model, h, w):
    """`size` and `offset`."""
    letterbox = _fitted(h, w, 640, round)
    gemma_scale = math.sqrt(2520 * 256 / (h * w))
    return {
        "clip": _cropped(h, w, 224, math.floor),
        "siglip": ([224, 224], [0, 0]),
        "dinov2": _cropped(h, w, 256, math.floor),
        "sam": (_fitted(h, w, 1024, lambda side: int(side + 0.5)), [0, 0]),
        "qwen2_5_vl": ([round(side / 28) * 28 for side in (h, w)], [0, 0]),
        "gemma4": ([int(side * gemma_scale / 48) * 48 for side in (h, w)], [0, 0]),
        "torchvision": _cropped(h, w, 256, round),
        "yolo": (letterbox, [(640 - side) // 2 for side in letterbox]),
    }[model]


def line_for(model, h, w):
    """The page's own line for the frame that it is written for."""
    if (h, w) == (1080, 1920):
        return LINES[model]
    size, offset = geometry(model, h, w)
    rest = re.sub(r" (h|w|size|offset)=\S+", "", LINES[model])
    return f"{rest} h={h} w={w} size={size[0]}x{size[1]} offset={offset[0]}x{offset[1]}"
