"""What users get back: a `Run`, from a command or from `load`."""

import html
import os
import shutil
import tempfile
import weakref
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from scalable_hc import files
from scalable_hc.config import values
from scalable_hc.errors import ConfigError, counted
from scalable_hc.store.folders import Store

if TYPE_CHECKING:
    import pyarrow as pa

    from scalable_hc.model import Model
    from scalable_hc.store.saved import Saved

Path = str | os.PathLike[str]


class TemporaryStore:
    """The owner of a store that goes when it does. Each `Run` of that store keeps it alive."""

    def make(self) -> str:
        with files.explained("make a temporary store"):
            path = values.path(tempfile.mkdtemp(prefix="scalable-hc-store-"))
        _TEMPORARY_STORES[path] = self
        weakref.finalize(self, self._delete, path, os.getpid())
        return path

    @staticmethod
    def _delete(path: str, maker: int) -> None:
        if os.getpid() == maker:  # A forked process has a copy of every object.
            shutil.rmtree(path, ignore_errors=True)


_TEMPORARY_STORES = weakref.WeakValueDictionary[str, TemporaryStore]()


class Run:
    """One finished run of a store. `summary` is the content of its summary.json.

    It can be given in place of its store's path, and is then also the run to start from.
    """

    def __init__(self, store: Store, summary: dict[str, Any]) -> None:
        self.store, self.summary = store, summary
        self.run_id: str = summary["run_id"]
        self.status: str = summary["status"]
        self.path = store.folder(self.run_id)
        self.labels_path: str = summary["labels_path"]
        self.report_path: str = summary["report_path"]
        self._kept_alive = _TEMPORARY_STORES.get(store.path)

    def __fspath__(self) -> str:
        return self.store.path

    def __repr__(self) -> str:
        rows = counted(self.summary["rows"], "row")
        return f"<Run {self.run_id}: {self.status}, {rows}, k={self.summary['k']}>"

    def _repr_html_(self) -> str | None:
        """Show the report in a frame, so that it and the notebook cannot reach each other."""
        if not files.exists(self.report_path):
            return None
        page = html.escape(files.read(self.report_path).decode())
        return (
            f'<iframe title="Report of run {html.escape(self.run_id)}" sandbox="allow-scripts" '
            f'style="width: 100%; height: 720px; border: 0" srcdoc="{page}"></iframe>'
        )

    @cached_property
    def labels(self) -> pa.Table:
        """All the labels, read into memory, in the order of the input's rows."""
        return _read([f"{self.labels_path}/{name}" for name in self.summary["label_files"]])

    @cached_property
    def segments(self) -> pa.Table:
        """A row for each segment of each level, as in segments.parquet."""
        return _read([f"{self.path}/segments.parquet"])

    @cached_property
    def saved(self) -> Saved:
        """All that the run keeps for later commands."""
        from scalable_hc.store.model_folder import load_model

        return load_model(self.path)

    @cached_property
    def model(self) -> Model:
        """The model, which gives other rows their segments."""
        return replace(self.saved.model, input_shape=self.saved.input_shape)

    def plot_dendrogram(
        self,
        ax: Any = None,
        *,
        leaves: int | None = 40,
        level: int | None = None,
        labels: Any = None,
    ) -> Any:
        """Draw the top of the tree: at most `leaves` branches, or `level` splits deep.

        `labels` has a text for each row of the run's labels, or maps segment ids to names.
        """
        from scalable_hc.report import plots

        def leaf_of_row() -> Any:
            return self.labels["micro_cluster"].to_numpy()

        outlier_share = self.saved.outliers.share
        return plots.plot_dendrogram(
            self.model, ax, leaves, level, labels, leaf_of_row, outlier_share
        )

    def plot_profiles(self, ax: Any = None) -> Any:
        """Draw the segments' means as a heat map beside the tree, in the most telling columns."""
        from scalable_hc.report import plots

        means = plots.means_of_run(self.model, self.saved.row_stats.without_outliers())
        return plots.plot_profiles(self.model, means, ax, self.saved.outliers.share)

    def plot_segments(self, ax: Any = None) -> Any:
        """Draw a sample of rows on the two main components, or on the only two features."""
        from scalable_hc.report import plots

        row_stats, segments = self.saved.row_stats.without_outliers(), self.model.segments_at()
        view = plots.project_kept_sample(row_stats)
        labels = segments[row_stats.sample_leaves[: plots.MAP_ROWS]]
        return plots.plot_segments(view, labels, self.model.levels[0].ids, ax)


def _read(paths: list[str]) -> pa.Table:
    import pyarrow as pa

    from scalable_hc.store.run_labels import opened_table

    parts = []
    for path in paths:
        with opened_table(path) as parquet:
            parts.append(parquet.read())
    return pa.concat_tables(parts)


def named_run(store: Path, run_id: str | None) -> str | None:
    """Return the id of the run that a caller has named, if any. A `Run` names itself."""
    return store.run_id if run_id is None and isinstance(store, Run) else run_id


def store_at(path: Path) -> Store:
    try:
        return Store(values.path(path))
    except ValueError as error:
        raise ConfigError(f"The store's path: {error}") from None


def load(store: Path, run_id: str | None = None) -> Run:
    """Return the published run of a store, or the run with this id."""
    opened = store_at(store)
    run = Run(opened, opened.summary(opened.resolve(named_run(store, run_id))))
    run.saved  # noqa: B018 - a damaged or newer model should fail here, not at its first use
    return run


def runs(store: Path) -> list[dict[str, Any]]:
    """Return the summaries of a store's runs, oldest first, each saying if it is `current`."""
    opened = store_at(store)
    summaries = list(opened.summaries())
    if not summaries:
        opened.resolve(None)  # This raises the error that says why there is no run.
    current = opened.current()
    return [summary | {"current": summary["run_id"] == current} for summary in reversed(summaries)]
