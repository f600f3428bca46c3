"""Each kind of benchmark at toy size, so that it keeps working. Nothing here judges a time."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks import in_memory, outcomes, quality
from benchmarks.contest import Bench
from benchmarks.interfaces import compare_interfaces
from benchmarks.measure import PEER_PYTHON, Measurement, on_more_cores
from benchmarks.sources import compare_sources
from benchmarks.suites import SUITES
from benchmarks.tables import Embeddings, Workload
from tests.helpers import customers

with_peers = pytest.mark.skipif(not PEER_PYTHON.exists(), reason="`make peers` installs the peers")


def rows_printed(capsys):
    return [
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in capsys.readouterr().out.splitlines()
    ]


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path, scale=1e-4, repeats=1, keep_tables=False)


@with_peers
def test_the_product_and_every_peer_find_the_segments(bench, capsys):
    bench.runs([Workload(50_000_000, drifting=True, shard_rows=2000)], ("narrow", "recipe"))
    bench.runs([Embeddings(50_000_000, features=256, k=5)], ("wide",))
    rows = rows_printed(capsys)
    assert [row[1] for row in rows] == ["scalable_hc", "narrow", "recipe", "scalable_hc", "wide"]
    assert min(float(row[5]) for row in rows) > 0.7


def test_quality_figures_on_clean_groups(tmp_path):
    path = tmp_path / "groups.parquet"
    pq.write_table(pa.table(customers(1500, n_features=8, k=6)), path)
    at_six = next(quality.figures_of_table(tmp_path, path))
    assert at_six["ARI, seeds"] == at_six["ARI, shuffled"] == 1
    assert at_six["error / Ward's"] == pytest.approx(1)
    assert at_six["nearer another"] == 0


def test_steering_figures_on_an_outcome_of_one_feature(tmp_path):
    frame = pa.table(customers(400, n_features=8, k=1)).to_pandas()
    found = outcomes.figures(tmp_path, frame.assign(y=frame.x0 > frame.x0.mean()), "y", seed=0)
    assert found["outcome", "plain"] < 0.5 < found["outcome", "steered"]
    assert found["reported", "noise"] < 0.1


def test_the_other_commands_on_a_realistic_table(bench):
    with bench.table(Workload(50_000_000, realistic=True, shard_rows=2000)) as table:
        found = [table.run(), table.update(), table.predict()]
        assert min(measured.ari for measured in found) > 0.7
        assert len(table.cut().printed.splitlines()) == 1 + 4


@with_peers
def test_the_peers_of_the_other_commands(bench):
    with bench.table(Workload(50_000_000, realistic=True, shard_rows=2000)) as table:
        assert min(table.narrow().ari, table.narrow("predict").ari) > 0.7
        table.run()
        table.recut()
        assert pq.read_table(table.output / "recut").num_rows == 5000


def test_a_cluster(bench, capsys):
    SUITES["cluster"](bench)
    rows = rows_printed(capsys)
    assert [row[1] for row in rows] == ["threads", "processes", "distributed"]
    assert len({row[5] for row in rows}) == 1
    assert float(rows[0][5]) > 0.7


def test_each_interface(bench, capsys):
    compare_interfaces(bench, Workload(10, 12, realistic=True))
    timed = [(job.partition(",")[0], interface) for job, interface, *_ in rows_printed(capsys)]
    assert len(timed) == 8 + 8 + 4
    assert {("candidates", "command"), ("steering", "Python"), ("scores", "estimator")} < {*timed}


def test_the_time_on_more_cores_keeps_the_serial_part(monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 2)
    one_serial_and_eight_shared = Measurement(seconds=5, peak_mb=0, cpu_seconds=9)
    assert on_more_cores(one_serial_and_eight_shared, 16) == 1.5


def test_many_pieces(bench, capsys):
    SUITES["pieces"](bench)
    assert rows_printed(capsys)[1][0].startswith("10 pieces: footers")


def test_in_memory_contenders(bench, capsys):
    bench.in_memory("fit", Workload(10), ())
    ((_, contender, *_, ari),) = rows_printed(capsys)
    assert contender == "scalable_hc"
    assert float(ari) > 0.8
    rows = Workload(1000, 4, spread=3).array()[0]
    found = {
        name: prepare(rows)()
        for name, prepare in in_memory.CONTENDERS.items()
        if name.endswith(("/ours", "/scipy", "/scikit-learn")) and "divisive" not in name
    }
    np.testing.assert_allclose(found["ward/ours"], found["ward/scipy"])
    assert found["graph/ours"][:, :2].tolist() == np.sort(found["graph/scikit-learn"][0]).tolist()


@with_peers
def test_the_peers_in_memory_and_on_embeddings(bench, capsys):
    with bench.table(Embeddings(10, features=40, k=5)) as table:
        assert table.peer("hnsw").ari > 0.7
    bench.in_memory("fit", Workload(10), ("faiss",))
    bench.in_memory("graph", Workload(10, 4, spread=3), ("higra",))
    SUITES["wide_ward"](bench)
    peers = [row[1] for row in rows_printed(capsys)[1::2]]
    assert peers == ["faiss", "higra", "product, fastcluster"]


def test_near_duplicates(bench, capsys):
    SUITES["duplicates"](bench)
    assert rows_printed(capsys)[-1][0].endswith("100.0000%, segments that no chain links: 0")


def test_each_source_is_written_and_read(bench, capsys):
    pytest.importorskip("pyiceberg")
    compare_sources(bench, Workload(10))
    jobs = [row[0].partition(",")[0] for row in rows_printed(capsys)]
    assert list(filter(None, jobs)) == ["delta", "iceberg", "csv", "a call"]
