"""What holds on S3, GCS and Azure alike, against their emulators."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from urllib.parse import urlsplit

import pytest
from deltalake import write_deltalake
from distributed import Client
from obstore.store import AzureStore, GCSStore, S3Store

import scalable_hc as shc
from scalable_hc import files
from scalable_hc.files import clouds
from tests.helpers import ROOT, customers, free_port, labels, read_anywhere, serving
from tests.tables.alike import mixed_rows, rows_read

CLOUDS = ["bucket", "google", "azure"]


@pytest.fixture
def cloud(request):
    return request.getfixturevalue(request.param)


def upload(folder, address):
    for path in folder.rglob("*"):
        if path.is_file():
            files.write(f"{address}/{path.relative_to(folder)}", path.read_bytes())


@pytest.mark.parametrize("cloud", ["google", "azure"], indirect=True)
def test_a_round_trip_equals_a_local_one_and_leaks_no_credential(work, cloud):
    places = {"input_path": f"{cloud}/table", "output_path": f"{cloud}/store", "output_keep": 1}
    quick = {"micro_clusters": 16, "cut_stability": False}
    for n_rows in (500, 520):
        work.shard(customers(n_rows), 2)
        upload(work.table, f"{cloud}/table/day=1")
        expected = labels(work.update(4, **quick))
        assert read_anywhere(work.update(4, **places, **quick).labels_path).equals(expected)
    assert work.update(**places).status == "unchanged"
    assert len(files.entries(f"{cloud}/store/runs")) == 1
    for _ in ("new", "replaced"):
        paths = (f"{cloud}/store", f"{cloud}/table/*/*.parquet", f"{cloud}/out")
        scored = shc.predict(*paths, {"output.replace": True})
        assert read_anywhere(scored.labels_path).equals(expected)
    in_folder = list(files.entries(f"{cloud}/out"))
    assert in_folder == ["_SCALABLE_HC", "_SUCCESS", "part-000000.parquet"]
    secret = os.environ["AZURE_STORAGE_ACCOUNT_KEY"].encode()
    for name, entry in files.entries(f"{cloud}/store", recursive=True).items():
        assert not (entry.is_file and secret in files.read(f"{cloud}/store/{name}"))
    with pytest.raises(shc.InputError, match="does not exist"):
        rows_read(f"{cloud}/typo")


@pytest.mark.parametrize("cloud", CLOUDS, indirect=True)
def test_csv_is_read_there(cloud):
    rows = mixed_rows(50)
    files.write(f"{cloud}/t.csv", rows.to_pandas().to_csv(index=False))
    assert rows_read(f"{cloud}/t.csv") == rows.to_pydict()


@pytest.mark.parametrize("cloud", CLOUDS, indirect=True)
def test_iceberg_is_read_there(work, cloud):
    catalogs, rows = pytest.importorskip("pyiceberg.catalog.memory"), mixed_rows(50)
    catalog = catalogs.InMemoryCatalog("lake", warehouse=str(work.folder))
    catalog.create_namespace("shop")
    catalog.create_table("shop.t", rows.schema, str(work.table)).append(rows)
    upload(work.table, f"{cloud}/iceberg")
    assert rows_read(f"{cloud}/iceberg") == rows.to_pydict()


@pytest.mark.parametrize("cloud", CLOUDS, indirect=True)
def test_delta_is_read_there(work, cloud):
    rows = mixed_rows(50)
    write_deltalake(work.table, rows, partition_by="plan")
    upload(work.table, f"{cloud}/a table")
    found = rows_read(f"{cloud}/a table", ["id", "plan"])
    assert dict(zip(*found.values(), strict=True)) == dict(enumerate(rows["plan"].to_pylist()))


def test_a_cluster_reads_delta_and_csv_from_s3_and_writes_its_store_there(work, bucket):
    rows = mixed_rows()
    write_deltalake(work.table, rows)
    upload(work.table, f"{bucket}/delta")
    files.write(f"{bucket}/t.csv", rows.to_pandas().to_csv(index=False))
    expected = labels(work.run(4))
    options = {"host": "127.0.0.1", "dashboard_address": None, "set_as_default": False}
    with Client(n_workers=1, threads_per_worker=2, **options) as client:
        for name in ("delta", "t.csv"):
            places = {"input.path": f"{bucket}/{name}", "output.path": f"{bucket}/{name}-store"}
            run = shc.run(None, places | {"cut.k": 4}, client=client)
            assert read_anywhere(run.labels_path).equals(expected)
            assert not files.exists(f"{run.path}/_work")


def at_once(*calls):
    """Return what each call returns, or the exit code of its error."""

    def outcome(call):
        try:
            return call()
        except shc.ScalableHCError as error:
            return error.exit_code

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(outcome, calls))


@pytest.fixture
def writes_meet(monkeypatch):
    """Hold each write of CURRENT until its rival has read the old one too."""
    both, one_at_a_time = threading.Barrier(2, timeout=60), threading.Lock()

    def hold(kind):
        put = kind.put

        def meeting(self, key, *arguments, **options):
            if key.endswith("CURRENT"):
                both.wait()
            with one_at_a_time:  # moto compares and writes in two steps.
                return put(self, key, *arguments, **options)

        monkeypatch.setattr(kind, "put", meeting)

    for kind in (S3Store, GCSStore, AzureStore):
        hold(kind)


@pytest.mark.parametrize("cloud", CLOUDS, indirect=True)
def test_of_two_writers_that_saw_the_same_line_one_wins(cloud, writes_meet):
    path, old = f"{cloud}/a store/CURRENT", None
    for race in range(3):
        lines = [f"a{race}", f"b{race}"]
        won = at_once(*(lambda line=line, old=old: files.swap(path, old, line) for line in lines))
        assert sorted(won) == [False, True]
        old = lines[won.index(True)]
        assert files.read(path) == f"{old}\n".encode()
    assert not files.swap(path, "stale", "c") and not files.swap(path, None, "c")


def test_twenty_races_of_two_publishers_on_s3(work, bucket, writes_meet):
    work.write(customers(100))
    staged = [work.run(k, publish=False, output_path=bucket).run_id for k in (2, 3, 4)]
    winners = []
    for _ in range(20):
        rivals = [run_id for run_id in staged if run_id not in winners[-1:]][:2]
        outcomes = at_once(*(lambda r=r: shc.publish(bucket, r).run_id for r in rivals))
        winners.append(files.read(f"{bucket}/CURRENT").decode().strip())
        assert sorted(outcomes, key=str) == [winners[-1], 75]
    assert shc.load(bucket).store.history().published == winners


@pytest.mark.parametrize("rival_comes", ["before the look", "before the renaming"])
def test_on_a_disk_without_locks_one_writer_wins(work, monkeypatch, rival_comes):
    path, won = str(work.folder / "CURRENT"), []
    owner, name = (os.path, "exists") if rival_comes == "before the look" else (os, "replace")
    step = getattr(owner, name)

    def after_a_rival(*arguments):
        monkeypatch.setattr(owner, name, step)
        won.append(files.swap(path, None, "rival"))
        return step(*arguments)

    monkeypatch.setattr(owner, name, after_a_rival)
    assert (files.swap(path, None, "first"), won) == (False, [True])
    assert files.read(path) == b"rival\n" and os.listdir(work.folder) == ["CURRENT"]


@pytest.mark.parametrize(("status", "exit_code"), [(403, 3), (503, 75)])
def test_only_a_refusal_that_can_pass_says_try_again(work, bucket, faults, status, exit_code):
    write_deltalake(work.table, mixed_rows(9))
    upload(work.table, f"{bucket}/delta")
    faults["PUT .*CURRENT|GET .*0.json"] = status
    outcomes = at_once(
        lambda: files.swap(f"{bucket}/CURRENT", None, "a"), lambda: rows_read(f"{bucket}/delta")
    )
    assert outcomes == [exit_code, exit_code]


def test_the_conditional_write_uses_the_credentials_of_a_profile(work, monkeypatch):
    (work.folder / "credentials").write_text(
        "[shop]\naws_access_key_id=dummy-shop\naws_secret_access_key=dummy\n"
    )
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(work.folder / "credentials"))
    monkeypatch.setenv("AWS_PROFILE", "shop")
    assert files.storage_address("s3://bucket/t")[1]["aws_access_key_id"] == "dummy-shop"


def test_six_seconds_of_silence_are_waited_out(work, bucket, google, azure, monkeypatch):
    def read_a_part(path):
        with files.open_file(path) as file:
            return file.read_at(4, 0)

    paths = [f"{cloud}/slow" for cloud in (bucket, google, azure)]
    for path in paths:
        files.write(path, "rows")
    with ExitStack() as proxies:
        for variable in ("AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST", "AZURE_STORAGE_ENDPOINT"):
            server, port = urlsplit(os.environ[variable]), free_port()
            line = [ROOT / "tests/store/slow_proxy.py", port, server.port, 6, work.folder / "held"]
            proxies.enter_context(serving(*line, port=port))
            monkeypatch.setenv(variable, f"http://127.0.0.1:{port}{server.path}")
        calls = [partial(read, path) for path in paths for read in (read_a_part, files.read)]
        assert at_once(*calls) == [b"rows"] * 6
    # A repeated request is held again, so only patience gets an answer.
    assert len((work.folder / "held").read_text().splitlines()) >= len(calls)


@pytest.mark.parametrize("cloud", CLOUDS, indirect=True)
def test_what_is_written_is_listed_and_read_under_its_name(cloud):
    name = "a b=é+1"
    files.write(f"{cloud}/odd/{name}", "rows")
    files.write(f"{cloud}/odd/empty", "")
    assert list(files.entries(f"{cloud}/odd")) == [name, "empty"]
    assert (files.read(f"{cloud}/odd/{name}"), files.read(f"{cloud}/odd/empty")) == (b"rows", b"")
    with pytest.raises(FileNotFoundError):
        files.read(f"{cloud}/odd/absent")


def test_a_server_that_is_down_says_try_again(monkeypatch):
    nobody = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", nobody)
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", f"{nobody}/dummy")
    monkeypatch.setattr(clouds, "_GOOGLE_RETRY_SECONDS", 0.1)
    calls = [lambda p=path: rows_read(p) for path in ("gs://bucket/t", "abfs://container/t")]
    assert at_once(*calls) == [75, 75]


def test_a_wrong_key_is_no_passing_fault(azure, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", "d3Jvbmc=")
    outcomes = at_once(lambda: rows_read(f"{azure}/t"), lambda: files.write(f"{azure}/a", "b"))
    assert outcomes == [3, 3]


@pytest.mark.parametrize(
    "address", ["abfs://c:secret@a.dfs.core.windows.net/t", "abfs://c@localhost/t", "gs://me@b/t"]
)
def test_an_address_holds_no_credential_and_no_server(address):
    with pytest.raises(shc.ConfigError, match="write the address as") as refusal:
        rows_read(address)
    assert "secret" not in str(refusal.value)
