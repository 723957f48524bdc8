"""preprocess in Pillow and in OpenCV, on PyTorch's count of CPU threads."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy
import torch
from PIL import Image

from bench.peers import Form
from bench.peers._frames import Frames


def to_images(frames: Iterable[Any]) -> list[Any]:
    return [Image.fromarray(frame[..., :3] if frame.ndim == 3 else frame) for frame in frames]


def from_nv12(luma: torch.Tensor, chroma: torch.Tensor) -> list[Any]:
    import cv2

    planes = zip(luma.numpy(), chroma.numpy(), strict=True)
    return [cv2.cvtColorTwoPlane(y, uv, cv2.COLOR_YUV2RGB_NV12) for y, uv in planes]


def opencv_knows_the_colours(keys: dict[str, str]) -> bool:
    return (keys["matrix"], keys["range"]) == ("bt601", "limited")


def pillow_form(steps: Frames) -> Form:
    """Pillow resizes an image on one thread, so the threads share the images."""
    pool = ThreadPoolExecutor(torch.get_num_threads())
    resample = Image.Resampling[steps.keys["filter"].upper()]

    def resize(image: Any) -> Any:
        return numpy.asarray(image.resize(steps.size[::-1], resample))

    def run(images: list[Any], constants: torch.Tensor, **_: torch.Tensor) -> torch.Tensor:
        resized = list(pool.map(resize, images)) if images[1:] else [resize(images[0])]
        levels = steps.planes(torch.from_numpy(numpy.stack(resized)))
        return steps.finish(steps.crop(levels), constants)

    return run


def opencv_form(steps: Frames) -> Form | None:
    """blobFromImages resizes bilinearly, and centres a crop or a letterbox."""
    keys, (left, right, top, bottom) = steps.keys, steps.margins
    asked = [keys[key] for key in ("filter", "antialias", "patch", "dtype", "layout")]
    is_centred = abs(left - right) <= 1 and abs(top - bottom) <= 1
    if asked != ["bilinear", "0", "0", "f32", "nchw"] or not is_centred:
        return None
    if keys["format"] not in ("rgb8", "nv12") or not opencv_knows_the_colours(keys):
        return None
    import cv2

    cv2.setNumThreads(torch.get_num_threads())
    options = cv2.dnn.Image2BlobParams()
    options.size, options.swapRB, options.ddepth = steps.canvas[::-1], steps.reverses, cv2.CV_32F
    options.scalefactor = [1 / (255 * std) for std in steps.std]
    options.mean = [255 * mean for mean in steps.mean]
    if any(steps.margins):
        is_crop = min(steps.margins) < 0
        options.paddingmode = (
            cv2.dnn.DNN_PMODE_CROP_CENTER if is_crop else cv2.dnn.DNN_PMODE_LETTERBOX
        )
        channels = zip(steps.fill, steps.std, steps.mean, strict=True)
        options.borderValue = [255 * (fill * std + mean) for fill, std, mean in channels]

    def run(input: torch.Tensor, chroma: torch.Tensor | None = None, **_: Any) -> torch.Tensor:
        frames = list(input.numpy()) if chroma is None else from_nv12(input, chroma)
        return torch.from_numpy(cv2.dnn.blobFromImagesWithParams(frames, options))

    return run
