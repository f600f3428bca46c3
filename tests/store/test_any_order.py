"""Commands in any order, on a store and its copy, among a user's own files.

`Expected` works out from the commands alone what each store must hold.
"""

import datetime
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import scalable_hc as shc
from tests.helpers import Workspace, customers

QUICK = {"micro.clusters": 8, "cut.stability": False, "checks.kept": None, "checks.drift": None}
CHOICE = st.integers(0, 11)  # picks among stores, runs or folders, however many there are
KEEP = st.sampled_from(["all", 1, 2])
NAMES = st.sampled_from(["part-20250331.parquet", "part-000001.parquet", "notes.txt"])


def pick(choices, choice):
    return list(choices)[choice % len(choices)]


@dataclass
class Expected:
    path: Path
    export: Path | None = None
    published: list[str] = field(default_factory=list)  # in the order of their last publishing
    weeks: dict[str, int] = field(default_factory=dict)  # of each run that must be there

    @property
    def week(self):
        return self.weeks[self.published[-1]]

    def publish(self, run_id, keep="all"):
        self.published = [*(other for other in self.published if other != run_id), run_id]
        while keep != "all" and len(self.published) > keep:
            del self.weeks[self.published.pop(0)]


class AnyOrder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.work = Workspace(tempfile.mkdtemp())
        self.stores = [Expected(self.work.store)]
        self.scored = self.work.folder / "scored"
        self.users_files = set()
        self.week = 0

    def teardown(self):
        shutil.rmtree(self.work.folder)

    def next_week(self):
        self.week += 1
        self.work.write(customers(200 + self.week, spread=1 + self.week / 100))

    def has_users_file(self, folder):
        return any(path.parent == folder for path in self.users_files)

    def attempt(self, store, command, week, publish, keep, export=None):
        """Call a command that makes a run. Only a user's file in the export may stop it."""
        try:
            run = command()
        except shc.ConfigError:
            assert self.has_users_file(export or store.export)
            return
        store.weeks[run.run_id] = week
        if publish:
            store.publish(run.run_id, keep)
            store.export = export or store.export

    @initialize(exports=st.sampled_from([True, True, False]), keep=KEEP)
    def first_run(self, exports, keep):
        self.next_week()
        self.job(0, shc.run, False, True, keep, "dashboard" if exports else None)

    @rule(
        choice=CHOICE,
        command=st.sampled_from([shc.update, shc.run]),
        is_new_week=st.booleans(),
        publish=st.booleans(),
        keep=KEEP,
        export=st.sampled_from([None, "dashboard", "crm"]),
    )
    def job(self, choice, command, is_new_week, publish, keep, export):
        store = pick(self.stores, choice)
        if is_new_week:
            self.next_week()
        day = datetime.date(2025, 1, 6) + datetime.timedelta(weeks=self.week)
        given = QUICK | {"input.path": self.work.table, "input.as_of": day}
        given |= {"output.path": store.path, "output.keep": keep}
        if command is shc.run:
            given["cut.k"] = 3 + choice % 3
        # A staged run's own export, which counts once it is published, has its own tests.
        folder = self.work.folder / f"{store.path.name}-{export}" if export and publish else None
        if folder:
            given |= {"output.export": folder, "output.replace": True}
        self.attempt(
            store, lambda: command(None, given, publish=publish), self.week, publish, keep, folder
        )

    @rule(choice=CHOICE, k=st.integers(2, 5), publish=st.booleans(), keep=KEEP)
    def cut(self, choice, k, publish, keep):
        store = pick(self.stores, choice)
        options = {"overrides": {"output.keep": keep}, "publish": publish}
        self.attempt(store, lambda: shc.cut(store.path, k, **options), store.week, publish, keep)

    @rule(choice=CHOICE, publish=st.booleans())
    def edit(self, choice, publish):
        store = pick(self.stores, choice)
        ids = [segment["id"] for segment in shc.load(store.path).summary["segments"]]
        change = {"merge": [ids[:2]]} if len(ids) > 2 else {"names": {ids[0]: f"No. {ids[0]}"}}
        options = change | {"publish": publish}
        self.attempt(store, lambda: shc.edit(store.path, **options), store.week, publish, "all")

    @rule(choice=CHOICE, run_choice=CHOICE)
    def publish(self, choice, run_choice):
        store = pick(self.stores, choice)
        run_id = pick(store.weeks, run_choice)
        is_staged, week_before = run_id not in store.published, store.week
        try:
            shc.publish(store.path, run_id)
        except shc.ConfigError:
            assert self.has_users_file(store.export)
        except shc.StoreError as refusal:
            has_stray = self.has_users_file(store.path / "runs" / run_id / "labels")
            is_outdated = store.weeks[run_id] != week_before or "its ids" in str(refusal)
            assert has_stray or (is_staged and is_outdated)
        else:
            assert not (is_staged and self.was_overtaken(store, run_id))
            store.publish(run_id)

    def was_overtaken(self, store, run_id):
        """Whether a later week has been published since this run was staged."""
        parent = shc.load(store.path, run_id).summary["parent_run"]
        return store.weeks[run_id] < store.week and store.weeks.get(parent) != store.week

    @rule(choice=CHOICE, into_export=st.booleans())
    def predict(self, choice, into_export):
        folder = (into_export and self.stores[0].export) or self.scored
        store = pick(self.stores, choice)
        given = {"output.replace": True, "checks.outside": None}
        try:
            shc.predict(store.path, self.work.table, folder, given)
        except shc.ConfigError:
            assert folder != self.scored or self.has_users_file(folder)

    @rule(choice=CHOICE, folder_choice=CHOICE, name=NAMES)
    def a_user_saves_a_file(self, choice, folder_choice, name):
        store = pick(self.stores, choice)
        places = [store.export, self.scored, store.path / "latest", store.path / "latest/labels"]
        folder = pick([place for place in places if place and place.exists()], folder_choice)
        path = folder.resolve() / name
        path.write_text("mine")
        self.users_files.add(path)

    @precondition(lambda self: any(self.has_users_file(store.export) for store in self.stores))
    @rule()
    def the_user_clears_the_exports(self):
        exports = [store.export for store in self.stores]
        for path in [path for path in self.users_files if path.parent in exports]:
            path.unlink()
            self.users_files.remove(path)

    @precondition(lambda self: len(self.stores) == 1)
    @rule(keeps_links=st.booleans())
    def copy_the_store(self, keeps_links):
        original = self.stores[0]
        copy = shutil.copytree(original.path, self.work.folder / "copy", symlinks=keeps_links)
        own = {"published": list(original.published), "weeks": dict(original.weeks)}
        self.stores.append(replace(original, path=copy, export=None, **own))
        files = (path for path in copy.rglob("*") if path.is_file())
        self.users_files |= {path for path in files if path.read_bytes() == b"mine"}

    def rows_in(self, folder):
        parts = sorted(set(Path(folder).glob("*.parquet")) - self.users_files)
        return pa.concat_tables(map(pq.read_table, parts))

    @invariant()
    def the_export_holds_the_published_labels(self):
        for store in self.stores:
            assert (store.path / "CURRENT").read_text().strip() == store.published[-1]
            if store.export:
                labels = self.rows_in(store.path / "runs" / store.published[-1] / "labels")
                assert self.rows_in(store.export).equals(labels)
                assert (store.export / "_SUCCESS").exists()

    @invariant()
    def no_users_file_is_gone(self):
        assert all(path.read_text() == "mine" for path in self.users_files)

    @invariant()
    def just_the_runs_to_be_kept_are_there(self):
        for store in self.stores:
            assert {run["run_id"] for run in shc.runs(store.path)} == store.weeks.keys()
            for run_id, week in store.weeks.items():
                assert len(self.rows_in(store.path / "runs" / run_id / "labels")) == 200 + week


TestAnyOrder = AnyOrder.TestCase
TestAnyOrder.settings = settings(max_examples=10, stateful_step_count=20)
