import signal

import numpy as np
import pytest

import scalable_hc as shc
from scalable_hc.cluster.neighbours.products import NOBODY, Neighbours
from scalable_hc.cluster.tree import contraction, divisive, means, pairwise, single
from scalable_hc.cluster.tree.merges import Merges
from scalable_hc.native.compiling import kernel
from scalable_hc.native.threads import stop_if_signalled


@pytest.fixture
def alarm():
    """Return a function that has a signal raise KeyboardInterrupt 10 ms later."""
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    yield lambda: signal.setitimer(signal.ITIMER_REAL, 0.01)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


def test_a_signal_stops_a_kernel_midway(alarm):
    @kernel
    def count(counter, limit):
        while counter[0] < limit:
            stop_if_signalled()
            counter[0] += 1

    counter = np.zeros(1, np.int64)
    count(counter, 5)
    assert counter[0] == 5
    alarm()
    with pytest.raises(KeyboardInterrupt):
        count(counter, 10**9)
    assert 5 < counter[0] < 10**9


@pytest.mark.parametrize(
    ("module", "name", "method", "shape", "options"),
    [
        (means, "_follow_chains", "ward", (30_000, 48), {}),
        (means, "_merge_closest", "median", (30_000, 48), {}),
        (single, "_find_exits", "single", (30_000, 48), {}),
        (divisive, "_split_all", "divisive", (100_000, 48), {}),
        (pairwise, "_follow_chains", "average", (8_000, 2), {}),
        (contraction, "_merge_cheapest", "ward", (200_000, 2), {"n_neighbors": 10}),
    ],
)
def test_a_signal_stops_a_tree_unfinished(module, name, method, shape, options, alarm, monkeypatch):
    rows = np.random.default_rng(0).normal(size=shape)
    # So that all the work falls to these kernels: no search by products, and no listed neighbours.
    for chooser in (means, single):
        monkeypatch.setattr(chooser, "tree_prunes", lambda _: True)
    monkeypatch.setattr(means, "FEW_POINTS", 0)
    nothing_listed = Neighbours(np.full((shape[0], 1), NOBODY, np.int32), np.zeros((shape[0], 1)))
    shc.linkage(rows[:50], method, **options)  # Compiling is not what the signal should stop.
    if module is single:
        monkeypatch.setattr(single.kdtree, "neighbours", lambda *_: nothing_listed)
    builder, given = getattr(module, name), []

    def interrupted(*arguments):
        given.extend(argument for argument in arguments if isinstance(argument, Merges))
        alarm()
        return builder(*arguments)

    monkeypatch.setattr(module, name, interrupted)
    with pytest.raises(KeyboardInterrupt):
        shc.linkage(rows, method, **options)
    is_blank = (given[0].pairs == 0).all(axis=1)
    assert is_blank.mean() > 0.1
