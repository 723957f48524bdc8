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
from bench.comparison import compile_form, draw_inputs, load_peer
from bench.programs import Case, Device
from bench.timing import prepare_device


def _start_worker(device: Device, gpu_turn: RLock) -> None:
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


def _compile(device: Device, case: Case) -> None:
    # The timed process meets the same failure, and reports it with the case.
    with contextlib.suppress(Exception):
        peer = load_peer(case)
        plan = visops.Context(device.name, db=[], threads=1).select(case.problem)
        inputs = peer.convert(draw_inputs(plan, peer, device))
        for form in peer.forms().values():
            compile_form(form)(**inputs)
    torch.compiler.reset()
    gc.collect()


def _is_compiled(case: Case) -> bool:
    with contextlib.suppress(RuntimeError):
        return not case.failure and load_peer(case).is_compiled
    return False


def precompile(cases: Sequence[Case], device: Device, jobs: int) -> None:
    compiled = [case for case in cases if _is_compiled(case)]
    workers = min(jobs, len(compiled))
    if workers < 2:
        return
    print(f"compiling the peers of {len(compiled)} lines in {workers} processes", file=sys.stderr)
    spawning = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    try:
        with ProcessPoolExecutor(
            workers, spawning, _start_worker, (device, spawning.RLock())
        ) as pool:
            list(pool.map(functools.partial(_compile, device), compiled))
    except BrokenExecutor:
        print("a process died, so the other peers compile one by one", file=sys.stderr)
