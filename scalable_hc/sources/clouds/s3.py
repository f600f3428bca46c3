"""S3, and servers that speak its protocol.

botocore does three things that Arrow cannot: abort an upload, say why a very short read was
refused, and hand over the credentials that it has found.
"""

import os
import re
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from pyarrow import fs

from scalable_hc.sources.clouds.base import ATTEMPTS, ObjectStore

_CONNECT_SECONDS = 10
# Arrow receives an error's text into the buffer meant for the object, and may run out of room.
_LOST_ERROR = "Failed to flush response stream"


class S3(ObjectStore):
    """Set up by the usual AWS variables and files."""

    scheme = "s3"
    failure = re.compile("AWS Error")
    passing_failure = re.compile(
        "AWS Error (NETWORK_CONNECTION|SLOW_DOWN|SERVICE_UNAVAILABLE|INTERNAL_FAILURE"
        r"|REQUEST_TIMEOUT|THROTTLING|\w+ \(HTTP status (408|429|5\d\d)\))"
    )

    def locate(self, name: str) -> tuple[fs.FileSystem, str]:
        return _arrow_client(_settings()), name

    def storage_options(self, bucket: str) -> dict[str, str]:
        settings = _settings()
        options = {"aws_region": _arrow_client(settings).region or "us-east-1", **_credentials()}
        if settings.endpoint:
            options["aws_endpoint"] = settings.endpoint
            options["allow_http"] = str(settings.endpoint.startswith("http://")).lower()
        return options

    def attempts(self) -> int:
        return _settings().attempts

    def read(self, name: str) -> bytes:
        try:
            return super().read(name)
        except OSError as error:
            if _LOST_ERROR not in str(error):
                raise
            return _read_again(name, error)

    def upload(self, name: str, data: Any) -> None:
        try:
            super().upload(name, data)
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
    return _Settings(endpoint, region, int(variable("AWS_MAX_ATTEMPTS") or ATTEMPTS))


@cache
def _arrow_client(settings: _Settings) -> fs.FileSystem:
    return fs.S3FileSystem(
        endpoint_override=settings.endpoint,
        region=settings.region,
        connect_timeout=_CONNECT_SECONDS,
        retry_strategy=fs.AwsStandardS3RetryStrategy(settings.attempts),
        allow_delayed_open=True,  # A small file is then one request, not an upload in parts.
    )


def _credentials() -> dict[str, str]:
    """Return the credentials that Arrow finds too. obstore by itself reads no profile."""
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import Session

    try:
        found = Session().get_credentials()
        keys = found and found.get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        raise OSError(f"no AWS credentials: {error}") from None
    if not keys:
        return {"aws_skip_signature": "true"}
    options = {"aws_access_key_id": keys.access_key, "aws_secret_access_key": keys.secret_key}
    return options | {"aws_session_token": keys.token} if keys.token else options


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
