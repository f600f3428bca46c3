"""The engine on threads, on processes, and on a real cluster on loopback."""

import os
import threading
import time
import tracemalloc
import weakref
from contextlib import ExitStack, contextmanager
from functools import partial

import dask
import numpy as np
import pyarrow
import pytest
from distributed import Client, LocalCluster

import scalable_hc as shc
from scalable_hc.engine import Engine, dask_cluster, dask_pass
from scalable_hc.tables.discover import find_shards
from scalable_hc.tables.parquet import all_footers, read_footers
from tests.helpers import customers, free_port, labels, serving

SETTINGS = {"micro_clusters": 64, "input_id": "id", "cut_stability": False}
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    """A scheduler and its workers, each a process of its own."""

    def __init__(self, stack):
        port = free_port()
        self._stack, self.address = stack, f"tcp://127.0.0.1:{port}"
        line = ["-m", "dask", "scheduler", "--port", port, *LOOPBACK]
        self.scheduler = stack.enter_context(serving(*line, port=port))
        self.client = stack.enter_context(Client(self.address, set_as_default=False, timeout=2))

    def add_workers(self, number, *options):
        wanted = len(self.client.nthreads()) + number
        line = ["-m", "dask", "worker", self.address, "--nthreads", 1, "--no-nanny", *LOOPBACK]
        workers = [self._stack.enter_context(serving(*line, *options)) for _ in range(number)]
        self.client.wait_for_workers(wanted, timeout=60)
        return workers


@pytest.fixture
def empty():
    with ExitStack() as stack:
        yield Cluster(stack)


@pytest.fixture(scope="module")
def shared():
    with ExitStack() as stack:
        running = Cluster(stack)
        running.add_workers(2)
        yield running


@pytest.fixture(params=["threads", "cluster"])
def engine(request):
    is_local = request.param == "threads"
    with Engine("threads" if is_local else request.getfixturevalue("shared").address, 2) as engine:
        yield engine


@pytest.fixture(params=["map", "reduce"])
def total(request):
    """Return a function that sums a task's results in one of the engine's two ways."""
    if request.param == "map":
        return lambda engine, task, items: sum(engine.map("pass", task, items))
    return lambda engine, task, items: engine.reduce("pass", task, items, sum)


@contextmanager
def in_this_process(**options):
    """Yield a cluster whose workers are threads here."""
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(processes=False, **local, **options) as running:
        yield running


def test_a_large_task_is_not_turned_into_text_to_name_its_graph():
    model = bytes(4 << 20)
    with in_this_process(n_workers=1) as running, Client(running) as client:
        on_cluster = dask_cluster.DaskCluster(client, is_lent=True)
        tracemalloc.start()
        total = on_cluster.reduce("", lambda _: len(model), [0, 1], sum, lambda: None)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert total == 2 * len(model)
    assert peak / len(model) < 14  # Sending takes 8 copies, and the text would add 11.


@pytest.mark.parametrize("n_items", [0, 1, 4, 5, 17, 400])
def test_each_item_counts_once_and_in_order(engine, n_items):
    items = [("item", n, [n]) for n in range(n_items)]  # Dask could take these for keys or tasks.
    assert list(engine.map("", lambda item: item, items)) == items
    joined = engine.reduce("", lambda item: [item], items, lambda parts: sum(parts, []))  # noqa: RUF017
    assert joined == items


def test_a_sum_of_floats_has_the_same_bits_on_any_workers(shared):
    values = np.random.default_rng(0).lognormal(0, 8, 300).tolist()
    sums = set()
    for workers in [("threads", 1), ("threads", 5), ("processes", 2), (shared.address, 1)]:
        with Engine(*workers) as engine:
            sums.add(engine.reduce("", float, values, sum))
    while len(values) > 1:
        values = [sum(values[start : start + 4]) for start in range(0, len(values), 4)]
    assert sums == {values[0]}


def test_progress_counts_each_item(shared, total):
    for scheduler in ("threads", shared.address):
        seen = []
        with Engine(scheduler, 2, lambda *told, seen=seen: seen.append(told)) as engine:
            assert total(engine, abs, range(10)) == 45
        assert seen == [("pass", done, 10) for done in range(11)]
        assert list(engine.timings) == ["pass"]


def test_a_cluster_combines_on_its_workers(shared):
    with Engine(shared.address) as engine:
        combined_in = engine.reduce("", abs, range(9), lambda _: os.getpid())
    assert combined_in in shared.client.run(os.getpid).values()


def test_footers_from_a_cluster_share_their_schema(shared, work):
    work.shard(customers(100), 10)
    with Engine(shared.address) as engine:
        footers = all_footers(read_footers, find_shards([str(work.table)])[0], engine)
    assert len(footers) == 10
    assert len({id(footer.schema) for footer in footers}) == 1


def test_few_results_are_alive_at_once(total):
    alive, most = weakref.WeakValueDictionary(), []

    class Counted(float):
        def __init__(self, value):
            alive[id(self)] = self
            most.append(len(alive))

        def __radd__(self, other):
            return Counted(float(self) + float(other))

    with Engine(workers=2) as engine:
        assert total(engine, Counted, [1] * 3000) == 3000
    assert max(most) < 40


def test_few_results_are_alive_at_once_on_a_cluster(shared, total):
    def task(_):
        from distributed import get_worker

        assert len(get_worker().data) < 300
        return 1

    with Engine(shared.address) as engine:
        assert total(engine, task, range(1200)) == 1200


def test_no_task_is_still_running_when_a_failure_surfaces(engine, total, tmp_path):
    def task(n):
        if n:
            (tmp_path / "started").touch()
            time.sleep(0.7)
            (tmp_path / "ended").touch()
            return n
        while not (tmp_path / "started").exists():
            time.sleep(0.01)
        raise FileExistsError("as the task said it")

    with pytest.raises(FileExistsError, match="as the task said it"):
        total(engine, task, [0, 1])
    assert (tmp_path / "ended").exists()


def test_a_failed_pass_leaves_a_lent_client_its_own_results_and_nothing_else(shared, total):
    def give_up(name, done, total):
        if done == 3:
            raise KeyboardInterrupt

    own = shared.client.submit(abs, -1)
    with Engine(progress=give_up, client=shared.client) as engine, pytest.raises(KeyboardInterrupt):
        total(engine, lambda n: time.sleep(0.02) or n, range(200))
    deadline = time.monotonic() + 20
    while shared.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)) > 1:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert own.result() == 1


def test_closing_waits_for_the_tasks_of_an_abandoned_map(shared, tmp_path):
    def task(n):
        (tmp_path / f"started-{n}").touch()
        time.sleep(0.3)
        (tmp_path / f"ended-{n}").touch()

    for scheduler in ("threads", shared.address):
        with Engine(scheduler, 2) as engine:
            results = engine.map("", task, range(50))
            next(results)
        assert len(list(tmp_path.glob("started-*"))) == len(list(tmp_path.glob("ended-*")))


def test_a_worker_process_that_dies(total):
    with Engine("processes", 1) as engine, pytest.raises(shc.TryAgain, match="process died"):
        total(engine, os._exit, [1])


@pytest.mark.parametrize("moment", [0, 3])
def test_the_last_worker_leaves(empty, total, monkeypatch, moment):
    monkeypatch.setattr(dask_pass, "_WORKER_WAIT_SECONDS", 1)
    [worker] = empty.add_workers(1)

    def kill(name, done, total):
        if done == moment:
            worker.kill()
            while empty.client.nthreads():
                time.sleep(0.01)

    with Engine(empty.address, progress=kill) as engine, pytest.raises(shc.TryAgain) as refusal:
        total(engine, lambda n: time.sleep(0.05) or n, range(200))
    assert "has had no workers" in str(refusal.value)


def test_the_scheduler_leaves(empty, total, monkeypatch):
    monkeypatch.setattr(dask_cluster, "_CONNECT_SECONDS", 1)
    empty.add_workers(1)

    def kill(name, done, total):
        if done == 3:
            empty.scheduler.kill()

    with Engine(empty.address, progress=kill) as engine, pytest.raises(shc.TryAgain):
        total(engine, lambda n: time.sleep(0.05) or n, range(200))


def test_an_adaptive_cluster_grows_from_nothing_and_its_late_workers_are_used():
    def task(_):
        from distributed import get_worker

        time.sleep(0.03)
        return {get_worker().address}

    with in_this_process(n_workers=0, threads_per_worker=1) as adaptive:
        adaptive.adapt(minimum=0, maximum=3, interval="50ms", target_duration="200ms")
        with Engine(adaptive.scheduler_address) as engine:
            used = engine.reduce("", task, range(150), lambda parts: set().union(*parts))
    assert len(used) >= 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("import scalable_hc; scalable_hc.__version__ = '0.0.1'", "it has scalable_hc 0.0.1"),
        ("import pyarrow; pyarrow.__version__ = '1.0'", f"1.0, and .* has {pyarrow.__version__}"),
        ("import sys; sys.modules['scalable_hc'] = None", "scalable_hc"),
    ],
)
def test_a_worker_of_another_version_is_refused_whenever_it_joins(empty, change, cause):
    joining = threading.Thread(target=partial(empty.add_workers, 1, "--preload", change))
    joining.start()
    for _ in ("it joins during the pass", "it is there from the start"):
        with Engine(empty.address) as engine, pytest.raises(shc.ConfigError, match=cause):
            engine.reduce("", abs, range(5), sum)
        joining.join()


def test_a_scheduler_that_does_not_answer(monkeypatch):
    monkeypatch.setattr(dask_cluster, "_CONNECT_SECONDS", 0.5)
    with pytest.raises(shc.TryAgain, match="No Dask scheduler"):
        Engine(f"tcp://127.0.0.1:{free_port()}")


def test_tls_needs_a_certificate(tmp_path):
    address = f"tls://127.0.0.1:{free_port()}"
    with pytest.raises(shc.ConfigError, match="needs a certificate"):
        Engine(address)
    names = ("ca-file", "client.cert", "client.key")
    absent = {f"distributed.comm.tls.{name}": str(tmp_path / "absent.pem") for name in names}
    with dask.config.set(absent), pytest.raises(shc.ConfigError, match="cannot be loaded"):
        Engine(address)


@pytest.fixture
def expected(work):
    work.shard(customers(400_000, spread=5), 12)
    return labels(work.fresh(5, **SETTINGS))


def test_processes_give_the_labels_of_threads(work, expected):
    assert labels(work.run(5, engine_scheduler="processes", **SETTINGS)).equals(expected)


def test_a_cluster_that_loses_a_worker_gives_the_labels_of_threads(work, expected, empty):
    workers = empty.add_workers(2)

    def kill_one(name, done, total):
        if (name, done) == ("label", 3):
            workers[0].kill()

    run = work.run(5, progress=kill_one, engine_scheduler=empty.address, **SETTINGS)
    assert workers[0].wait() == -9
    assert labels(run).equals(expected)
    on_cluster = {"engine.scheduler": empty.address}
    predicted = shc.predict(work.store, work.table, work.folder / "out", on_cluster)
    assert labels(predicted).equals(expected)
    assert labels(shc.cut(work.store, 5, overrides=on_cluster)).equals(expected)
    (work.table / "part-3.parquet").write_bytes(b"PAR1")
    with pytest.raises(shc.InputError, match=r"part-3\.parquet is truncated"):
        work.run(5, engine_scheduler=empty.address)
