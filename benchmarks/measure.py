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
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
open(sys.argv[1], "w").write(f"{time.perf_counter() - start} {peak}")
sys.exit(code)
"""


class Measurement(NamedTuple):
    seconds: float
    peak_mb: float
    ari: float | None = None
    printed: str = ""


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
        seconds, peak = map(float, figures.read().split())
    return Measurement(
        seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024), None, done.stdout
    )


def warm(folder):
    """Bring a folder's files into the page cache."""
    buffer = bytearray(1 << 20)
    # Twice: Linux spends time on a cached page's second use, which the first contender would pay.
    for path in 2 * list(Path(folder).glob("*.parquet")):
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def compare(title, contenders, repeats):
    """Print each contender's median run. The first is the product, which the ratios refer to."""
    runs = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, contender in contenders.items():
            # One run says enough about a contender that is this slow.
            if all(run.seconds < 20 for run in runs[name]):
                runs[name].append(contender())
    medians = {name: statistics.median_high(found) for name, found in runs.items()}
    ours = next(iter(medians.values()))
    for name, (seconds, peak_mb, ari, _) in medians.items():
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
