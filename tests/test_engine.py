import time
from contextlib import ExitStack

import pytest
from distributed import Client

import scalable_hc as shc
from scalable_hc import engine
from tests.helpers import customers, free_port, labels, serving

SETTINGS = {"micro_clusters": 64, "input_id": "id", "cut_stability": False}


@pytest.fixture
def expected(work):
    work.shard(customers(400_000, spread=5), 12)
    return labels(work.fresh(5, **SETTINGS))


@pytest.fixture
def cluster():
    port = free_port()
    address, local = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    local += ["--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        stack.enter_context(serving("-m", "dask", "scheduler", "--port", port, *local, port=port))
        worker = ["-m", "dask", "worker", address, "--nthreads", 1, "--no-nanny", *local]
        workers = [stack.enter_context(serving(*worker)) for _ in range(2)]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, workers


def test_processes_give_the_labels_of_threads(work, expected):
    assert labels(work.run(5, engine_scheduler="processes", **SETTINGS)).equals(expected)


@pytest.mark.parametrize("moment", ["survey", "assign", "label"])
def test_a_cluster_that_loses_a_worker_gives_the_labels_of_threads(work, expected, cluster, moment):
    address, workers = cluster

    def kill_one(name, done, total):
        if (name, done) == (moment, 3):
            workers[0].kill()

    run = work.run(5, progress=kill_one, engine_scheduler=address, **SETTINGS)
    assert workers[0].poll() == -9
    assert labels(run).equals(expected)
    on_cluster = {"engine.scheduler": address}
    assert labels(shc.predict(work.store, work.table, work.folder / "out", on_cluster)).equals(
        expected
    )
    assert labels(shc.cut(work.store, 5, overrides=on_cluster)).equals(expected)
    (work.table / "part-3.parquet").write_bytes(b"PAR1")
    with pytest.raises(shc.InputError, match=r"part-3\.parquet is truncated"):
        work.run(5, engine_scheduler=address)


def test_a_scheduler_that_does_not_answer(work, monkeypatch):
    monkeypatch.setattr(engine, "_CONNECT_SECONDS", 0.5)
    with pytest.raises(shc.TryAgain, match="No Dask scheduler"):
        work.run(engine_scheduler=f"tcp://127.0.0.1:{free_port()}")


def test_results_come_in_order_and_few_at_a_time():
    started = []

    def task(n):
        started.append(n)
        time.sleep(0.002 * (n % 3))
        return n

    with engine.Engine(workers=2) as pool:
        for expected, found in enumerate(pool.map("", task, range(50), result_bytes=10**9)):
            assert found == expected
            assert len(started) <= expected + 8


def test_no_task_is_still_running_when_a_failure_surfaces():
    finished = []

    def task(n):
        time.sleep(0.05 + 0.3 * n)
        finished.append(1 / n)

    with engine.Engine(workers=2) as pool:
        with pytest.raises(ZeroDivisionError):
            list(pool.map("", task, [0, 1]))
        assert finished == [1]
