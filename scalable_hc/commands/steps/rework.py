"""What `cut` and `edit` share: a new run from another's model and labels, without the input."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from scalable_hc import identity
from scalable_hc.commands.steps.finish import finish
from scalable_hc.commands.steps.outcome import Outcome
from scalable_hc.config.load import Overrides, load_config
from scalable_hc.engine import Progress
from scalable_hc.errors import StoreError
from scalable_hc.model import Model
from scalable_hc.passes.job import Job, started
from scalable_hc.result import Path, Run, load
from scalable_hc.store.export import check_exports
from scalable_hc.store.labels import SegmentColumns, relabel
from scalable_hc.store.saved import Saved

SETTABLE = (
    *("cut.stability", "output.export", "output.replace", "output.keep"),
    *("cut.min_share", "engine.scheduler", "engine.workers"),
)


@dataclass(frozen=True)
class Rework:
    """A job that starts from `source`. `saved` is what that run left, brought up to date."""

    job: Job
    source: Run
    saved: Saved

    @property
    def model(self) -> Model:
        return self.saved.model

    def finish(
        self, command: Sequence[str], model: Model, notes: Sequence[str], publish: bool
    ) -> Run:
        """Write the source's labels again under the new segments, and finish the run.

        `command` is the command's name, and the options that say what it changes.
        """
        job, source_folder = self.job, self.source.labels_path
        saved = replace(self.saved, model=model, settings=job.config)
        columns = SegmentColumns.of(model)
        task = partial(relabel, source_folder, f"{job.folder}/labels", saved.ids, columns)
        rows = sum(job.engine.map("label", task, saved.table.label_files))
        if rows != saved.table.rows:
            raise StoreError(f"{source_folder} is damaged: it holds {rows:,} rows of the run's.")
        name, *arguments = command
        if (min_share := job.config.cut.min_share) != self.saved.settings.cut.min_share:
            arguments += ["--set", f"cut.min_share={min_share}"]
        outcome = Outcome(name, saved, None, notes, self.source.run_id, arguments)
        return finish(job, outcome, publish)


@contextmanager
def reworking(
    store: Path, run_id: str | None, overrides: Overrides, progress: Progress | None
) -> Iterator[Rework]:
    """Start a job from the run with this id, or else from the published one."""
    source = load(store, run_id)
    before = source.saved
    # Where the earlier job ran, exported and pruned says nothing about this one.
    # The store itself knows its fixed export.
    output = {"path": source.store.path, "distance": before.settings.output.distance}
    settings = before.settings.model_dump(mode="json") | {"output": output, "engine": {}}
    config = load_config(settings, overrides)
    check_exports(config.output)
    with started(config, progress, source if run_id is None else None) as job:
        # Other segments do not mend what a check found in the rows, until a person accepts them.
        held_by = before.held_by
        if held_by and source.run_id in job.store.published():
            held_by = ()
        model = identity.caught_up(before.model, job.used_ids)
        yield Rework(job, source, replace(before, model=model, held_by=held_by))
