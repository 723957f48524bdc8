"""Compiles the peers side by side, so that the timed process finds them in Inductor's cache."""

import contextlib
import functools
import gc
import multiprocessing
import sys
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from multiprocessing.synchronize import RLock
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.runtime.benchmarking import benchmarker

import visops
from bench.chains import Chain
from bench.comparison import compile_form, draw_inputs, load_peer
from bench.programs import Case, Device
from bench.timing import prepare_device


def start_worker(device: Device, gpu_turn: RLock) -> None:
    prepare_device(device)
    torch.backends.cudnn.benchmark = False  # its choices end with the process
    config.compile_threads = 1  # the pool already takes every core
    # Inductor tunes as it compiles, and the cache keeps what it chose. Kernels that were timed
    # against another worker's would make a slower peer.
    benchmark_gpu = benchmarker.benchmark_gpu

    @functools.wraps(benchmark_gpu)
    def in_turn(*arguments: Any, **options: Any) -> Any:
        with gpu_turn:
            return benchmark_gpu(*arguments, **options)

    benchmarker.benchmark_gpu = in_turn


def _compile(device: Device, case: Case, suffix: str) -> None:
    # The timed process meets the same failure, and reports it with the case.
    with contextlib.suppress(Exception):
        peer = load_peer(case, device)
        chain = Chain(case, visops.Context(device.name, db=[], threads=1).select)
        inputs = peer.convert(draw_inputs(chain, peer, device))
        compile_form(peer.compiled_forms()[suffix], suffix)(**inputs)
    torch.compiler.reset()
    gc.collect()


def _compiled_suffixes(case: Case, device: Device) -> list[str]:
    with contextlib.suppress(RuntimeError):
        return [] if case.failure else list(load_peer(case, device).compiled_forms())
    return []


def precompile(cases: Sequence[Case], device: Device, jobs: int) -> None:
    forms = [(case, suffix) for case in cases for suffix in _compiled_suffixes(case, device)]
    workers = min(jobs, len(forms))
    if workers < 2:
        return
    print(f"compiling {len(forms)} forms of the peers in {workers} processes", file=sys.stderr)
    spawning = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    gpu_turn = spawning.RLock()
    try:
        with ProcessPoolExecutor(workers, spawning, start_worker, (device, gpu_turn)) as pool:
            compiled = pool.map(functools.partial(_compile, device), *zip(*forms, strict=True))
            # The compiler takes seconds to start, which this process spends while they do.
            with gpu_turn, contextlib.suppress(Exception):
                compile_form(torch.neg)(torch.zeros(1, device=device.name))
            list(compiled)
    except BrokenExecutor:
        print("a process died, so the other peers compile one by one", file=sys.stderr)
