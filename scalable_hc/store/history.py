"""history.json: what a store must remember that its run folders do not show."""

import json
from dataclasses import asdict, dataclass, field

from scalable_hc import files
from scalable_hc.errors import StoreError

_NAME = "history.json"


@dataclass(frozen=True)
class History:
    """The past of a store, written each time that CURRENT moves. It outlasts the runs.

    `next_id` and `births` are the fields of `model.UsedIds`. They cover the run that is
    about to be published, which `published` does not.
    """

    published: list[str]  # each run that CURRENT has named, oldest first; a run can repeat
    next_id: int  # above every segment id that those runs have used
    births: dict[int, str] = field(default_factory=dict)  # by id, a fingerprint of its segment


def read_history(folder: str) -> History | None:
    path = f"{folder}/{_NAME}"
    with files.explained(f"read {path}"):
        try:
            text = files.read(path)
        except FileNotFoundError, NotADirectoryError:
            return None
    try:
        fields = json.loads(text)
        return History(
            published=[str(run_id) for run_id in fields["published"]],
            next_id=int(fields["next_id"]),
            births={int(id_): str(key) for id_, key in fields.get("births", {}).items()},
        )
    except ValueError, TypeError, KeyError, AttributeError:
        raise StoreError(
            f"{path} is damaged. Delete it, and runs count as published in the order they began."
        ) from None


def write_history(folder: str, history: History) -> None:
    files.write(f"{folder}/{_NAME}", json.dumps(asdict(history), indent=2) + "\n")
    files.sync_folder(folder)


def remove_history(folder: str) -> None:
    files.remove(f"{folder}/{_NAME}")
