"""Times whole processes in turn, and prints each beside the product."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
# Some peers have no build for our Python, so `make peers` gives them an environment of their own.
PEER_PYTHON = ROOT / ".venv/peers/bin/python"

# A child's peak memory starts at its parent's, so a small process stands between the two.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.call(sys.argv[2:])
seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
open(sys.argv[1], "w").write(f"{seconds} {used.ru_maxrss} {used.ru_utime + used.ru_stime}")
sys.exit(code)
"""


class Measurement(NamedTuple):
    seconds: float
    peak_mb: float
    ari: float | None = None
    printed: str = ""
    cpu_seconds: float = 0.0


def python(*arguments, exit_code=0, variables=None, is_peer=False):
    """Run Python with all cores and the processor's own BLAS kernels, caching bytecode."""
    unwanted = ("OPENBLAS_", "OMP_NUM_THREADS", "PYTHONDONTWRITEBYTECODE")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(unwanted)}
    with tempfile.NamedTemporaryFile("r") as figures:
        program = PEER_PYTHON if is_peer else sys.executable
        line = [sys.executable, "-c", _LAUNCHER, figures.name, program, *map(str, arguments)]
        done = subprocess.run(
            line, cwd=ROOT, env=environment | (variables or {}), capture_output=True, text=True
        )
        if done.returncode != exit_code:
            raise RuntimeError(f"{arguments} ended with {done.returncode}:\n{done.stderr}")
        seconds, peak, cpu_seconds = map(float, figures.read().split())
    peak_mb = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return Measurement(seconds, peak_mb, None, done.stdout, cpu_seconds)


def warm(folder):
    """Bring a folder's files into the page cache."""
    buffer = bytearray(1 << 20)
    # Twice: Linux spends time on a cached page's second use, which the first contender would pay.
    for path in 2 * list(Path(folder).glob("*.parquet")):
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def cool(folder):
    """Drop a folder's files from the page cache. Only Linux can."""
    os.sync()
    for path in Path(folder).glob("*.parquet"):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def on_more_cores(measured, cores):
    """Return the seconds to expect, if what kept a core idle here is serial and the rest is not."""
    own = os.process_cpu_count()
    serial = (own * measured.seconds - measured.cpu_seconds) / max(1, own - 1)
    return serial + (measured.cpu_seconds - serial) / cores


def compare(title, contenders, repeats):
    """Print and return each contender's median run. The ratios refer to the first, the product."""
    runs = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, contender in contenders.items():
            # One run says enough about a contender that is this slow.
            if all(run.seconds < 20 for run in runs[name]):
                runs[name].append(contender())
    medians = {name: statistics.median_high(found) for name, found in runs.items()}
    ours = next(iter(medians.values()))
    for name, (seconds, peak_mb, ari, *_) in medians.items():
        ratio = "" if medians[name] is ours else f"{seconds / ours.seconds:.2f}x"
        cells = [
            title,
            name,
            f"{seconds:.3g}",
            ratio,
            f"{peak_mb:.0f}",
            f"{ari:.4f}" if ari else "",
        ]
        print("| " + " | ".join(cells) + " |", flush=True)
        title = ""
    return medians
