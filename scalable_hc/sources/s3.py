"""S3, and servers that speak its protocol.

Arrow does the work. After a failure, botocore does two things that Arrow cannot: abort an upload,
and say why a very short read was refused.
"""

import os
import re
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from pyarrow import fs

_ATTEMPTS = 5
_CONNECT_SECONDS = 10
_PASSING_ERROR = re.compile(
    "AWS Error (NETWORK_CONNECTION|SLOW_DOWN|SERVICE_UNAVAILABLE|INTERNAL_FAILURE"
    r"|REQUEST_TIMEOUT|THROTTLING|\w+ \(HTTP status (408|429|5\d\d)\))"
)
# Arrow receives an error's text into the buffer meant for the object, and may run out of room.
_LOST_ERROR = "Failed to flush response stream"


class S3:
    """An `ObjectStore`. Each process finds its own credentials, so none travels with a task."""

    def file_system(self) -> fs.FileSystem:
        return _arrow_client(_settings())

    def can_pass(self, cause: str) -> bool:
        return _PASSING_ERROR.search(cause) is not None

    def read(self, name: str) -> bytes:
        try:
            with self.file_system().open_input_file(name) as file:
                return file.read()
        except OSError as error:
            if _LOST_ERROR not in str(error):
                raise
            return _read_again(name, error)

    def upload(self, name: str, data: Any) -> None:
        try:
            with self.file_system().open_output_stream(name, compression=None) as stream:
                stream.write(data)
        except OSError as error:
            if re.search("UploadPart|CompleteMultipartUpload", str(error)):
                _abort_uploads(name)
            raise


class _Settings(NamedTuple):
    endpoint: str | None
    region: str | None
    attempts: int


def _settings() -> _Settings:
    variable = os.environ.get
    endpoint = variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL") or None
    if endpoint and "://" not in endpoint:
        endpoint = f"https://{endpoint}"
    region = variable("AWS_REGION") or variable("AWS_DEFAULT_REGION") or None
    return _Settings(endpoint, region, int(variable("AWS_MAX_ATTEMPTS") or _ATTEMPTS))


@cache
def _arrow_client(settings: _Settings) -> fs.FileSystem:
    return fs.S3FileSystem(
        endpoint_override=settings.endpoint,
        region=settings.region,
        connect_timeout=_CONNECT_SECONDS,
        retry_strategy=fs.AwsStandardS3RetryStrategy(settings.attempts),
        allow_delayed_open=True,  # A small file is then one request, not an upload in parts.
    )


def _botocore_client() -> Any:
    from botocore.session import Session

    settings = _settings()
    return Session().create_client("s3", settings.region, endpoint_url=settings.endpoint)


def _read_again(name: str, first_error: OSError) -> bytes:
    from botocore.exceptions import BotoCoreError, ClientError

    bucket, _, key = name.partition("/")
    try:
        return _botocore_client().get_object(Bucket=bucket, Key=key)["Body"].read()
    except ClientError as refusal:
        code = refusal.response["Error"].get("Code") or "UNKNOWN"
        status = refusal.response["ResponseMetadata"]["HTTPStatusCode"]
        raise OSError(f"AWS Error {code} (HTTP status {status}) during GetObject") from None
    except BotoCoreError:
        raise first_error from None


def _abort_uploads(name: str) -> None:
    """Delete the parts of an object's open uploads, which no listing shows but which cost money."""
    from botocore.exceptions import BotoCoreError, ClientError

    bucket, _, key = name.partition("/")
    with suppress(BotoCoreError, ClientError):  # The upload's own error is the one to report.
        client = _botocore_client()
        for upload in client.list_multipart_uploads(Bucket=bucket, Prefix=key).get("Uploads", []):
            if upload["Key"] == key:
                client.abort_multipart_upload(Bucket=bucket, Key=key, UploadId=upload["UploadId"])
