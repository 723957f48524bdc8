"""Errors against PyTorch, and how large ours may be."""

import math

import torch

from bench.peers import Inputs, Outputs, Peer
from bench.timing import as_outputs

HALF_FACTOR = 1.1  # of PyTorch's error, for a 16-bit result
SINGLE_FACTOR = 10  # the same order, for f32
SINGLE_LIMIT = 0.01  # above TF32's errors; a faulty peer must not let a wrong result pass
ROUNDED_ONCE_FACTOR = 4
DOUBLE_LIMIT = 1e-11  # the reference is no more precise than an f64 result


class ExactReference:
    """For operators that promise every bit."""

    measure = "a share of wrong elements"

    def __init__(self, peer: Peer, inputs: Inputs) -> None:
        self._expected = peer.as_operands(as_outputs(peer.exact(**peer.convert(inputs))))

    def error(self, outputs: Outputs) -> float:
        """The largest share of differing elements; infinite for another shape or dtype."""
        worst = 0.0
        for output, expected in zip(outputs, self._expected, strict=True):
            if (output.shape, output.dtype) != (expected.shape, expected.dtype):
                return math.inf
            worst = max(worst, int(torch.count_nonzero(output != expected)) / (output.numel() or 1))
        return worst

    def limit(self, dtype: str, peer_error: float) -> float:
        return 0


class RoundedReference:
    """For the other operators: the peer in f64."""

    measure = "an L2 error"

    def __init__(self, peer: Peer, inputs: Inputs) -> None:
        self._peer, self._inputs = peer, inputs
        self._expected = as_outputs(peer.in_dtype(torch.float64, inputs))

    def error(self, outputs: Outputs) -> float:
        """The largest relative L2 error among the outputs; infinite if one holds a NaN."""
        worst = 0.0
        for output, expected in zip(outputs, self._expected, strict=True):
            if output.shape != expected.shape:
                return math.inf
            distance = float(torch.linalg.vector_norm(output.double() - expected.double()))
            error = distance / (float(torch.linalg.vector_norm(expected.double())) or 1)
            worst = max(worst, math.inf if math.isnan(error) else error)
        return worst

    def limit(self, dtype: str, peer_error: float) -> float:
        if dtype == "f64":
            return DOUBLE_LIMIT
        if dtype not in ("f16", "bf16"):
            return min(SINGLE_FACTOR * peer_error, SINGLE_LIMIT)
        # A peer that takes every step in 16 bits can be so far off that a wrong result would pass.
        half = torch.float16 if dtype == "f16" else torch.bfloat16
        precise = as_outputs(self._peer.in_dtype(torch.float32, self._inputs))
        rounded = tuple(t.to(half) if t.is_floating_point() else t for t in precise)
        return min(HALF_FACTOR * peer_error, ROUNDED_ONCE_FACTOR * self.error(rounded))


Reference = ExactReference | RoundedReference
