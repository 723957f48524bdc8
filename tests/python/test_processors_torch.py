"""The manual's lines against the real image processors, on CUDA if visops and PyTorch have it."""

import numpy as np
import pytest
from photographs import NAMES, Image, mosaic, photograph
from processors import LINES, line_for

import visops

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
# The published settings, where they are not the class's own.
PROCESSORS = {
    "clip": ("CLIP", {}),
    "siglip": ("Siglip", {}),
    "dinov2": ("Bit", {"size": {"shortest_edge": 256}} | IMAGENET),
    "sam": ("Sam", {}),
    "qwen2_5_vl": ("Qwen2VL", {"size": {"shortest_edge": 3136, "longest_edge": 12845056}}),
    "gemma4": ("Gemma4", {}),
}


def by_processor(model, image):
    if model == "torchvision":
        weights = pytest.importorskip("torchvision.models").ResNet50_Weights.IMAGENET1K_V1
        return weights.transforms()(image).numpy()
    name, settings = PROCESSORS[model]
    processor = getattr(transformers, f"{name}ImageProcessorPil")(**settings)
    result = processor(images=image, return_tensors="np")
    if model == "gemma4":
        return result["pixel_values"][result["image_position_ids"][..., 0] >= 0]
    return result["pixel_values"] if model == "qwen2_5_vl" else result["pixel_values"][0]


def assert_equals_its_processor(model, frame, device):
    plan = visops.select(line_for(model, *frame.shape[:2]), device, db=[])
    found = plan(input=torch.from_numpy(frame).to(device)).cpu().numpy()
    expected = by_processor(model, Image.fromarray(frame))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6, strict=True)


def test_every_line_of_the_manual_has_a_test():
    assert LINES.keys() == {*PROCESSORS, "torchvision", "yolo"}  # the last is OpenCV's


@pytest.mark.parametrize("model", [*PROCESSORS, "torchvision"])
class TestEachProcessor:
    def test_on_noise(self, model, device):
        frame = np.random.default_rng(1).integers(256, size=(1080, 1920, 3), dtype=np.uint8)
        assert_equals_its_processor(model, frame, device)

    def test_on_photographs(self, model, device):
        for frame in [mosaic(1080, 1920), mosaic(1001, 333), *map(photograph, NAMES)]:
            assert_equals_its_processor(model, frame, device)
