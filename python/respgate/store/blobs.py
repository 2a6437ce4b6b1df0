"""Where the bytes of uploads live. Every method blocks, so callers use a thread."""

import os
import shutil
from pathlib import Path
from typing import IO, Protocol


class Blobs(Protocol):
    """A store of named byte strings. `errors` are the exceptions that mean it is down."""

    errors: tuple[type[Exception], ...]

    def put(self, name: str, source: IO[bytes]) -> None:
        """Stores the rest of `source` under a new name."""

    def open(self, name: str) -> IO[bytes]:
        """Opens one for reading. The caller closes it."""

    def delete(self, name: str) -> None:
        """Removes one, if it exists."""

    def ping(self) -> None:
        """Raises if the store cannot be reached."""


class Folder:
    """Blobs as files in a folder that is private to this user."""

    errors: tuple[type[Exception], ...] = (OSError,)

    def __init__(self, path: Path) -> None:
        path.mkdir(0o700, exist_ok=True)
        self._path = path

    def put(self, name: str, source: IO[bytes]) -> None:
        """Returns once the bytes are on disk."""
        with open(
            self._path / name, "xb", opener=lambda p, flags: os.open(p, flags, 0o600)
        ) as target:
            shutil.copyfileobj(source, target, 1 << 20)
            target.flush()
            os.fsync(target.fileno())

    def open(self, name: str) -> IO[bytes]:
        """Opens the file for reading."""
        return (self._path / name).open("rb")

    def delete(self, name: str) -> None:
        """Removes the file, if it exists."""
        (self._path / name).unlink(missing_ok=True)

    def ping(self) -> None:
        """Raises if the folder has gone."""
        self._path.stat()


class Bucket:
    """Credentials and the region come from the usual AWS sources."""

    def __init__(self, bucket: str, endpoint: str) -> None:
        import boto3
        from boto3.exceptions import Boto3Error
        from boto3.s3.transfer import TransferConfig
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError

        self.errors: tuple[type[Exception], ...] = (OSError, Boto3Error, BotoCoreError, ClientError)
        # Some stores other than S3 refuse the checksum headers that boto3 adds by default.
        checksums = "when_required" if endpoint else None
        config = Config(
            connect_timeout=3,
            read_timeout=30,
            retries={"total_max_attempts": 2},
            request_checksum_calculation=checksums,
            response_checksum_validation=checksums,
        )
        self._client = boto3.client("s3", endpoint_url=endpoint or None, config=config)
        hasty = config.merge(Config(read_timeout=3))  # a worker cannot exit while a ping waits
        self._prober = boto3.client("s3", endpoint_url=endpoint or None, config=hasty)
        self._one_part_at_a_time = TransferConfig(use_threads=False)
        self._bucket = bucket

    def put(self, name: str, source: IO[bytes]) -> None:
        """Uploads one part at a time, which bounds the memory used."""
        self._client.upload_fileobj(source, self._bucket, name, Config=self._one_part_at_a_time)

    def open(self, name: str) -> IO[bytes]:
        """Streams the object's body."""
        body: IO[bytes] = self._client.get_object(Bucket=self._bucket, Key=name)["Body"]
        return body

    def delete(self, name: str) -> None:
        """Removes the object, if it exists."""
        self._client.delete_object(Bucket=self._bucket, Key=name)

    def size(self, name: str) -> int | None:
        """None if there is no such object."""
        try:
            return int(self._client.head_object(Bucket=self._bucket, Key=name)["ContentLength"])
        except self._client.exceptions.ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] != 404:
                raise
            return None

    def ping(self) -> None:
        """Raises if the bucket cannot be reached."""
        self._prober.head_bucket(Bucket=self._bucket)
