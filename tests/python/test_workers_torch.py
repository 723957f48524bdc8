"""Plans among PyTorch's threads, and in the worker processes of a DataLoader."""

import subprocess
from pathlib import Path

import pytest
from conftest import run_python

pytest.importorskip("torch")


def run_with_gnu_openmp(code, **environment):
    """PyTorch's wheels use GNU's OpenMP, which hangs after a fork. Conda's LLVM one would not.

    In conda's PyTorch, the preloaded one serves only MKL's operators, such as exp, and
    torch.set_num_threads does not reach it.
    """
    library = subprocess.check_output(["gcc", "-print-file-name=libgomp.so.1"], text=True)
    return run_python(code, LD_PRELOAD=library.strip(), OMP_NUM_THREADS="2", **environment)


# A module, since a worker that is not forked must import the dataset's class.
LOADING = """
import torch, visops

def bound():
    plan = visops.Context("cpu", threads=2).select("linear dtype=f32 rows=512 in=256 out=256")
    return plan.bind(weight=torch.full((256, 256), 1 / 128))

class Samples(torch.utils.data.Dataset):
    def __init__(self, plan):
        self.plan = plan

    def __len__(self):
        return 4

    def __getitem__(self, index):
        plan = self.plan if self.plan and index < 2 else bound()
        return plan(input=torch.full((512, 256), index + 1.0)).unique()

def main(start, has_plan):
    torch.set_num_threads(2)
    torch.ones(1 << 22).exp()  # PyTorch's OpenMP threads now exist, and a fork loses them
    samples = Samples(bound() if has_plan else None)
    if has_plan:
        samples[0]
    loader = torch.utils.data.DataLoader(
        samples, num_workers=1, multiprocessing_context=start, timeout=120
    )
    print([each.item() for each in loader])
"""


@pytest.mark.parametrize(("start", "has_plan"), [("fork", False), ("fork", True), ("spawn", True)])
def test_a_worker_runs_its_parents_plans_and_its_own(start, has_plan):
    Path("loading.py").write_text(LOADING)
    done = run_with_gnu_openmp(f"import loading; loading.main('{start}', {has_plan})")
    assert done.stdout == "[2.0, 4.0, 6.0, 8.0]\n", done.stderr


# It prints which threads besides the caller's have taken 50 ms of 100 large calls, and how many
# threads those calls have started.
HELPERS = """
import ctypes, hashlib, os, threading, time, numpy, torch
from pathlib import Path

def ticks():
    stats = {task.name: (task / "stat").read_text() for task in Path("/proc/self/task").iterdir()}
    return {task: sum(map(int, s.split(")")[-1].split()[11:13])) for task, s in stats.items()}

def print_helpers(alternates=False):
    import visops
    plan = visops.Context("cpu", threads=2).select("gelu dtype=f32 count=16000000")
    x = numpy.ones(16000000, "f4")
    for _ in range(30 if alternates else 0):
        torch.ones(1 << 20).exp()
        plan(input=x, output=x)
    time.sleep(0.5)  # until all other threads have stopped spinning
    x[:], before = 1, ticks()
    for _ in range(100):
        assert abs(plan(input=x)[::997] - 0.8413447).max() < 1e-6
    after = ticks()
    busy = {task for task, now in after.items() if now - before.get(task, 0) >= 5}
    names = [Path(f"/proc/self/task/{task}/comm").read_text() for task in busy - {own_task()}]
    kinds = ["pool" if name == "visops\\n" else "torch" for name in names]
    print(*kinds, len(after.keys() - before.keys()), flush=True)

def own_task():
    return str(threading.get_native_id())

def in_child():
    if os.fork() == 0:
        # It passes for a spinning team.
        threading.Thread(target=hashlib.pbkdf2_hmac, args=("sha1", b"", b"", 1 << 30)).start()
        import visops
        plan = visops.Context("cpu", threads=2).select("gelu dtype=f32 count=1000000")
        plan(input=numpy.ones(1000000, "f4"))
        print(len(ticks()), "in the child", flush=True)
        os._exit(0)
    os.wait()

def use_one_thread():
    torch.set_num_threads(1)
    ctypes.CDLL(None).omp_set_num_threads(1)

def in_thread():
    thread = threading.Thread(target=print_helpers)
    thread.start()
    thread.join()

torch.set_num_threads(2)
"""


@pytest.mark.parametrize(
    ("steps", "printed"),
    [
        ("print_helpers(True); in_thread(); in_child()", "torch 0, pool 0, 3 in the child"),
        ("torch.ones(1 << 20).exp(); in_child()", "3 in the child"),  # the first to load visops
        ("print_helpers()", "pool 0"),  # PyTorch has not started its threads
        ("print_helpers(True); use_one_thread(); print_helpers()", "torch 0, pool 0"),
    ],
)
@pytest.mark.parametrize("run", [run_python, run_with_gnu_openmp])
def test_calls_run_on_pytorchs_threads_where_that_is_safe(run, steps, printed):
    done = run(HELPERS + steps)
    assert ", ".join(done.stdout.splitlines()) == printed, done.stderr


# Busy threads that are not OpenMP's pass for a spinning team.
IMPOSTORS = """
import ctypes, hashlib, os, signal, threading, time, numpy, torch, visops

torch.set_num_threads(2)
plan = visops.Context("cpu", threads=2).select("gelu dtype=f32 count=1000000")
x = numpy.ones(1000000, "f4")
for _ in range(2):
    work = ("sha1", b"", b"", 1 << 30)
    threading.Thread(target=hashlib.pbkdf2_hmac, args=work, daemon=True).start()

def threads():
    return set(os.listdir("/proc/self/task"))

def call():
    before, end = threads(), time.monotonic() + 2
    while time.monotonic() < end:
        assert abs(plan(input=x)[::997] - 0.8413447).max() < 1e-6
    time.sleep(0.2)  # a thread stays listed for a moment after it has been joined
    print(len(threads() - before), "started", flush=True)

def use_torch():
    torch.ones(1 << 22).exp()

def use_torch_in_child():
    if os.fork() == 0:
        signal.alarm(20)
        use_torch()
        os._exit(0)
    print("child", os.wait()[1], flush=True)

def forbid_new_threads():
    libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(256)
    libc.pthread_attr_init(attributes)
    assert libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(1 << 60)) == 0
    assert libc.pthread_setattr_default_np(attributes) == 0

def end_team():
    assert ctypes.CDLL(None).omp_pause_resource_all(1) == 0

def grow_team():
    ctypes.CDLL(None).omp_set_num_threads(3)
"""


@pytest.mark.parametrize(
    ("steps", "environment", "printed"),
    [
        ("call(); use_torch_in_child()", {}, "0 started, child 0"),
        ("forbid_new_threads(); call()", {}, "0 started"),
        ("call()", {"OMP_STACKSIZE": f"{1 << 30}G"}, "0 started"),
        (
            "use_torch(); call(); forbid_new_threads(); grow_team(); call()",
            {},
            "0 started, 0 started",
        ),
        (
            "use_torch(); call(); end_team(); call(); use_torch_in_child()",
            {},
            "0 started, 0 started, child 0",
        ),
    ],
)
def test_calls_start_no_team(steps, environment, printed):
    done = run_with_gnu_openmp(IMPOSTORS + steps, **environment)
    assert ", ".join(done.stdout.splitlines()) == printed, done.stderr
