"""round=pillow against Pillow, byte for byte, on CUDA if both visops and PyTorch have it."""

import numpy as np
import pytest
from photographs import NAMES, Image, photograph

import visops

torch = pytest.importorskip("torch")
each_filter = pytest.mark.parametrize("name", ["bilinear", "bicubic", "lanczos"])


def by_pillow(frame, size, name):
    resized = Image.fromarray(frame).resize(size[::-1], Image.Resampling[name.upper()])
    return np.array(resized.convert("RGB"))


def line_for(name, size, keys):
    start = f"preprocess dtype=u8 layout=nhwc n=1 round=pillow filter={name}"
    return f"{start} size={size[0]}x{size[1]} {keys}"


def run(plan, frame):
    return plan(input=torch.from_numpy(frame).to(plan.device)).permute(1, 2, 0).cpu().numpy()


def assert_same_bytes(context, frame, size, name):
    keys = f"h={len(frame)} w={frame.shape[1]} format={'rgb8' if frame.ndim == 3 else 'grey8'}"
    line = line_for(name, size, keys)
    np.testing.assert_array_equal(
        run(context.select(line), frame), by_pillow(frame, size, name), line
    )


def noise(random, *shape):
    """Black and white overshoot the most, and so meet the clamps."""
    levels = random.choice([2, 256])
    return (random.integers(levels, size=shape) * (255 // (levels - 1))).astype(np.uint8)


def draw_sides(random, most):
    return tuple(int(side) for side in np.exp(random.uniform(0, np.log(most), 2)))


@pytest.fixture
def context(device):
    return visops.Context(device, db=[])


@each_filter
@pytest.mark.parametrize("picture", NAMES)
def test_photographs(context, picture, name):
    frame = photograph(picture)
    h, w = frame.shape[:2]
    for size in [(224, 224), (h // 2, w // 2), (2 * h, 2 * w), (h, 97), (1024, w), (37, 1301)]:
        assert_same_bytes(context, frame, size, name)


@each_filter
def test_seeded_sizes(context, name):
    random = np.random.default_rng(1)
    for number in range(400):
        shape = draw_sides(random, 700) + ((3,) if number % 4 else ())
        assert_same_bytes(context, noise(random, *shape), draw_sides(random, 700), name)


@each_filter
@pytest.mark.parametrize("isa", ["portable", "avx2"])
def test_other_instruction_sets(isa, name):
    try:
        context = visops.Context("cpu", db=[], isa=isa, threads=3)
    except visops.Error:
        pytest.skip(f"this CPU has no {isa}")
    random = np.random.default_rng(2)
    for _ in range(100):
        frame = noise(random, *draw_sides(random, 700), 3)
        assert_same_bytes(context, frame, draw_sides(random, 700), name)


@each_filter
def test_both_orders_of_the_passes(context, name):
    random = np.random.default_rng(3)
    for h, height in [(500, 60), (501, 60), (501, 500), (501, 501), (501, 700)]:
        for width in (2, 5, 11):
            assert_same_bytes(context, noise(random, h, 5, 3), (height, width), name)


@each_filter
def test_thousands_of_taps(context, name):
    random = np.random.default_rng(4)
    assert_same_bytes(context, noise(random, 3, 50_000, 3), (2, 7), name)
    assert_same_bytes(context, noise(random, 6000, 64, 3), (3, 5), name)


@each_filter
def test_one_plan_crops_frames_of_any_size_and_pitch(context, name):
    keys = "h=8..600 w=8..900 canvas=40x70 offset=-13x9 fill=1,2,3 format=rgba8 order=bgr align=1"
    plan = context.select(line_for(name, (64, 48), keys))
    random = np.random.default_rng(5)
    surface = noise(random, 610, 910, 4)
    on_device = torch.from_numpy(surface).to(plan.device)
    for h, w in random.integers(8, (600, 900), (40, 2)):
        part = np.s_[3 : 3 + h, 5 : 5 + w]
        expected = np.full((40, 70, 3), (1, 2, 3), np.uint8)
        expected[:, 9:57] = by_pillow(surface[part][..., 2::-1], (64, 48), name)[13:53]
        found = plan(input=on_device[part]).permute(1, 2, 0).cpu().numpy()
        np.testing.assert_array_equal(found, expected)
