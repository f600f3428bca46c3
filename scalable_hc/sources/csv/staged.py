"""A CSV file as DuckDB gets it: local, unpacked, in UTF-8, and under a name that is no glob."""

import gzip
import io
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from scalable_hc.errors import InputError
from scalable_hc.sources import files

_COPY_BYTES = 4 << 20


class StagedFile:
    """The user's file at `path`, and the link or copy at `local_path` that DuckDB reads.

    Its scratch files are named `stem` and a suffix. `encoding` is `input.csv.encoding`.
    """

    def __init__(self, path: str, stem: str, encoding: str | None) -> None:
        self.path = path
        self.local_path = f"{stem}.csv"
        self._stem = stem
        self._encoding = encoding
        self._is_gzipped = path.lower().endswith(".gz")

    def stage(self) -> None:
        """Make `local_path`, with no more copying than is needed."""
        with files.explained(f"read {self.path}", InputError):
            if self._encoding:
                self.stage_tidied()
            elif self._is_gzipped or files.is_remote(self.path):
                with self._opened() as content, open(self.local_path, "wb") as copy:
                    shutil.copyfileobj(content, copy, _COPY_BYTES)
            else:
                os.symlink(self.path, self.local_path)

    def stage_tidied(self) -> None:
        """Make `local_path` a copy in UTF-8, with one kind of line end and no lines of spaces."""
        encoding = self._encoding or "utf-8"
        self.local_path = f"{self._stem}.tidy.csv"
        try:
            with (
                self._opened() as content,
                io.TextIOWrapper(content, encoding) as lines,
                open(self.local_path, "w", encoding="utf-8") as copy,
            ):
                copy.writelines("\n" if line.isspace() else line for line in lines)
        except UnicodeError:
            raise InputError(
                f"{self.path} is not text in {encoding}. Name its encoding, as in "
                "--set input.csv.encoding=cp1252 for Windows, or utf-16."
            ) from None

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """Yield the file's unpacked bytes. DuckDB 1.4 would take half a gzip file for the whole."""
        with pa.input_stream(files.open_file(self.path), None, _COPY_BYTES) as stored:
            try:
                yield gzip.GzipFile(fileobj=stored) if self._is_gzipped else stored
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise InputError(f"{self.path} is truncated or damaged: {error}.") from None
