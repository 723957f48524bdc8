"""The resampling operators against PyTorch in f64, on CUDA if both libraries have it."""

import numpy as np
import pytest

import visops

torch = pytest.importorskip("torch")


def resize(images, size, antialias=False):
    interpolate = torch.nn.functional.interpolate
    return interpolate(images.double(), size, mode="bilinear", antialias=antialias)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("size", [(4, 7), (77, 301), (250, 90)])
def test_a_crop_of_a_frame_is_resized_as_pytorch_would(device, size, antialias):
    torch.manual_seed(0)
    crop = torch.randint(256, (2, 140, 250, 3), dtype=torch.uint8).to(device)[:, 9:129, 31:241]
    keys = f"n=2 h=120 w=210 size={size[0]}x{size[1]} antialias={antialias:d}"
    images = crop.permute(0, 3, 1, 2).float().contiguous()
    expected = resize(images, size, antialias).float()
    resized = visops.select(f"resize_bilinear dtype=f32 c=3 {keys}", device, db=[])(input=images)
    torch.testing.assert_close(resized, expected)
    plan = visops.select(f"preprocess dtype=f32 align=1 order=bgr mean=0.5 {keys}", device, db=[])
    torch.testing.assert_close(plan(input=crop), expected.flip(1) / 255 - 0.5)


def test_the_statistics_are_those_of_the_masks_in_either_form(device):
    torch.manual_seed(0)
    logits = (torch.randn(5, 32, 32) - 2.5).to(device)
    line = "mask_postprocess dtype=f32 n=9 h=32 w=32 canvas=128 crop=85x128 size=401x603"
    masks, stats = visops.select(line, device, db=[])(input=logits)
    bits, same = visops.select(f"{line} out=bits", device, db=[])(input=logits)
    expected = resize(resize(logits[None], 128)[..., :85, :], (401, 603))[0]
    assert ((masks != (expected > 0)) & (expected.abs() > 1e-5)).sum() == 0
    assert (np.packbits(masks.cpu().numpy(), -1) == bits.cpu().numpy()).all()
    assert stats.equal(same)
    for mask, row in zip(masks, stats.tolist(), strict=True):
        y, x = mask.nonzero().T.tolist()
        assert [row[0], *row[3:]] == ([len(x), min(x), min(y), max(x), max(y)] if x else [0] * 5)


def draw_sides(random, most):
    return tuple(int(side) for side in np.exp(random.uniform(0, np.log(most), 2)))


def draw_images(random, device):
    images = torch.from_numpy(random.normal(size=(2, 5, *draw_sides(random, 90)))).float()
    order = torch.channels_last if random.integers(2) else torch.contiguous_format
    return images.to(device, memory_format=order)


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_filtered_resizes_are_pytorchs(device, mode, antialias, corners):
    random = np.random.default_rng(1)
    for _ in range(60):
        images, size = draw_images(random, device), draw_sides(random, 90)
        if antialias and size[1] == 1:
            size = size[::-1]  # PyTorch 2.13 would repeat the first row
        function = getattr(visops.ops, f"resize_{mode}")
        found = function(images, size=size, antialias=antialias, corners=corners)
        expected = torch.nn.functional.interpolate(
            images.cpu().double(), size, mode=mode, antialias=antialias, align_corners=corners
        )
        torch.testing.assert_close(found.cpu(), expected.float(), rtol=0, atol=3e-6)


@pytest.mark.parametrize(("rule", "mode"), [("floor", "nearest"), ("centre", "nearest-exact")])
def test_the_nearest_pixel_is_pytorchs(device, rule, mode):
    random = np.random.default_rng(2)
    for number in range(300):
        images, size = draw_images(random, device), draw_sides(random, 300)
        images = (images * 40 + 128).clamp(0, 255).byte() if number % 2 else images
        # On ties, its CPU kernel for large planes differs from this one, and from CUDA's.
        interleaved = images.clone(memory_format=torch.channels_last)
        expected = torch.nn.functional.interpolate(interleaved, size, mode=mode)
        assert visops.ops.resize_nearest(images, size=size, rule=rule).equal(expected)


@pytest.mark.parametrize("antialias", [False, True])
def test_a_frames_cubic_is_neither_rounded_nor_clamped(device, antialias):
    torch.manual_seed(0)
    frames = (torch.randint(2, (2, 61, 83, 3)) * 255).byte()
    keys = {"size": (150, 60), "canvas": (100, 50), "offset": (-7, -3), "antialias": antialias}
    found = visops.ops.preprocess(frames.to(device), dtype="f32", filter="bicubic", **keys)
    images = frames.permute(0, 3, 1, 2).double() / 255
    expected = torch.nn.functional.interpolate(
        images, (150, 60), mode="bicubic", antialias=antialias
    )
    assert expected.max() > 1
    torch.testing.assert_close(found.cpu(), expected[..., 7:107, 3:53].float(), rtol=0, atol=1e-6)


@pytest.mark.usefixtures("fresh_graphs")
def test_a_decoders_surface_becomes_patches_in_a_compiled_graph(device):
    def embed(surface):
        h = len(surface) // 3 * 2
        luma, chroma = surface[:h, :60], surface[h:, :60].unflatten(1, (30, 2))
        keys = {"matrix": "bt709", "range": "full", "size": (8, 12), "canvas": 12, "patch": 4}
        return visops.ops.preprocess(luma, chroma=chroma, dtype="f32", fill=(1, 2, 3), **keys)

    graph = torch.compile(embed, fullgraph=True, backend="aot_eager", dynamic=True)
    for h in (20, 34):
        surface = torch.full((h // 2 * 3, 64), 128, dtype=torch.uint8, device=device)
        surface[:h] = 51
        expected = torch.full((9, 3, 16), 0.2, device=device)
        expected[6:] = torch.tensor([[1], [2], [3]])
        torch.testing.assert_close(graph(surface), expected.flatten(1))


def test_an_offset_undoes_a_centred_letterbox(device):
    torch.manual_seed(0)
    logits = torch.randn(3, 40, 40).to(device)
    keys = {"canvas": 160, "crop": (90, 160), "offset": (35, 0), "size": (270, 480)}
    masks, _ = visops.ops.mask_postprocess(logits, **keys)
    expected = resize(resize(logits[None], 160)[..., 35:125, :], (270, 480))[0]
    assert ((masks != (expected > 0)) & (expected.abs() > 1e-5)).sum() == 0
