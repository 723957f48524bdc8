"""ONNX's own vectors for Resize, read from its package, as far as the resizes can express them."""

import numpy as np
import pytest
from onnx_vectors import node_cases

import visops

torch = pytest.importorskip("torch")

BICUBIC, BILINEAR, NEAREST = "resize_bicubic", "resize_bilinear", "resize_nearest"

# The others depend on a scale that is not the ratio of the sizes, a region of interest or other
# coordinates, or repeat the edges under an antialiasing filter.
CASES = {
    "downsample_sizes_cubic": (BICUBIC, {}),
    "upsample_scales_cubic": (BICUBIC, {}),
    "upsample_scales_cubic_A_n0p5_exclude_outside": (BICUBIC, {"antialias": True}),
    "upsample_scales_cubic_align_corners": (BICUBIC, {"corners": True}),
    "upsample_scales_linear": (BILINEAR, {}),
    "upsample_scales_linear_align_corners": (BILINEAR, {"corners": True}),
    "upsample_sizes_cubic": (BICUBIC, {}),
    # These round half a pixel down, where `centre` rounds it up: it is the same from the other end.
    **dict.fromkeys(
        [
            "downsample_scales_nearest",
            "downsample_sizes_nearest",
            "downsample_sizes_nearest_not_larger",
            "downsample_sizes_nearest_not_smaller",
            "upsample_scales_nearest",
            "upsample_scales_nearest_axes_2_3",
            "upsample_scales_nearest_axes_3_2",
            "upsample_sizes_nearest",
            "upsample_sizes_nearest_axes_2_3",
            "upsample_sizes_nearest_axes_3_2",
            "upsample_sizes_nearest_not_larger",
            "upsample_sizes_nearest_not_smaller",
        ],
        (NEAREST, {"rule": "centre"}),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_resize(case, device):
    operator, keys = CASES[case]
    (images, *_), (expected,) = node_cases()[f"test_resize_{case}"].data_sets[0]
    images = torch.tensor(images, device=device)
    axes = (2, 3) if operator == NEAREST else ()
    found = getattr(visops.ops, operator)(images.flip(axes), size=expected.shape[2:], **keys)
    np.testing.assert_allclose(found.flip(axes).cpu(), expected, rtol=1e-5, strict=True)
