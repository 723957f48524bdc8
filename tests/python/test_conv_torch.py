"""visops.ops.conv2d beside PyTorch's modules, in each layout of the images and of the weight."""

import pytest

import visops
from visops import ops

torch = pytest.importorskip("torch")
functional = torch.nn.functional

FORMATS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}
LAYERS = {
    "plain": {"kernel_size": 3, "padding": 1},
    "point": {"kernel_size": 1, "bias": False},
    "uneven": {"kernel_size": (3, 2), "stride": (2, 1), "padding": (0, 1), "dilation": (1, 2)},
    "grouped": {"kernel_size": 3, "groups": 2},
    "depthwise": {"kernel_size": 5, "padding": 2, "groups": 8},
}


def whole(*shape, device, layout="nchw"):
    """Small whole numbers, whose sums every kernel gets exactly."""
    tensor = torch.randint(-3, 4, shape, device=device).float()
    return tensor.contiguous(memory_format=FORMATS[layout]) if len(shape) == 4 else tensor


def exactly(x, weight, bias=None, **keys):
    given = (t if t is None else t.double().cpu() for t in (x, weight, bias))
    return functional.conv2d(*given, **keys).to(x)


@pytest.mark.parametrize("weights", FORMATS)
@pytest.mark.parametrize("layout", FORMATS)
@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_a_modules_own_attributes_serve(name, layout, weights, device):
    layer = torch.nn.Conv2d(8, 8, **LAYERS[name]).to(device, memory_format=FORMATS[weights])
    for parameter in layer.parameters():
        parameter.copy_(whole(*parameter.shape, device=device))
    keys = {key: getattr(layer, key) for key in ("stride", "padding", "dilation", "groups")}
    x = whole(2, 8, 7, 9, device=device, layout=layout)
    expected = exactly(x, layer.weight, layer.bias, **keys)
    plan = ops.conv2d.plan(x, layer.weight, layer.bias, **keys)
    packed = plan.bind(weight=layer.weight, bias=layer.bias)
    for found in (ops.conv2d(x, layer.weight, layer.bias, **keys), packed(x)):
        assert found.is_contiguous(memory_format=FORMATS[layout])
        assert torch.equal(found, expected)


def test_a_weight_with_its_channels_last_is_read_anew_in_each_call(device):
    x, weight = (whole(*s, device=device, layout="nhwc") for s in [(1, 4, 3, 5), (6, 4, 3, 3)])
    for function in (ops.conv2d, torch.compile(ops.conv2d, fullgraph=True, backend="aot_eager")):
        for _ in range(2):
            assert torch.equal(function(x, weight.neg_()), exactly(x, weight))
    found = ops.conv2d(x.cpu().numpy(), weight.cpu().numpy())
    assert torch.equal(torch.from_numpy(found), exactly(x, weight).cpu())


def test_a_residual_in_place_after_an_enlargement(device):
    x, weight = (whole(*s, device=device, layout="nhwc") for s in [(1, 4, 3, 5), (6, 4, 3, 3)])
    skip = whole(1, 6, 6, 10, device=device, layout="nhwc")
    sums = exactly(functional.interpolate(x, scale_factor=2.0), weight, padding=1)
    expected = (sums + skip).relu()
    ops.conv2d(x, weight, addend=skip, output=skip, padding=1, upsample=True, act="relu")
    assert torch.equal(skip, expected)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"groups": 3}, "groups=3: does not divide c=8"),
        ({"groups": 2}, "weight"),
        ({"stride": 0}, "stride"),
        ({"dilation": 4}, "spans 9x9 pixels, and the padded image has 7x9"),
    ],
)
def test_a_mistake_is_named(keys, words):
    with pytest.raises(visops.Error, match=words):
        ops.conv2d(torch.zeros(1, 8, 7, 9), torch.zeros(6, 8, 3, 3), **keys)
