"""What users get back: a `Run`, from a command or from `load`."""

import os
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from scalable_hc.config import values
from scalable_hc.errors import ConfigError
from scalable_hc.store.folders import Store

if TYPE_CHECKING:
    from scalable_hc.model import Model
    from scalable_hc.store.saved import Saved

Path = str | os.PathLike[str]


class Run:
    """One finished run of a store. `summary` is the content of its summary.json."""

    def __init__(self, store: Store, summary: dict[str, Any]) -> None:
        self.store, self.summary = store, summary
        self.run_id: str = summary["run_id"]
        self.status: str = summary["status"]
        self.path = store.folder(self.run_id)
        self.labels_path: str = summary["labels_path"]
        self.report_path: str = summary["report_path"]

    def __repr__(self) -> str:
        return f"<Run {self.run_id}: {self.status}, k={self.summary['k']}>"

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
        import pyarrow as pa

        from scalable_hc.report import plots
        from scalable_hc.store.run_labels import RunLabels

        def leaf_of_row() -> Any:
            parts = [
                group.read(["micro_cluster"]) for group in RunLabels.of_run(self.summary).groups
            ]
            return pa.concat_tables(parts)[0].to_numpy()

        return plots.plot_dendrogram(self.model, ax, leaves, level, labels, leaf_of_row)

    def plot_profiles(self, ax: Any = None) -> Any:
        """Draw the segments' means as a heat map beside the tree, in the most telling columns."""
        from scalable_hc.report import plots

        return plots.plot_profiles(
            self.model, plots.means_of_run(self.model, self.saved.row_stats), ax
        )

    def plot_segments(self, ax: Any = None) -> Any:
        """Draw a sample of rows on the two main components, or on the only two features."""
        from scalable_hc.report import plots

        row_stats, segments = self.saved.row_stats, self.model.segments_at()
        view = plots.project_kept_sample(row_stats)
        labels = segments[row_stats.sample_leaves[: len(view.x.values)]]
        return plots.plot_segments(view, labels, self.model.levels[0].ids, ax)


def store_at(path: Path) -> Store:
    try:
        return Store(values.path(path))
    except ValueError as error:
        raise ConfigError(f"The store's path: {error}") from None


def load(store: Path, run_id: str | None = None) -> Run:
    """Return the published run of a store, or the run with this id."""
    opened = store_at(store)
    run = Run(opened, opened.summary(opened.resolve(run_id)))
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
