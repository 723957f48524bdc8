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
