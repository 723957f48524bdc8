"""GRU and RNN against PyTorch's modules in f64, on CUDA if both libraries have it."""

import functools
import re
from pathlib import Path
from typing import Any

import pytest

import visops

torch = pytest.importorskip("torch")

MODULES = {
    "gru": torch.nn.GRU,
    "rnn": torch.nn.RNN,
    "rnn act=relu": functools.partial(torch.nn.RNN, nonlinearity="relu"),
}
# Of the largest result.
TOLERANCES = {"float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
MANUAL = Path(__file__).absolute().parents[2] / "docs/operators/recurrent.md"
FEATURES = 24

each_cell = pytest.mark.parametrize("cell", MODULES)
each_dtype = pytest.mark.parametrize("dtype", TOLERANCES)


def run_module(module: Any, x: Any, h0: Any, lengths: Any) -> tuple[Any, Any]:
    if lengths is None:
        return module(x, h0)
    sequences = torch.nn.utils.rnn
    output, hn = module(sequences.pack_padded_sequence(x, lengths, True, False), h0)
    return sequences.pad_packed_sequence(output, True, total_length=x.shape[1])[0], hn


def compare(
    cell: str,
    dtype: str,
    device: str,
    *,
    batch: int,
    seq: int,
    hidden: int,
    layers: int = 1,
    directions: int = 1,
    bias: bool = True,
    lengths: Any = None,
) -> None:
    torch.manual_seed(0)
    kind = getattr(torch, dtype)
    module = MODULES[cell](
        FEATURES, hidden, layers, bias=bias, batch_first=True, bidirectional=directions > 1
    )
    module.requires_grad_(False).to(kind)
    w_ih, *others = zip(*module.all_weights, strict=True)
    operands = {
        "input": torch.randn(batch, seq, FEATURES).to(kind),
        "w_ih": torch.cat([block.flatten() for block in w_ih]),
        **dict(zip(("w_hh", "b_ih", "b_hh"), map(torch.stack, others), strict=False)),
        "h0": torch.randn(layers * directions, batch, hidden).tanh().to(kind),
    } | ({} if lengths is None else {"lengths": lengths.int()})
    plan = visops.select(
        f"{cell} dtype={dtype} batch={batch} seq={seq} input={FEATURES} hidden={hidden} "
        f"layers={layers} bidirectional={directions - 1}",
        device,
    )
    results = plan(**{name: tensor.to(device) for name, tensor in operands.items()})
    wanted = run_module(
        module.double(), operands["input"].double(), operands["h0"].double(), lengths
    )
    for result, expected in zip(results, wanted, strict=True):
        tolerance = TOLERANCES[dtype] * float(expected.abs().max())
        torch.testing.assert_close(result.cpu().double(), expected, rtol=0, atol=tolerance)


@each_cell
@each_dtype
@pytest.mark.parametrize(("hidden", "layers", "directions"), [(64, 3, 2), (300, 2, 1), (640, 1, 2)])
def test_layers_and_directions(
    cell: str, dtype: str, device: str, hidden: int, layers: int, directions: int
) -> None:
    compare(
        cell, dtype, device, batch=5, seq=12, hidden=hidden, layers=layers, directions=directions
    )


@each_cell
def test_without_biases(cell: str, device: str) -> None:
    compare(cell, "float32", device, batch=3, seq=9, hidden=33, layers=2, bias=False)


@each_cell
@each_dtype
def test_lengths_are_those_of_packed_sequences(cell: str, dtype: str, device: str) -> None:
    lengths = torch.tensor([7, 15, 1, 14, 2, 15, 9, 3, 3])
    compare(
        cell, dtype, device, batch=9, seq=15, hidden=150, layers=2, directions=2, lengths=lengths
    )


@each_cell
@each_dtype
def test_two_thousand_steps(cell: str, dtype: str, device: str) -> None:
    compare(cell, dtype, device, batch=2, seq=2000, hidden=160, directions=2)


def test_the_manual_lays_out_the_weights() -> None:
    section = MANUAL.read_text(encoding="utf-8").split("## PyTorch's weights")[1]
    snippet = re.findall(r"```python\n(.*?)```", section, re.DOTALL)[0]
    assert "assert_close" in snippet
    exec(snippet, {})
