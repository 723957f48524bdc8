"""Timing calls that rotate through sets of operands: in a CUDA graph, by events or by the clock."""

import ctypes
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import torch

from bench.peers import Outputs
from bench.programs import Device

Call = Callable[[], torch.Tensor | Outputs]

CACHE_FLUSHES = 4
MAX_SETS = 256
MAX_CALLS = 512
LAP_US = 2000  # of the tuned plan; long enough that starting a graph does not count
SHORT_LAP_S = 0.25
REST_S = 0.4


def prepare_device(device: Device) -> None:
    torch.set_grad_enabled(False)
    if device.name == "cpu":
        torch.set_num_threads(device.units)
        # glibc would hand each large result back to the system, to be faulted in again.
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, -1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)
    else:
        torch.cuda.set_device(device.name)
        torch.backends.cudnn.benchmark = True


def count_sets(device: Device, set_bytes: int) -> int:
    return min(max(math.ceil(CACHE_FLUSHES * device.cache_bytes / max(set_bytes, 1)), 2), MAX_SETS)


def as_outputs(result: torch.Tensor | Outputs) -> Outputs:
    return result if isinstance(result, tuple) else (result,)


class Stopwatch:
    """Times laps of calls on the host. It takes one call for each set, and warms them up."""

    def __init__(self, calls: Sequence[Call], rough_us: float) -> None:
        self._calls = calls
        self._lap_length = min(math.ceil(LAP_US / max(rough_us, 1)), MAX_CALLS)
        self._results: list[Outputs] = [()] * len(calls)
        self._next_set = 0
        self._last_lap_s = 0.0
        self._rotate(len(calls))

    def _rotate(self, count: int) -> None:
        for _ in range(count):
            index = self._next_set
            # A result lives until its set comes round again, so a peer's outputs rotate as well.
            self._results[index] = ()
            self._results[index] = as_outputs(self._calls[index]())
            self._next_set = (index + 1) % len(self._calls)

    def lap_us(self) -> float:
        """The mean time of a call."""
        # Threads fall asleep during another contender's lap. A short lap must not pay for that.
        if self._last_lap_s < SHORT_LAP_S:
            self._rotate(self._lap_length)
        start = time.perf_counter()
        self._rotate(self._lap_length)
        self._last_lap_s = time.perf_counter() - start
        return 1e6 * self._last_lap_s / self._lap_length

    def fresh_outputs(self) -> Outputs:
        """What a lap itself writes over spoiled outputs, so that an idle one cannot pass."""
        index = self._next_set
        for output in self._results[index]:
            output.fill_(math.nan if output.is_floating_point() else 85)
        self.lap_us()
        return self._results[index]


def _elapsed_us(work: Callable[[], None]) -> float:
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    # The first round keeps the GPU busy while the host queues the timed one.
    work()
    start.record()
    work()
    stop.record()
    stop.synchronize()
    return 1e3 * float(start.elapsed_time(stop))


class EventStopwatch(Stopwatch):
    """Times calls that wait for the GPU, which no graph can hold."""

    def lap_us(self) -> float:
        return _elapsed_us(lambda: self._rotate(self._lap_length)) / self._lap_length


class GraphStopwatch(Stopwatch):
    """Times replays of a CUDA graph that holds whole rotations."""

    def __init__(self, calls: Sequence[Call], rough_us: float) -> None:
        # Warming up on the capturing stream lets cuBLAS make that stream's workspace beforehand.
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            super().__init__(calls, rough_us)
        torch.cuda.synchronize()
        self._results = [()] * len(calls)
        self._lap_length = math.ceil(self._lap_length / len(calls)) * len(calls)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream):
            self._rotate(self._lap_length)

    def lap_us(self) -> float:
        return _elapsed_us(self._graph.replay) / self._lap_length


def make_stopwatch(
    device: Device, calls: Sequence[Call], rough_us: float, synchronises: bool = False
) -> Stopwatch:
    on_cuda = EventStopwatch if synchronises else GraphStopwatch
    return (Stopwatch if device.name == "cpu" else on_cuda)(calls, rough_us)


def from_rest_us(stopwatch: Stopwatch) -> float:
    """As visops-model times itself: the median of some 15 passes in a row, after a pause."""
    time.sleep(REST_S)
    return statistics.median(stopwatch.lap_us() for _ in range(4))


def race(stopwatches: Mapping[str, Stopwatch], rounds: int) -> dict[str, float]:
    """Each one's median time. They take turns, and each round starts with another."""
    names = list(stopwatches)
    laps: dict[str, list[float]] = {name: [] for name in names}
    for first in range(rounds):
        for turn in range(len(names)):
            name = names[(first + turn) % len(names)]
            laps[name].append(stopwatches[name].lap_us())
    return {name: statistics.median(times) for name, times in laps.items()}
