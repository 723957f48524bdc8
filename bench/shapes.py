"""Draws the seeded workloads shapes.txt, gpu_shapes.txt and ladders.txt in bench/."""

import math
import random
import re
from collections.abc import Iterator

from bench import ROOT

# a|b is one of the two, and a..b is drawn with every order of magnitude equally likely.
FLOATS, LAYOUT = "dtype=f32|f16|bf16", "layout=nchw|nhwc"
MAP = "n=1..4 c=64|128|256 h=25..200 w=38..336 rois=8..2000 pooled=7|14 scale=0.25 sampling=0|2"
RECURRENT = "batch=1..64 seq=4..200 input=32|128|256 hidden=32|64|128|256 bidirectional=0|1"
FAMILIES = [
    f"arg_reduce {FLOATS} outer=1..256 reduced=100..150000 inner=1",
    f"arg_reduce {FLOATS} outer=1..8 reduced=2..150 inner=1000..300000",
    f"conv_transpose2x2 {FLOATS} {LAYOUT} n=1..16 c=32|64|128|256 h=8..96 w=8..96 out=16|32|64|128",
    f"gelu {FLOATS} count=10000..20000000",
    f"group_norm {FLOATS} {LAYOUT} n=1..32 c=64|128|320|640 h=7..128 w=7..128 groups=8|32",
    f"gru dtype=f32|f16 {RECURRENT}",
    f"layer_norm2d {FLOATS} {LAYOUT} n=1..32 c=16|96|256|768 h=7..128 w=7..128",
    f"linear {FLOATS} rows=1..4096 in=256|768|1152|3072 out=256|768|3072 bias=1 act=none|gelu",
    f"mask_postprocess {FLOATS} n=1..64 h=256 w=256 size=200..1080x200..1920 out=u8|bits",
    f"mask_upscale {FLOATS} {LAYOUT} n=1..8 c=256 h=16..64 w=16..64 masks=0|4",
    "nms dtype=f32 boxes=100..20000 classes=0|1",
    f"preprocess {FLOATS} n=1..8 h=200..2160 w=200..3840 size=224|384|640 antialias=0|1",
    f"resize_bilinear {FLOATS} {LAYOUT} n=1..8 c=3|21|64|256 h=14..256 w=14..256 size=28..512",
    f"resize_nearest2x {FLOATS} {LAYOUT} n=1..16 c=16|64|256|512 h=8..160 w=8..160",
    "reverse dtype=f32|f16|u8 shape=1..32x3|64x32..512x32..512 axes=1|2|3",
    f"rgb_decode {FLOATS} n=1..8 h=240|480|1080 w=320|640|1920 factor=1|2|4",
    f"rgb_encode {FLOATS} n=1..8 h=240|480|1080 w=320|640|1920 factor=1|2|4",
    f"rnn dtype=f32|f16 {RECURRENT}",
    f"roi_align dtype=f32|f16 {LAYOUT} {MAP}",
    f"roi_align_backward dtype=f32|f16 {LAYOUT} {MAP}",
    f"roi_align_fpn dtype=f32|f16 {LAYOUT} {MAP} levels=4",
]
SHAPES_IN_A_PART = 7  # of each family
# Their CUDA kernels have more knobs than so few shapes can fit.
KNOBBY = re.compile("arg_reduce|preprocess|resize_bilinear|rgb_|roi_align")
FURTHER_GPU_SHAPES = 14

WIDE_PLANS = {
    "linear": "linear dtype=bf16 rows=1..10080 in=3072 out=768 bias=1",
    "linear_f32": "linear dtype=f32 rows=1..2048 in=768 out=768 bias=1 act=gelu",
    "arg_reduce": "arg_reduce dtype=f32 outer=1..256 reduced=151936 inner=1",
    "arg_classes": "arg_reduce dtype=f32 outer=1 reduced=21 inner=4096..1048576",
    "conv": "conv_transpose2x2 dtype=f16 layout=nhwc n=1 c=128 h=8..256 w=8..256 out=64",
    "gelu": "gelu dtype=bf16 count=1024..16777216",
    "group_norm": "group_norm dtype=f16 n=1..2 c=320 h=8..192 w=8..192 groups=32 act=silu",
    "gru": "gru dtype=f32 batch=1..64 seq=1..200 input=256 hidden=256",
    "layer_norm2d": "layer_norm2d dtype=bf16 n=1..8 c=96 h=14..224 w=14..224",
    "postprocess": "mask_postprocess dtype=f32 n=1..32 h=256 w=256 size=128..1080x128..1920",
    "mask_upscale": "mask_upscale dtype=bf16 n=1..32 c=256 h=64 w=64 masks=4",
    "nms": "nms dtype=f32 boxes=10..20000 max_keep=10",
    "preprocess": "preprocess dtype=f16 n=1 h=64..2160 w=64..3840 size=224 antialias=1",
    "bilinear": "resize_bilinear dtype=f32 n=1 c=21 h=16..128 w=16..128 size=128..720x128..1280",
    "nearest": "resize_nearest2x dtype=f16 layout=nhwc n=1..4 c=256 h=8..160 w=8..160",
    "reverse": "reverse dtype=f32 shape=1..8x3x32..1080x32..1920 axes=3",
    "rgb_decode": "rgb_decode dtype=f16 n=1 h=64..2160 w=64..3840",
    "rgb_encode": "rgb_encode dtype=f16 n=1 h=64..2160 w=64..3840",
    "rnn": "rnn dtype=f32 batch=1..256 seq=32 input=128 hidden=128",
    "roi_align": "roi_align dtype=f32 n=1 c=256 h=200 w=336 rois=1..5000 scale=0.25 sampling=2",
    "roi_backward": "roi_align_backward dtype=f32 n=1 c=256 h=50 w=84 rois=1..1024 scale=0.0625",
    "roi_fpn": "roi_align_fpn dtype=f16 n=1 c=256 h=64..256 w=64..336 rois=1..1000 levels=4",
}
CALLS_OF_A_PLAN = 5


def _between(span: re.Match[str], share: float) -> str:
    low, high = int(span[1]), int(span[2])
    return str(int(low * math.exp(share * math.log((high + 1) / low))))


def _draw(template: str, source: random.Random) -> str:
    """It calls only `random`, whose numbers are the same in every version of Python."""

    def one_of(options: re.Match[str]) -> str:
        words = options[0].split("|")
        return words[int(source.random() * len(words))]

    sized = re.sub(r"(\d+)\.\.(\d+)", lambda span: _between(span, source.random()), template)
    return re.sub(r"\d+(\|\d+)+|(?<==)[a-z]\w*(\|\w+)+", one_of, sized)


def shapes() -> Iterator[str]:
    yield "# By python -m bench.shapes. Never choose a default's rule by the unfitted lines."
    for seed, part in enumerate(("fit", "fit", "fit", "unfitted")):
        for family in FAMILIES:
            source = random.Random(f"{seed} {family}")
            yield from (f"{part}: {_draw(family, source)}" for _ in range(SHAPES_IN_A_PART))


def gpu_shapes() -> Iterator[str]:
    yield "# By python -m bench.shapes. Further lines to fit the defaults on, for a GPU."
    for family in filter(KNOBBY.match, FAMILIES):
        source = random.Random(f"gpu {family}")
        yield from (f"fit: {_draw(family, source)}" for _ in range(FURTHER_GPU_SHAPES))


def ladders() -> Iterator[str]:
    yield "# By python -m bench.shapes. Each labelled line is a plan, and the next are its calls."
    for label, line in WIDE_PLANS.items():
        source = random.Random(line)
        yield f"wide_{label}: {line}"
        yield from (_draw(line, source) for _ in range(CALLS_OF_A_PLAN))


if __name__ == "__main__":
    for lines in (shapes, gpu_shapes, ladders):
        (ROOT / f"bench/{lines.__name__}.txt").write_text("\n".join(lines()) + "\n", "utf-8")
