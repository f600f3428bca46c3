"""Against moto's S3 server on loopback."""

import os
from functools import partial

import boto3
import pytest

import scalable_hc as shc
from scalable_hc import files
from scalable_hc.files import owner
from tests.helpers import customers, free_port, labels, read_anywhere


def upload(work, bucket, **options):
    work.shard(customers(80_000, **options), 2)
    for path in work.table.iterdir():
        files.write(f"{bucket}/table/day=1/{path.name}", path.read_bytes())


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
        local = labels(work.update(4))
        assert read_anywhere(shc.load(store).labels_path).equals(local)
        assert read_anywhere(f"{bucket}/week{spread}").equals(local)
    assert len(shc.runs(store)) == len(files.entries(f"{store}/runs")) == 1
    assert work.update(input_path=f"{bucket}/table", output_path=store).status == "unchanged"
    predicted = shc.predict(store, f"{bucket}/table/*/*.parquet", f"{bucket}/out")
    assert read_anywhere(predicted.labels_path).equals(local)
    assert read_anywhere(shc.cut(store, 2).labels_path).equals(labels(shc.cut(work.store, 2)))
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
    monkeypatch.setattr(owner, "_DEAD_AFTER_SECONDS", -5)
    work.run(2, output_path=bucket)
    assert not files.exists(marker)


@pytest.mark.parametrize("lands", [True, False])
def test_a_run_whose_publishing_got_no_answer_is_kept(work, bucket, faults, monkeypatch, lands):
    work.write(customers(100))
    places = {"output_path": f"{bucket}/store", "output_export": f"{bucket}/export"}
    job = partial(work.run, output_replace=True, cut_stability=False, **places)
    first = job(2)
    faults["PUT .*CURRENT"] = None
    with pytest.raises(shc.TryAgain):
        job(3)
    faults.clear()
    (run_id,) = files.entries(f"{bucket}/store/runs").keys() - {first.run_id}
    monkeypatch.setattr(owner, "_is_alive", lambda process: False)
    shc.publish(first.store.path, first.run_id)  # a job that clears what dead ones left
    if lands:
        files.write(f"{bucket}/store/CURRENT", f"{run_id}\n")
    monkeypatch.setattr(owner, "_DEAD_AFTER_SECONDS", -5)
    run = work.update(output_path=first.store.path)
    assert (run.status, run.summary["k"]) == ("unchanged", 3 if lands else 2)
    assert read_anywhere(f"{bucket}/export").equals(read_anywhere(run.labels_path))
    assert files.exists(first.store.folder(run_id)) == lands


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


@pytest.mark.parametrize("request_pattern", ["HEAD .*CURRENT", "GET .*CURRENT", "GET .*json"])
@pytest.mark.parametrize(("status", "exit_code"), [(403, 3), (429, 75), (500, 75), (503, 75)])
def test_only_a_refusal_that_can_pass_says_try_again(
    bucket, faults, request_pattern, status, exit_code
):
    run_id = "20200101T000000.000Z-0000"
    files.write(f"{bucket}/CURRENT", run_id)
    files.write(f"{bucket}/runs/{run_id}/summary.json", "{}")
    faults[request_pattern] = status
    with pytest.raises(
        shc.ScalableHCError, match=f"Cannot read .*(AWS Error|status code: {status})"
    ) as refusal:
        shc.load(bucket)
    assert refusal.value.exit_code == exit_code


@pytest.mark.parametrize(
    ("request_pattern", "megabytes"), [("PUT", 0), ("partNumber=2", 21), ("POST .*uploadId", 11)]
)
def test_a_failed_write_leaves_no_object_and_no_open_upload(
    endpoint, bucket, faults, request_pattern, megabytes
):
    direct, name = boto3.client("s3", "us-east-1", endpoint_url=endpoint), bucket[5:]
    direct.create_multipart_upload(Bucket=name, Key="labels-of-another-job")
    faults[request_pattern] = 503
    with pytest.raises(shc.TryAgain, match="Cannot write"):
        files.write(f"{bucket}/labels", bytes(1 + (megabytes << 20)))
    assert not files.exists(f"{bucket}/labels")
    uploads = direct.list_multipart_uploads(Bucket=name)["Uploads"]
    assert [upload["Key"] for upload in uploads] == ["labels-of-another-job"]


def test_a_store_copied_here_with_its_link_followed_serves_no_old_run(work, bucket):
    work.write(customers(100))
    work.run(2)
    for name, entry in files.entries(str(work.store), recursive=True).items():
        if entry.is_file:
            files.write(f"{bucket}/{name}", files.read(entry.path))
    assert files.exists(f"{bucket}/latest/labels/part-000000.parquet")
    work.run(3, output_path=bucket)
    assert not files.exists(f"{bucket}/latest")


def test_history_and_moves_equal_those_of_a_local_store(work, bucket):
    work.shard(customers(), 1)
    for store in (f"{bucket}/store", work.store):
        work.run(4, output_path=store)
        shc.cut(store, 2)
    local = read_anywhere(shc.moves(work.store, work.folder / "moves").path)
    for _ in range(2):
        moves = shc.moves(f"{bucket}/store", f"{bucket}/moves", overrides={"output.replace": True})
        assert len(local) > 0 and read_anywhere(moves.path).equals(local)
    here, there = (shc.history(store, 7) for store in (work.store, f"{bucket}/store"))
    assert [record["segment"] for record in here] == [record["segment"] for record in there]
