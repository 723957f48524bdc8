"""Tuning a model, checking its results, and timing it in turns with its peers."""

import contextlib
import functools
import re
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from bench.programs import Device, Programs
from bench.results import Row
from bench.timing import from_rest_us, make_stopwatch, prepare_device
from bench.towers import seeded
from bench.towers.cases import Tower, make_folder
from bench.towers.compiled import SPAWNING, PeerProcess

TURNS = 3  # of each side; visops-model is a process of its own, and gives a median itself

PeerTimes = Callable[[], dict[str, float]]


def _make_references(tower: Tower, folder: Path, device: str) -> None:
    """Leaves the folder, with PyTorch's results in f32 and in the model's 16 bits."""
    model, arguments = make_folder(tower, folder, device)
    for name, dtype in {"exact": torch.float32, "torch": seeded.DTYPES[tower.dtype]}.items():
        save_file(seeded.results_of(model, arguments, dtype), folder / f"{name}.safetensors")


def _error(folder: Path, name: str) -> float:
    """The largest among its results."""
    results, exact = (load_file(folder / f"{file}.safetensors") for file in (name, "exact"))
    return max(seeded.relative_error(results[key], exact[key]) for key in exact)


def _judged(name: str, row: Row) -> Row:
    failures = [
        f"{side} has an error of {error:.3g}, above {row['error_limit']:.3g}"
        for side, error in row["errors"].items()
        if not error <= row["error_limit"]
    ]
    return {"name": name} | row | {"failures": failures}


@dataclass(frozen=True)
class Contest:
    programs: Programs
    device: Device
    database: Path
    scratch: Path
    rounds: int
    jobs: int
    with_peers: bool
    with_compiled: bool

    def _run(self, folder: Path, dtype: str, *options: str) -> str:
        files = [f"--input={folder}/in.safetensors", f"--output={folder}/out.safetensors"]
        return self.programs.run_model(folder, *files, f"--dtype={dtype}", *options)

    def _tune(self, folder: Path, dtype: str) -> None:
        workload = folder / "workload.txt"
        workload.write_text(self._run(folder, dtype, "--workload"), "utf-8")
        self.programs.tune([workload], None, self.database)

    def _race(self, folder: Path, dtype: str, stage: str, peer_times: PeerTimes) -> Row:
        laps: dict[str, list[float]] = {}
        row: Row = {"errors": {}}
        for _ in range(min(TURNS, self.rounds)):
            peers = peer_times()
            times = dict(peers)
            for ours, options in {"default": [], "tuned": [f"--db={self.database}"]}.items():
                row["profile"] = self._run(folder, dtype, "--time", *options)
                stages = dict(re.findall(r"^(\w+) +\d+ +([\d.]+)$", row["profile"], re.M))
                times |= {ours: float(stages[stage]), f"{ours}:whole": float(stages["whole"])}
                row["errors"][ours] = _error(folder, "out")
            for name, time_us in times.items():
                laps.setdefault(name, []).append(time_us)
        medians = {name: statistics.median(times) for name, times in laps.items()}
        if fastest := min(peers, key=medians.__getitem__, default=None):
            row |= {"fastest_peer": fastest, "ratio": medians[fastest] / medians["tuned"]}
        memory = re.findall(r"(weights|arena|live)[a-z ]* (\d+)", row["profile"].splitlines()[-1])
        start = time.perf_counter()
        self._run(folder, dtype, f"--db={self.database}")
        return row | {
            "process_s": time.perf_counter() - start,
            "times_us": medians,
            "bytes": {kind: int(count) for kind, count in memory},
        }

    def _prepare_on_gpu(self, towers: dict[str, Tower]) -> None:
        folders = [self.scratch / name for name in towers]
        make = functools.partial(_make_references, device=self.device.name)
        with futures.ProcessPoolExecutor(len(towers), SPAWNING) as pool:
            list(pool.map(make, towers.values(), folders))
        for tower, folder in zip(towers.values(), folders, strict=True):
            self._tune(folder, tower.dtype)

    def _on_gpu(self, towers: dict[str, Tower]) -> Iterator[Row]:
        gpu_turn, peers = SPAWNING.RLock(), {}
        setup = self.device, gpu_turn, self.jobs // len(towers), self.with_compiled
        with contextlib.ExitStack() as processes:
            with gpu_turn:
                for name in towers if self.with_peers else ():
                    peers[name] = PeerProcess(towers[name], *setup)
                    processes.callback(peers[name].close)
                self._prepare_on_gpu(towers)
            futures.wait([peer.ready for peer in peers.values()])
            for name, tower in towers.items():
                folder, stage = self.scratch / name, "layers" if tower.is_network else "blocks"
                row = self._race(
                    folder, tower.dtype, stage, peers[name].times_us if peers else dict
                )
                theirs = row["errors"]["torch"] = _error(folder, "torch")
                peer = f"torch {torch.__version__}" + ("" if self.with_compiled else ", eager only")
                yield _judged(name, row | {"error_limit": 1.1 * theirs, "peer": peer})

    def _on_cpu(self, name: str, tower: Tower) -> Row:
        from bench.towers import runtimes  # which a machine with a GPU need not have

        folder = self.scratch / name
        model, arguments = make_folder(tower, folder, "cpu")
        exact = seeded.results_of(model, arguments)
        save_file(exact, folder / "exact.safetensors")
        self._tune(folder, "f32")
        [images], threads = arguments.values(), self.device.units
        forms = runtimes.forms(model, images, threads, folder) if self.with_peers else {}
        peers = {form: make_stopwatch(self.device, [run], 1e4) for form, run in forms.items()}
        row = self._race(
            folder, "f32", "whole", lambda: {form: from_rest_us(p) for form, p in peers.items()}
        )
        for form, run in forms.items():
            row["errors"][form] = seeded.relative_error(run(), next(iter(exact.values())))
        return _judged(name, row | {"error_limit": 1e-4, "peer": runtimes.VERSIONS})

    def rows(self, towers: dict[str, Tower]) -> Iterator[Row]:
        if self.device.kind == "cpu":
            prepare_device(self.device)
            yield from map(self._on_cpu, towers, towers.values())
            return
        items = list(towers.items())
        for first in range(0, len(items), self.jobs):
            yield from self._on_gpu(dict(items[first : first + self.jobs]))
