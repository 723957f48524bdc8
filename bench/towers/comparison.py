"""Tuning a tower, checking its results, and timing it in turns with its peers."""

import functools
import multiprocessing
import re
import statistics
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

from bench.precompile import start_worker
from bench.programs import Device, Programs
from bench.results import Row
from bench.timing import Stopwatch, make_stopwatch, prepare_device
from bench.towers import blocks, seeded
from bench.towers.cases import TOWERS, make_folder

REST_S = 0.4
TURNS = 3  # of each side; visops-model is a process of its own, and gives a median itself


def _from_rest_us(peer: Stopwatch) -> float:
    """As visops-model times itself: the median of some 15 passes in a row, after a pause."""
    time.sleep(REST_S)
    return statistics.median(peer.lap_us() for _ in range(4))


def _prepare_on_gpu(name: str, scratch: Path, device: Device) -> None:
    """Leaves the folder, transformers' results, and the compiled peer in Inductor's cache."""
    tower, folder = TOWERS[name], scratch / name
    model, arguments = make_folder(tower, folder, device.name)
    save_file(seeded.results_of(model, arguments), folder / "exact.safetensors")
    save_file(seeded.results_of(model, arguments, torch.bfloat16), folder / "torch.safetensors")
    stream = blocks.draw(tower.batch, tower.tokens, model.config.hidden_size)
    blocks.forms(model.config, tower.tokens)["compiled"](stream)


class Contest:
    def __init__(self, programs: Programs, device: Device, database: Path, scratch: Path) -> None:
        self._programs, self._device = programs, device
        self._database, self._scratch = database, scratch
        self._is_on_gpu = device.kind == "cuda"

    def _run(self, folder: Path, *options: str) -> str:
        files = [f"--input={folder}/in.safetensors", f"--output={folder}/out.safetensors"]
        dtype = "bf16" if self._is_on_gpu else "f32"
        return self._programs.run_model(folder, *files, f"--dtype={dtype}", *options)

    def _error(self, folder: Path, name: str) -> float:
        """The largest among its results."""
        results, exact = (load_file(folder / f"{file}.safetensors") for file in (name, "exact"))
        return max(seeded.relative_error(results[key], exact[key]) for key in exact)

    def _race(self, folder: Path, peers: Mapping[str, Stopwatch], stage: str) -> Row:
        workload = folder / "workload.txt"
        workload.write_text(self._run(folder, "--workload"), "utf-8")
        self._programs.tune([workload], None, self._database)
        laps: dict[str, list[float]] = {}
        row: Row = {"errors": {}}
        for _ in range(TURNS):
            times = {name: _from_rest_us(peer) for name, peer in peers.items()}
            for ours, options in {"default": [], "tuned": [f"--db={self._database}"]}.items():
                row["profile"] = self._run(folder, "--time", *options)
                stages = dict(re.findall(r"^(\w+) +\d+ +([\d.]+)$", row["profile"], re.M))
                times |= {ours: float(stages[stage]), f"{ours}:whole": float(stages["whole"])}
                row["errors"][ours] = self._error(folder, "out")
            for name, time_us in times.items():
                laps.setdefault(name, []).append(time_us)
        medians = {name: statistics.median(times) for name, times in laps.items()}
        fastest = min(peers, key=medians.__getitem__)
        memory = re.findall(r"(weights|arena|live)[a-z ]* (\d+)", row["profile"].splitlines()[-1])
        start = time.perf_counter()
        self._run(folder, f"--db={self._database}")
        return row | {
            "process_s": time.perf_counter() - start,
            "times_us": medians,
            "fastest_peer": fastest,
            "ratio": medians[fastest] / medians["tuned"],
            "bytes": {kind: int(count) for kind, count in memory},
        }

    def _on_gpu(self, name: str) -> Row:
        tower, folder = TOWERS[name], self._scratch / name
        config = seeded.CLASSES[tower.kind][0].from_pretrained(folder)
        streams = [blocks.draw(tower.batch, tower.tokens, config.hidden_size) for _ in range(2)]
        peers = {
            form: make_stopwatch(self._device, [functools.partial(run, x) for x in streams], 1e4)
            for form, run in blocks.forms(config, tower.tokens).items()
        }
        theirs = self._error(folder, "torch")
        row = self._race(folder, peers, "blocks")
        row["errors"]["torch"] = theirs
        return row | {"error_limit": 1.1 * theirs, "peer": f"torch {torch.__version__}"}

    def _on_cpu(self, name: str) -> Row:
        from bench.towers import runtimes  # which a machine with a GPU need not have

        folder = self._scratch / name
        model, arguments = make_folder(TOWERS[name], folder, "cpu")
        exact = seeded.results_of(model, arguments)
        save_file(
            {key: tensor.clone() for key, tensor in exact.items()}, folder / "exact.safetensors"
        )
        forms = runtimes.forms(model, arguments["pixel_values"], self._device.units, folder)
        peers = {form: make_stopwatch(self._device, [run], 1e4) for form, run in forms.items()}
        row = self._race(folder, peers, "whole")
        for form, run in forms.items():
            row["errors"][form] = seeded.relative_error(run(), exact["last_hidden_state"])
        return row | {"error_limit": 1e-4, "peer": runtimes.VERSIONS}

    def _prepare(self, names: list[str], jobs: int) -> None:
        spawning = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        setup: Any = (self._device, spawning.RLock())
        prepare = functools.partial(_prepare_on_gpu, scratch=self._scratch, device=self._device)
        with ProcessPoolExecutor(min(jobs, len(names)), spawning, start_worker, setup) as pool:
            list(pool.map(prepare, names))

    def rows(self, only: str | None, jobs: int) -> Iterator[Row]:
        transformers.logging.disable_progress_bar()
        prepare_device(self._device)
        names = list(TOWERS) if self._is_on_gpu else ["model_dino_one"]
        names = [name for name in names if re.search(only or "", name)]
        if names and self._is_on_gpu:
            self._prepare(names, jobs)
        for name in names:
            row = (self._on_gpu if self._is_on_gpu else self._on_cpu)(name)
            row["failures"] = [
                f"{side} has an error of {error:.3g}, above {row['error_limit']:.3g}"
                for side, error in row["errors"].items()
                if not error <= row["error_limit"]
            ]
            yield {"name": name} | row
