"""Against moto's S3 server on loopback."""

import os
import uuid

import boto3
import pyarrow.parquet as pq
import pytest

import scalable_hc as shc
from scalable_hc.sources import files
from scalable_hc.store import folders
from tests.helpers import customers, free_port, labels, serving


@pytest.fixture(scope="module")
def endpoint():
    port = free_port()
    with serving("-m", "moto.server", "-H", "127.0.0.1", "-p", port, port=port):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def bucket(endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    name = uuid.uuid4().hex
    boto3.client("s3", "us-east-1", endpoint_url=endpoint).create_bucket(Bucket=name)
    return f"s3://{name}"


def upload(work, bucket, **options):
    work.shard(customers(80_000, **options), 2)
    for path in work.table.iterdir():
        files.write(f"{bucket}/table/day=1/{path.name}", path.read_bytes())


def read(folder):
    filesystem, name = files.locate(folder)
    return pq.read_table(name, filesystem=filesystem)


def test_a_round_trip_equals_a_local_one_and_leaks_no_credential(work, bucket):
    store = f"{bucket}/table/store"
    job = ["--input", f"{bucket}/table/", "--output", store, "-k", 4, "--set", "output.keep=1"]
    printed = ""
    for spread in (1, 1.1):
        upload(work, bucket, spread=spread)
        done = work.command(
            "update", *job, "--json", "--set", f"output.export={bucket}/week{spread}"
        )
        assert done.returncode == 0, done.stderr
        printed += done.stdout + done.stderr
        assert read(shc.load(store).labels_path).equals(local := labels(work.update(4)))
        assert read(f"{bucket}/week{spread}").equals(local)
    assert len(shc.runs(store)) == len(files.entries(f"{store}/runs")) == 1
    assert work.update(input_path=f"{bucket}/table", output_path=store).status == "unchanged"
    assert read(
        shc.predict(store, f"{bucket}/table/*/*.parquet", f"{bucket}/out").labels_path
    ).equals(local)
    assert read(shc.cut(store, 2).labels_path).equals(labels(shc.cut(work.store, 2)))
    stored = [
        files.read(f"{store}/{name}") for name, e in files.entries(store, True).items() if e.is_file
    ]
    for secret in (os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]):
        assert not any(secret.encode() in content for content in [printed.encode(), *stored])


def test_of_two_jobs_at_once_the_later_to_finish_does_not_publish(work, bucket):
    upload(work, bucket)
    store, others = f"{bucket}/store", []

    def other_job(name, done, total):
        if (name, done) == ("label", 0):
            others.append(work.run(3, output_path=store))

    with pytest.raises(shc.TryAgain, match="Another job published"):
        work.run(4, output_path=store, progress=other_job)
    assert list(files.entries(f"{store}/runs")) == [others[0].run_id]


def test_leftovers_are_cleared_only_after_long_silence(work, bucket, monkeypatch):
    work.write(customers(100))
    marker = f"{bucket}/runs/20200101T000000.000Z-0000/_UNFINISHED"
    files.write(marker, "")
    work.run(2, output_path=bucket)
    assert files.exists(marker)
    monkeypatch.setattr(folders, "_DEAD_AFTER_SECONDS", -5)
    work.run(2, output_path=bucket)
    assert not files.exists(marker)


def test_a_missing_bucket_and_a_server_that_is_down(work, bucket, monkeypatch):
    work.write(customers(100))
    with pytest.raises(shc.InputError, match="does not exist"):
        work.run(2, input_path=f"{bucket}-typo/table")
    with pytest.raises(shc.StoreError, match="typo"):
        work.run(2, output_path=f"{bucket}-typo/store")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with pytest.raises(shc.TryAgain, match="NETWORK_CONNECTION"):
        work.run(2, input_path=f"{bucket}/table")
