"""The `scalable-hc` command: arguments, progress and exit codes. No logic.

Commands import their work late, so that --help and a config error come at once.
"""

import csv
import errno
import gc
import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, NoReturn

import typer

import scalable_hc
from scalable_hc import limits
from scalable_hc.errors import HeldBack, ScalableHCError, TryAgain

_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

app = typer.Typer(
    help="Hierarchical clustering for Parquet tables far too big for it.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    # Python would flush only as it exits, which is too late to report a failure.
    result_callback=lambda *_, **__: sys.stdout.flush(),
)

# Arguments and options that several commands take.
_INPUT = typer.Option(
    "--input",
    metavar="PATH",
    help="Parquet, CSV, Delta or Iceberg, here or in a cloud. Repeatable.",
)
_STORE = typer.Option("--output", metavar="STORE", help="The store's folder.")
_K = typer.Option("-k", metavar="K", help="Segments: auto, 8, the best of 5..8, or levels 4,12.")
K = Annotated[str | None, _K]
ConfigFile = Annotated[str | None, typer.Argument(metavar="[CONFIG]", help="A YAML config.")]
StoreArgument = Annotated[str, typer.Argument(metavar="STORE", help="The store's folder.")]
NewFolder = Annotated[str, typer.Option("--output", metavar="FOLDER", help="New or empty.")]
Sets = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A dotted key and a YAML value. Repeatable."),
]
FromRun = Annotated[
    str | None, typer.Option("--run", metavar="RUN", help="Use this run, not the published one.")
]
Id = Annotated[list[str], typer.Option("--id", metavar="X", help="One for each id column.")]
NoPublish = Annotated[bool, typer.Option("--no-publish", help="Write the run, but stage it.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the summary instead of the table.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(scalable_hc.__version__, flush=True)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _config_command(name: str, description: str) -> None:
    """Add `run` or `update`, which take the same options."""

    @app.command(name, help=description)
    def command(
        config: ConfigFile = None,
        input: Annotated[list[str] | None, _INPUT] = None,
        output: Annotated[str | None, _STORE] = None,
        k: K = None,
        as_of: Annotated[
            str | None, typer.Option(metavar="DATE", help="The date that the rows describe.")
        ] = None,
        sets: Sets = None,
        no_publish: NoPublish = False,
        as_json: AsJson = False,
    ) -> None:
        from scalable_hc.config.load import load_config

        shortcuts = {
            "input.path": input or None,
            "input.as_of": as_of,
            "output.path": output,
            "cut.k": k,
        }
        given = {key: value for key, value in shortcuts.items() if value is not None}
        checked = load_config(config, _overrides(sets) | given)
        _work(getattr(scalable_hc, name), as_json, checked, publish=not no_publish)


_config_command("run", "Build a fresh tree and label every row.")
_config_command("update", "Label today's rows with the published model, keeping segment ids.")


@app.command()
def predict(
    store: StoreArgument,
    input: Annotated[list[str], _INPUT],
    output: NewFolder,
    run: FromRun = None,
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Label new rows with the model as it stands."""
    _work(scalable_hc.predict, as_json, store, input, output, _overrides(sets), run=run)


@app.command()
def cut(
    store: StoreArgument,
    k: K = None,
    height: Annotated[float | None, typer.Option(metavar="H", help="Instead of -k.")] = None,
    run: FromRun = None,
    sets: Sets = None,
    no_publish: NoPublish = False,
    as_json: AsJson = False,
) -> None:
    """Cut the published tree elsewhere, without reading the input."""
    options = {"run": run, "publish": not no_publish}
    _work(scalable_hc.cut, as_json, store, k, height, _overrides(sets), **options)


_ADD = typer.Option(metavar="N", help="A candidate to make a segment of. Repeatable.")
_MERGE = typer.Option(metavar="IDS", help="Segments to join, as in 1,5. Repeatable.")
_SPLIT = typer.Option(metavar="ID", help="A segment to split in two. Repeatable.")
_NAME = typer.Option(metavar="ID=NAME", help="As in 4=Champions; 4= removes it. Repeatable.")
_LEVEL = typer.Option(metavar="K", help="Give the names to the nested level with K segments.")


@app.command()
def edit(
    store: StoreArgument,
    merge: Annotated[list[str] | None, _MERGE] = None,
    split: Annotated[list[str] | None, _SPLIT] = None,
    name: Annotated[list[str] | None, _NAME] = None,
    level: Annotated[int | None, _LEVEL] = None,
    add: Annotated[list[str] | None, _ADD] = None,
    input: Annotated[list[str] | None, _INPUT] = None,
    run: FromRun = None,
    sets: Sets = None,
    no_publish: NoPublish = False,
    as_json: AsJson = False,
) -> None:
    """Merge, split, name and add segments. Only adding reads the input."""
    from scalable_hc.config.edits import parse_names

    edits = {
        "merge": [ids.split(",") for ids in merge or []],
        "split": split,
        "add": add,
        "input": input,
        "names": parse_names(name or []),
        "level": level,
    }
    options = {"overrides": _overrides(sets), "run": run, "publish": not no_publish}
    _work(scalable_hc.edit, as_json, store, **edits, **options)


@app.command()
def runs(store: StoreArgument, as_json: AsJson = False) -> None:
    """List a store's runs."""
    from scalable_hc import terminal

    summaries = scalable_hc.runs(store)
    if as_json:
        print(json.dumps(summaries, indent=2))
    else:
        terminal.print_runs(summaries)


@app.command()
def explain(
    store: StoreArgument,
    input: Annotated[list[str], _INPUT],
    id: Id,
    run: FromRun = None,
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Show what puts one id's row in its segment, and not in the runner-up."""
    from scalable_hc import terminal
    from scalable_hc.store import saved

    with terminal.showing_progress():
        explanation = _call(scalable_hc.explain, store, input, id, _overrides(sets), run=run)
    terminal.print_explanation(saved.as_json(explanation), as_json)


@app.command()
def history(store: StoreArgument, id: Id, as_json: AsJson = False) -> None:
    """Show one id's segment in each published run."""
    from scalable_hc import terminal

    with terminal.showing_progress():
        records = _call(scalable_hc.history, store, id)
    terminal.print_history(records, as_json)


@app.command()
def moves(
    store: StoreArgument,
    output: NewFolder,
    from_run: Annotated[
        str | None, typer.Option("--from", metavar="RUN", help="Default: the run before --to.")
    ] = None,
    to_run: Annotated[
        str | None, typer.Option("--to", metavar="RUN", help="Default: the published run.")
    ] = None,
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Write the ids that moved, came or left between two runs."""
    from scalable_hc import terminal

    with terminal.showing_progress() as progress:
        options = {"overrides": _overrides(sets), "progress": progress}
        found = _call(scalable_hc.moves, store, output, from_run, to_run, **options)
    terminal.print_moves(found.summary, as_json)


@app.command()
def profile(
    store: StoreArgument,
    input: Annotated[list[str], _INPUT],
    columns: Annotated[list[str], typer.Option(metavar="A,B", help="Repeatable.")],
    run: FromRun = None,
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Show another table's columns by segment, joined by id."""
    from scalable_hc import terminal

    names = [name for line in csv.reader(columns, skipinitialspace=True) for name in line]
    with terminal.showing_progress() as progress:
        options = {"overrides": _overrides(sets), "run": run, "progress": progress}
        records = _call(scalable_hc.profile, store, input, names, **options)
    terminal.print_profile(records, as_json)


@app.command()
def sql(
    store: StoreArgument,
    table: Annotated[str, typer.Option("--table", metavar="NAME", help="The table to read.")],
    dialect: Annotated[
        str, typer.Option("--dialect", metavar="NAME", help="Such as postgres or snowflake.")
    ] = "duckdb",
    run: FromRun = None,
) -> None:
    """Print a query that gives a table's rows their segments."""
    query = scalable_hc.load(store, run).model.to_sql(table, dialect)
    sys.stdout.buffer.write(f"{query}\n".encode())


@app.command()
def publish(
    store: StoreArgument,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, as `runs` lists it.")],
) -> None:
    """Publish a held, staged or earlier run."""
    from scalable_hc import terminal

    with terminal.showing_progress():
        published = _call(scalable_hc.publish, store, run)
    print(f"Published {published.run_id}.")


@app.command()
def init(
    input: Annotated[list[str], _INPUT], output: Annotated[str, _STORE] = "store", sets: Sets = None
) -> None:
    """Print a commented config: each column, its role and the reason."""
    from scalable_hc.commands.init import init

    config = _call(init, input, output, _overrides(sets))
    sys.stdout.buffer.write(config.encode())


@app.command()
def demo(output: Annotated[str, _STORE] = "demo-store", as_json: AsJson = False) -> None:
    """Make a customer table and run on it."""
    from scalable_hc.commands.demo import demo

    _work(demo, as_json, output)


def _overrides(sets: list[str] | None) -> dict[str, Any]:
    from scalable_hc.config.load import parse_assignments

    return parse_assignments(sets or [])


def _call(command: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call a command that reads rows. Its imports are done, so garbage is collected again."""
    gc.freeze()  # Sweeping the imported objects again and again would cost a tenth of a second.
    gc.enable()
    return command(*arguments, **options)


def _work(command: Callable[..., Any], as_json: bool, *arguments: Any, **options: Any) -> None:
    """Call a command that labels rows, with progress, and print its segments even if held back."""
    from scalable_hc import terminal

    limits.check_address_space()
    try:
        with terminal.showing_progress() as progress:
            result = _call(command, *arguments, progress=progress, **options)
    except HeldBack as held:
        if held.run is not None:
            terminal.print_result(held.run, as_json)
        raise
    terminal.print_result(result, as_json)


def _exit_with(error: ScalableHCError) -> NoReturn:
    lead = {HeldBack: "Held back", TryAgain: "Try again later"}.get(type(error), "Error")
    with suppress(OSError):  # Its log may be on a full disk.
        print(f"{lead}: {error}", file=sys.stderr)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python would try once more, and change the exit code.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(error.exit_code)


def main() -> None:
    # Dask owns the threads; idle BLAS threads would only spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # It would search every package for one.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    gc.disable()  # for the imports, until `_call`
    try:
        app(prog_name="scalable-hc")
    except ScalableHCError as error:
        _exit_with(error)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _DISK_IS_FULL:
            _exit_with(TryAgain(f"Cannot write the output: {error.strerror}"))
        lack_of_memory = limits.as_lack_of_memory(error)
        if lack_of_memory is None:
            raise
        _exit_with(lack_of_memory)
    finally:
        gc.freeze()  # The process is ending, so its last sweep would be wasted.
