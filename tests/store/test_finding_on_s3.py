"""Finding shards on S3, against moto's server on loopback."""

import os

import boto3
import pytest

import scalable_hc as shc
from scalable_hc import files
from scalable_hc.tables.discover import find_shards


@pytest.mark.parametrize("path", ["", "/u", "/u/*", "/*", "/**/*.parquet"])
def test_an_empty_object_that_marks_a_folder_is_skipped(work, bucket, path):
    client = boto3.client("s3", "us-east-1", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    shard = work.write({"x": [1.0]}).read_bytes()
    for key, body in {"u": b"", "u/v.parquet": b"", "u/v.parquet/k=1/a.parquet": shard}.items():
        client.put_object(Bucket=bucket.removeprefix("s3://"), Key=key, Body=body)
    found, ignored = find_shards([bucket + path])
    assert [shard.path for shard in found] == [f"{bucket}/u/v.parquet/k=1/a.parquet"]
    assert ignored == []


@pytest.mark.parametrize("marker", ["_delta_log", ".hoodie"])
def test_a_failed_look_for_a_table_log_is_no_answer(work, monkeypatch, marker):
    work.write({"x": [1.0]})
    info = files.info

    def failing_with(cause):
        def look(path):
            if path.endswith(marker):
                raise OSError(f"AWS Error {cause} during HeadObject operation")
            return info(path)

        return look

    monkeypatch.setattr(files, "info", failing_with("UNKNOWN (HTTP status 503)"))
    with pytest.raises(shc.TryAgain, match="503"):
        find_shards([str(work.table)])
    monkeypatch.setattr(files, "info", failing_with("ACCESS_DENIED"))
    assert len(find_shards([str(work.table)])[0]) == 1
