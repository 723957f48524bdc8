"""NV12 and letterboxes against OpenCV, on CUDA if both visops and PyTorch have it."""

import numpy as np
import pytest
from photographs import NAMES, Image, mosaic, photograph
from processors import line_for

import visops

torch = pytest.importorskip("torch")
cv2 = pytest.importorskip("cv2")


def from_nv12(luma, chroma, device, **keys):
    luma, chroma = (torch.from_numpy(plane).to(device) for plane in (luma, chroma))
    frame = visops.ops.preprocess(luma, chroma=chroma, layout="nhwc", **keys)
    return frame.permute(1, 2, 0).cpu().numpy()


def by_opencv(luma, chroma):
    return cv2.cvtColorTwoPlane(luma, chroma, cv2.COLOR_YUV2RGB_NV12)


def test_every_colour_of_nv12_is_opencvs_within_a_level(device):
    """Each pair of U and V has 64 blocks, which hold all 256 lumas."""
    row, column = np.indices((2048, 2048))
    chroma = np.stack([row // 8, column // 8], -1).astype(np.uint8)
    luma = np.tile(np.arange(256, dtype=np.uint8).reshape(16, 16), (256, 256))
    expected = by_opencv(luma, chroma)
    levels = 255 * from_nv12(luma, chroma, device, size=4096, dtype="f32")
    assert np.abs(levels - expected).max() < 0.75
    rounded = from_nv12(luma, chroma, device, size=4096, dtype="u8")
    assert cv2.absdiff(rounded.copy(), expected).max() <= 1
    exact = from_nv12(luma, chroma, device, size=4096, dtype="u8", round="pillow")
    assert np.array_equal(exact, expected)


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "lanczos"])
def test_nv12_with_pillows_rounding_is_opencv_and_then_pillow(device, name):
    planes = cv2.cvtColor(mosaic(720, 1280), cv2.COLOR_RGB2YUV_I420)
    luma, chroma = planes[:720], planes[720:].reshape(2, 360, 640).transpose(1, 2, 0).copy()
    image = Image.fromarray(by_opencv(luma, chroma))
    for size in [(224, 398), (999, 1501)]:
        found = from_nv12(luma, chroma, device, size=size, dtype="u8", round="pillow", filter=name)
        expected = image.resize(size[::-1], Image.Resampling[name.upper()])
        np.testing.assert_array_equal(found, np.array(expected))


def letterbox(frame):
    """As Ultralytics pads a square input."""
    scale = 640 / max(frame.shape[:2])
    height, width = (round(side * scale) for side in frame.shape[:2])
    resized = cv2.resize(frame, (width, height), interpolation=cv2.INTER_LINEAR)
    margins = [round((640 - side) / 2 + shift) for side in (height, width) for shift in (-0.1, 0.1)]
    padded = cv2.copyMakeBorder(resized, *margins, cv2.BORDER_CONSTANT, value=(114, 114, 114))
    return cv2.dnn.blobFromImage(padded, 1 / 255, swapRB=True)[0]


def test_the_manuals_letterbox_is_opencvs_within_a_level(device):
    for frame in [mosaic(1080, 1920), mosaic(1001, 333), *map(photograph, NAMES)]:
        plan = visops.select(line_for("yolo", *frame.shape[:2]), device, db=[])
        found = plan(input=torch.from_numpy(frame).to(device)).cpu().numpy()
        np.testing.assert_allclose(found, letterbox(frame), rtol=0, atol=1 / 255, strict=True)
