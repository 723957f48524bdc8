"""GRU and RNN against their equations in NumPy."""

import re
from typing import Any

import numpy as np
import pytest

import visops

Arrays = dict[str, Any]

CELLS = ["gru", "rnn", "rnn act=relu"]
BATCH, SEQ, INPUT, HIDDEN = 5, 9, 6, 19
RANDOM = np.random.default_rng(7)


def select(cell: str, keys: str) -> visops.Plan:
    return visops.select(
        f"{cell} batch={BATCH} seq={SEQ} input={INPUT} hidden={HIDDEN} {keys}", "cpu"
    )


def draw_operands(plan: visops.Plan) -> Arrays:
    limits = {"input": 2, "h0": 1}
    return {
        o.name: (limits.get(o.name, HIDDEN**-0.5) * RANDOM.uniform(-1, 1, o.shape)).astype(o.dtype)
        for o in plan.operands
        if o.role != "output" and o.name != "lengths"
    }


def step(cell: str, from_input: Any, from_state: Any, state: Any) -> Any:
    if cell != "gru":
        return (np.tanh if cell == "rnn" else lambda x: x.clip(0))(from_input + from_state)
    r, z, _ = np.split(1 / (1 + np.exp(-from_input - from_state)), 3)
    return (1 - z) * np.tanh(from_input[-HIDDEN:] + r * from_state[-HIDDEN:]) + z * state


def expect(cell: str, directions: int, operands: Arrays, lengths: list[int]) -> tuple[Any, Any]:
    t = {name: array.astype(np.float64) for name, array in operands.items()}
    x, flat, hn = t["input"], t["w_ih"], t["h0"]
    for first in range(0, len(hn), directions):
        halves = np.zeros((directions, BATCH, SEQ, HIDDEN))
        for direction, output in enumerate(halves):
            index = first + direction
            w_hh, b_ih, b_hh = (t[name][index] for name in ("w_hh", "b_ih", "b_hh"))
            block, flat = np.split(flat, [len(w_hh) * x.shape[2]])
            projected = x @ block.reshape(len(w_hh), -1).T + b_ih
            for b, state in enumerate(hn[index]):
                for at in range(min(lengths[b], SEQ))[:: -1 if direction else 1]:
                    next_state = step(cell, projected[b, at], w_hh @ state + b_hh, state)
                    state[:] = output[b, at] = next_state
        x = np.concatenate(halves, axis=2)
    return x, hn


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 2e-6), ("f16", 3e-3)])
@pytest.mark.parametrize(("layers", "directions"), [(1, 1), (3, 2)])
def test_layers_directions_and_lengths(
    cell: str, dtype: str, tolerance: float, layers: int, directions: int
) -> None:
    plan = select(cell, f"dtype={dtype} layers={layers} bidirectional={directions - 1}")
    operands, lengths = draw_operands(plan), [4, SEQ + 3, 0, -2, 1]
    results = plan(**operands, lengths=np.array(lengths, np.int32))
    for result, expected in zip(results, expect(cell, directions, operands, lengths), strict=True):
        np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("cell", CELLS)
def test_a_stream_of_single_steps_equals_the_whole(cell: str) -> None:
    plan = select(cell, "dtype=f32 layers=2")
    weights = draw_operands(plan)
    x, state = weights.pop("input"), weights.pop("h0")
    plan = plan.bind(**weights)
    output, hn = plan(input=x, h0=state)
    for at in range(SEQ):
        piece, _ = plan(input=x[:, at : at + 1].copy(), h0=state, hn=state)
        np.testing.assert_array_equal(piece[:, 0], output[:, at])
    np.testing.assert_array_equal(state, hn)


def test_operands_that_are_left_out_are_zeros() -> None:
    plan = select("gru", "dtype=f32 layers=2 bidirectional=1")
    operands = draw_operands(plan)
    zeros = {name: np.zeros_like(operands.pop(name)) for name in ("b_ih", "b_hh", "h0")}
    for without, with_zeros in zip(plan(**operands), plan(**operands, **zeros), strict=True):
        np.testing.assert_array_equal(without, with_zeros)


@pytest.mark.parametrize(
    ("name", "shape", "expected"),
    [
        ("w_ih", (341,), "[342]"),
        ("w_ih", (57, 6), "[342]"),
        ("w_hh", (57, 19), "[1, 57, 19]"),
        ("b_hh", (1, 19), "[1, 57]"),
    ],
)
def test_a_refusal_names_the_size_expected(name: str, shape: tuple[int], expected: str) -> None:
    plan = select("gru", "dtype=f32")
    with pytest.raises(visops.Error, match=f"{name} has .*expected.* {re.escape(expected)}"):
        plan(**draw_operands(plan) | {name: np.zeros(shape, np.float32)})
