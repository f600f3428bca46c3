"""Delta and Iceberg tables. The format's library says which rows are live, and we read them."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from scalable_hc import files
from scalable_hc.config import values
from scalable_hc.config.values import CATALOG
from scalable_hc.errors import ConfigError, InputError

METADATA_SUFFIXES = (".metadata.json", ".metadata.json.gz")


def format_at(path: str) -> str | None:
    """Return "Delta", "Iceberg" or "Hudi" if `path` names such a table."""
    if path.startswith(CATALOG) or path.endswith(METADATA_SUFFIXES):
        return "Iceberg"
    # The folder may be closed to this user. A fault that can pass is no answer.
    with suppress(InputError), files.explained(f"look for a table's log in {path}", InputError):
        if files.is_folder(f"{path}/_delta_log"):
            return "Delta"
        if files.is_folder(f"{path}/.hoodie"):
            return "Hudi"
        has_metadata = files.is_folder(f"{path}/metadata")
        if has_metadata and metadata_files(path):
            return "Iceberg"
    return None


def metadata_files(folder: str) -> list[str]:
    """Return the names of an Iceberg table's metadata files."""
    names = files.entries(f"{folder}/metadata")
    return [name for name in names if name.endswith(METADATA_SUFFIXES) and name[0] != "."]


def file_path(address: str) -> str:
    """Return our path for a file that a table's log names by its full address."""
    local = re.sub(r"^file:(//)?", "", address)
    try:
        return values.path(local)
    except ValueError as error:
        raise InputError(
            f"The table has files at an address that cannot be read: {error}"
        ) from None


@contextmanager
def needing(package: str, extra: str) -> Iterator[None]:
    """Say how to install a format's library if it cannot be imported."""
    try:
        yield
    except ImportError as error:
        install = "Install it"
        if package == "pyiceberg" and sys.version_info >= (3, 15):
            install = "Beyond Python 3.14 it may need a C compiler. Install it"
        raise ConfigError(
            f"This table needs {package} ({error}). "
            f"{install} with: pip install 'scalable-hc[{extra}]'"
        ) from None
