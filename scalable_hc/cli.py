"""The `scalable-hc` command: arguments, progress and exit codes. No logic.

Commands import their work late, so that --help and a config error come at once.
"""

import csv
import errno
import gc
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, NoReturn

import typer

import scalable_hc
from scalable_hc import limits, terminal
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
AsOf = Annotated[str | None, typer.Option(metavar="DATE", help="The date that the rows describe.")]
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
    limits.check_address_space()  # before Arrow is imported, which picks its allocator


def _config_command(name: str, description: str) -> None:
    """Add `run` or `update`, which take the same options."""

    @app.command(name, help=description)
    def command(
        config: ConfigFile = None,
        input: Annotated[list[str] | None, _INPUT] = None,
        output: Annotated[str | None, _STORE] = None,
        k: K = None,
        as_of: AsOf = None,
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
        _label(getattr(scalable_hc, name), as_json, checked, publish=not no_publish)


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
    _label(scalable_hc.predict, as_json, store, input, output, _overrides(sets), run=run)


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
    _label(scalable_hc.cut, as_json, store, k, height, _overrides(sets), **options)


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

    groups, names = [ids.split(",") for ids in merge or []], parse_names(name or [])
    options = {"add": add, "input": input, "level": level, "run": run, "publish": not no_publish}
    _label(scalable_hc.edit, as_json, store, groups, split, names, _overrides(sets), **options)


@app.command()
def runs(store: StoreArgument, as_json: AsJson = False) -> None:
    """List a store's runs."""
    terminal.show(scalable_hc.runs(store), terminal.print_runs, as_json)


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
    from scalable_hc.store import saved

    explanation = _call(scalable_hc.explain, store, input, id, _overrides(sets), run=run)
    terminal.show(saved.as_json(explanation), terminal.print_explanation, as_json)


@app.command()
def history(store: StoreArgument, id: Id, as_json: AsJson = False) -> None:
    """Show one id's segment in each published run."""
    records = _call(scalable_hc.history, store, id)
    terminal.show(records, terminal.print_history, as_json)


_FROM = typer.Option("--from", metavar="RUN", help="Default: the run before --to.")
_TO = typer.Option("--to", metavar="RUN", help="Default: the published run.")


@app.command()
def moves(
    store: StoreArgument,
    output: NewFolder,
    from_run: Annotated[str | None, _FROM] = None,
    to_run: Annotated[str | None, _TO] = None,
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Write the ids that moved, came or left between two runs."""
    found = _with_progress(scalable_hc.moves, store, output, from_run, to_run, _overrides(sets))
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
    names = [name for line in csv.reader(columns, skipinitialspace=True) for name in line]
    records = _with_progress(scalable_hc.profile, store, input, names, _overrides(sets), run=run)
    terminal.show(records, terminal.print_profile, as_json)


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

    _label(demo, as_json, output)


def _overrides(sets: list[str] | None) -> dict[str, Any]:
    from scalable_hc.config.load import parse_assignments

    return parse_assignments(sets or [])


def _call(command: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call a command that reads rows. Its imports are done, so garbage is collected again."""
    gc.freeze()  # Sweeping the imported objects again and again would cost a tenth of a second.
    gc.enable()
    return command(*arguments, **options)


def _with_progress(command: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    with terminal.showing_progress() as progress:
        return _call(command, *arguments, progress=progress, **options)


def _label(command: Callable[..., Any], as_json: bool, *arguments: Any, **options: Any) -> None:
    """Call a command that labels rows, and print its segments even if it is held back."""
    try:
        result = _with_progress(command, *arguments, **options)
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
    terminal.show_log()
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
