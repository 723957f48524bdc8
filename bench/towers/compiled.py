"""A model's peers on a GPU, in a process of their own.

Such processes compile side by side, and while the tuner has the GPU. Whatever chooses a kernel by
its time, as cuDNN and Inductor do in a first call, waits for the GPU's turn.
"""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing.synchronize import RLock
from typing import Any

import torch
import torchvision
from torch._inductor import config
from torch.fx.experimental.optimization import fuse

from bench.precompile import start_worker
from bench.programs import Device
from bench.timing import Stopwatch, from_rest_us, make_stopwatch
from bench.towers import blocks, decoder, seeded
from bench.towers.cases import Tower

SPAWNING = multiprocessing.get_context("spawn")  # CUDA does not survive a fork

_process: dict[str, Any] = {}  # of a worker: its "gpu_turn", and its "stopwatches"


def _start(device: Device, gpu_turn: RLock, compilers: int) -> None:
    start_worker(device, gpu_turn)
    torch.backends.cudnn.benchmark = True
    config.compile_threads = compilers
    _process["gpu_turn"] = gpu_turn


def _inductor_in_turn(graph: Any, inputs: Any) -> Callable[..., Any]:
    compiled = torch._dynamo.lookup_backend("inductor")(graph, inputs)

    def run(*arguments: Any) -> Any:
        with _process["gpu_turn"]:
            return compiled(*arguments)

    return run


def _network(tower: Tower, device: str) -> tuple[blocks.Forms, list[torch.Tensor]]:
    """In f16 with the channels last, and with ResNet's batch norms folded."""
    if tower.kind == "resnet":
        model, channels = fuse(torchvision.models.resnet50().eval()), 3
    else:
        decoder.Attention.stores_scores = True
        model = seeded.make_tower(tower.kind, **tower.settings).decoder
        channels = model.conv_in.in_channels
    form = {"device": device, "dtype": torch.float16, "memory_format": torch.channels_last}
    model = model.to(**form)
    images = [torch.randn(tower.batch, channels, *tower.grid).to(**form) for _ in range(2)]
    return lambda compile_step: compile_step(model), images


def _blocks(tower: Tower) -> tuple[blocks.Forms, list[torch.Tensor]]:
    settings = seeded.make_config(tower.kind, **tower.settings)
    streams = [blocks.draw(tower.batch, tower.tokens, settings.hidden_size) for _ in range(2)]
    return blocks.forms(settings, tower.tokens), streams


def _prepare(tower: Tower, device: Device, with_compiled: bool) -> None:
    form, inputs = _network(tower, device.name) if tower.is_network else _blocks(tower)
    peers = {"eager": form(lambda step: step)}
    if with_compiled:
        peers["compiled"] = form(partial(torch.compile, dynamic=False, backend=_inductor_in_turn))
        peers["compiled"](inputs[0])
    with _process["gpu_turn"]:
        _process["stopwatches"] = {
            name: make_stopwatch(device, [partial(run, x) for x in inputs], 1e4)
            for name, run in peers.items()
        }


def _times_us() -> dict[str, float]:
    stopwatches: dict[str, Stopwatch] = _process["stopwatches"]
    return {name: from_rest_us(stopwatch) for name, stopwatch in stopwatches.items()}


class PeerProcess:
    def __init__(
        self, tower: Tower, device: Device, gpu_turn: RLock, compilers: int, with_compiled: bool
    ) -> None:
        setup: Any = (device, gpu_turn, compilers)
        self._pool = ProcessPoolExecutor(1, SPAWNING, _start, setup)
        self.ready = self._pool.submit(_prepare, tower, device, with_compiled)

    def times_us(self) -> dict[str, float]:
        self.ready.result()
        return self._pool.submit(_times_us).result()

    def close(self) -> None:
        self._pool.shutdown()
