"""What the command shows: progress and logs on stderr, results on stdout."""

import json
import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.cells import cell_len

from scalable_hc import wording
from scalable_hc.errors import command_to_add, counted, listing
from scalable_hc.wording import amount, estimate_in_words, outcome_name, percent, shortened

_PASSES = ("survey", "gather", "neighbours", "label", "predict", "export", "moves", "profile")
_MOST_SEGMENTS = 100
_WEAK_STABILITY = 0.5  # as on the page
# Control characters, line breaks, overrides of the text's direction, and bytes that were no text
_STEERING = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

type Record = dict[str, Any]


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because live progress bars replace the stream.
        print(_printable(record.getMessage()), file=sys.stderr)


def show_log() -> None:
    logger = logging.getLogger("scalable_hc")
    logger.setLevel(logging.INFO)
    logger.addHandler(_ToStderr())


def _print_line(name: str, done: int, total: int) -> None:
    if name in _PASSES and done and done * 4 // total > (done - 1) * 4 // total:
        print(f"{name}: {done:,} of {counted(total, 'piece')}", file=sys.stderr)


@contextmanager
def showing_progress() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a listener that shows bars on a terminal, and plain lines otherwise."""
    if not sys.stderr.isatty():
        yield _print_line
        return
    from rich import progress as rich
    from rich.console import Console

    columns = (rich.BarColumn(), rich.MofNCompleteColumn(), rich.TimeElapsedColumn())
    with rich.Progress("{task.description}", *columns, console=Console(stderr=True)) as bars:
        tasks: dict[str, rich.TaskID] = {}

        def advance(name: str, done: int, total: int) -> None:
            if name not in _PASSES:
                return
            if name not in tasks:
                tasks[name] = bars.add_task(name)
            (bars.update if done else bars.reset)(tasks[name], completed=done, total=total)

        yield advance


def show[T](result: T, print_table: Callable[[T], None], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        print_table(result)


def print_result(result: Any, as_json: bool) -> None:
    """Print a run or a prediction. Standard output stays one table, with a line a segment."""
    summary = result.summary
    show(summary, _print_segments, as_json)
    lines = [] if as_json else _rules(summary["segments"])
    for one in summary.get("candidates", []):
        command = command_to_add(result.store.path, summary, one["number"])
        lines.append(f"A new group, {percent(one['share'], 1)} of the rows: {one['description']}")
        lines.append(f"  To make it a segment: {command}")
    labels = f"Labels: {summary['labels_path']}"
    if "report_path" in summary:
        _print_below(*lines, *_outcome(summary), labels, f"Report: {summary['report_path']}")
    else:
        _print_below(*lines, labels)


def _outcome(summary: Record) -> list[str]:
    lines = [f"Features: {listing(summary['features'], 8)}"]
    unused = [c for c in summary["columns"] if c["role"] == "left out"]
    outcomes = {outcome["column"]: outcome for outcome in summary.get("outcomes", ())}
    profiled = [c["name"] for c in summary["columns"] if c["role"] == "profile"]
    profiled = [name for name in profiled if name not in outcomes]
    if profiled:
        lines.append(f"Only profiled, not clustered on: {listing(profiled, 8)}")
    if unused:
        lines.append("Left out: " + listing((f"{c['name']} ({c['reason']})" for c in unused), 4))
    lines += map(wording.outcome_in_words, outcomes.values())
    if summary["status"] != "unchanged":  # If so, the summary is that of an earlier job.
        lines += _choices_and_changes(summary)
    size = f"{counted(summary['rows'], 'row')} in {counted(summary['k'], 'segment')}"
    if summary.get("outliers"):
        size += f", with {counted(summary['outliers'], 'outlier')}"
    if summary.get("duplicates"):
        size += f", with {counted(summary['duplicates'], 'duplicate')}"
    return [*lines, f"Run {summary['run_id']} is {summary['status']}: {size}."]


def _choices_and_changes(summary: Record) -> list[str]:
    """Return what this job chose, which leaves out what it took over, and how many ids stayed."""
    lines, tree, command = [], summary["tree"], summary["command"]
    if command == "run" and tree.get("linkage_reason"):
        lines.append(f"linkage = {tree['linkage']}. {tree['linkage_reason']}")
    if command in ("run", "cut") and summary["suggestion"]["chosen"]:
        lines.append(f"k = {summary['k']}. {summary['suggestion']['reason']}")
    weak = {id_: s for id_, s in _stabilities(summary).items() if round(s, 2) < _WEAK_STABILITY}
    if weak:
        found = listing((f"{id_} ({stability:.2f})" for id_, stability in weak.items()), 8)
        lines.append(f"Weak segments, whose rows part when the tree is rebuilt: {found}.")
    kept = (summary["changes"] or {}).get("kept")
    if kept is not None:
        lines.append(f"{percent(kept, 1)} of ids kept their segment.")
    return lines


def _print_segments(summary: Record) -> None:
    levels = summary.get("levels", [summary])
    for level in levels:
        shown = level["segments"][:_MOST_SEGMENTS]
        figures, words = _columns_of_figures(shown), _columns_of_words(shown)
        header, *rows = map(list, zip(*figures, *words, strict=True))
        if len(levels) > 1:
            print(f"k = {level['k']}")
        _print_table(header, rows, n_of_words=len(words))
        if level["k"] > len(shown):
            print(f"and {level['k'] - len(shown):,} more, in segments.parquet")


def _columns_of_figures(segments: list[Record]) -> list[list[str]]:
    """Return columns, each with its heading first."""
    columns = [["segment", *(str(segment["id"]) for segment in segments)]]
    if any(segment.get("name") for segment in segments):
        columns.append(["name", *(segment["name"] or "" for segment in segments)])
    columns.append(["rows", *(f"{segment['rows']:,}" for segment in segments)])
    columns.append(["share", *(percent(segment["share"], 1) for segment in segments)])
    for at, first in enumerate(segments[0].get("outcomes", ())):
        words = [
            estimate_in_words(s["outcomes"][at]) if s["outcomes"] else ("-",) * 3 for s in segments
        ]
        columns += map(
            list, zip((outcome_name(first), "95% interval", "lift"), *words, strict=True)
        )
    for name in segments[0].get("means", ()):
        means = [segment["means"][name] for segment in segments]
        columns.append([name, *("-" if mean is None else amount(mean) for mean in means)])
    return columns


def _columns_of_words(segments: list[Record]) -> list[list[str]]:
    columns = [["description", *(segment["description"] for segment in segments)]]
    keywords = [segment.get("keywords", []) for segment in segments]
    # Where a vector is the feature, the descriptions are made of the keywords already.
    leading = (", ".join(words[:3]) for words in keywords)
    if any(words not in s["description"] for words, s in zip(leading, segments, strict=True)):
        columns.append(["keywords", *map(", ".join, keywords)])
    texts = [" ".join((segment.get("central_text") or "").split()) for segment in segments]
    if any(texts):
        columns.append(["most central text", *texts])
    return columns


def _rules(segments: list[Record]) -> list[str]:
    lines = []
    for segment in segments[:_MOST_SEGMENTS]:
        if rule := segment.get("rule"):
            precision, recall = segment["rule_precision"], segment["rule_recall"]
            figures = f"{segment['id']:>7}  {percent(precision):>9}  {percent(recall):>6}"
            mark = "  (weak)" if wording.is_weak(precision, recall) else ""
            lines.append(f"{figures}  {rule}{mark}")
    key = [
        "Precision: how many of the rows that meet the rule are in the segment.",
        "Recall: how many of the segment's rows meet the rule.",
    ]
    return ["segment  precision  recall  rule", *lines, *key, ""] if lines else []


def print_runs(summaries: list[Record]) -> None:
    header = ["run", "command", "status", "rows", "k", "variance", "stability", "outcome"]
    _print_table([*header, "features", ""], list(map(_row_of_run, summaries)), n_of_words=2)


def _row_of_run(run: Record) -> list[str]:
    variance = run["quality"]["variance_explained"]
    weakest = min(_stabilities(run).values(), default=None)
    outcomes = [one for one in run.get("outcomes", [])[:1] if one["explained"] is not None]
    failed = [f"failed {check['name']}" for check in run["checks"] if not check["passed"]]
    return [
        *(run["run_id"], run["command"], run["status"], f"{run['rows']:,}", str(run["k"])),
        "-" if variance is None else percent(variance),
        "-" if weakest is None else f"{weakest:.2f}",
        listing(f"{percent(one['explained'])} of {one['column']}" for one in outcomes) or "-",
        listing(run["features"], 4),
        "current" if run["current"] else listing(failed),
    ]


def _stabilities(run: Record) -> dict[int, float]:
    return {s["id"]: s["stability"] for s in run["segments"] if s["stability"] is not None}


def print_history(records: list[Record]) -> None:
    rows = [[one["as_of"], one["run_id"], one["command"], _segment_in(one)] for one in records]
    _print_table(["as_of", "run", "command", "segment"], rows)


def print_moves(summary: Record, as_json: bool) -> None:
    show(summary, _print_largest_moves, as_json)
    runs = [f"{summary[end]['run_id']} (as of {summary[end]['as_of']})" for end in ("from", "to")]
    counts = f"{summary['moved']:,} moved, {summary['came']:,} came and {summary['left']:,} left."
    _print_below(f"From run {runs[0]} to {runs[1]}:", counts, f"Moves: {summary['path']}")


def _print_largest_moves(summary: Record) -> None:
    largest = summary["moves"][:_MOST_SEGMENTS]
    rows = [[f"{m['ids']:,}", _segment_in(m, "_before"), _segment_in(m)] for m in largest]
    _print_table(["ids", "from", "to"], rows)


def print_profile(records: list[Record]) -> None:
    rows = []
    for one in records:
        sizes = percent(one["matched"] / one["ids"]), f"{one['rows']:,}"
        rows.append([_segment_in(one), *sizes, *estimate_in_words(one), outcome_name(one)])
    _print_table(["segment", "matched", "rows", "mean", "95% interval", "lift", "column"], rows)


def print_explanation(found: Record) -> None:
    own, rival = _segment_in(found), f"{found['runner_up']} {found['runner_up_name'] or ''}".strip()
    header = ["column", "value", f"usual in {own}", f"usual in {rival}", "contribution"]
    records = found["contributions"]
    # Unless the centres decide, the contributions follow from each segment's nearest part.
    has_parts = any(one["nearest_in_runner_up"] != one["usual_in_runner_up"] for one in records)
    parts = ["nearest", "nearest_in_runner_up"] if has_parts else []
    header += [f"nearest in {own}", f"nearest in {rival}"] if has_parts else []
    rows = [
        [
            *(one["column"], _value(one["value"]), _value(one["usual"], one["share"])),
            _value(one["usual_in_runner_up"], one["share_in_runner_up"]),
            f"{one['contribution']:+.2f}",
            *(_value(one[key]) for key in parts),
        ]
        for one in records
    ]
    _print_table(header, rows, n_of_words=0)
    sides = f"Segment {own}, ahead of {rival} by a margin of {found['margin']:.2f}."
    if found["segment"] == -1:
        sides = f"An outlier, by a margin of {found['margin']:.2f}. The nearest segment is {rival}."
    elif found["runner_up"] == -1:
        sides = f"Segment {own} is the only one."
    _print_below(f"{sides} Oddness: {found['oddness']:.2f}.")


def _value(value: float | str | None, share: float | None = None) -> str:
    text = (
        "-" if value is None else shortened(value) if isinstance(value, str) else amount(value, 4)
    )
    return text if share is None else f"{text} ({percent(share)} as this row)"


def _segment_in(record: Record, suffix: str = "") -> str:
    segment, name = record[f"segment{suffix}"], record[f"segment_name{suffix}"]
    return "-" if segment is None else f"{segment} {name or ''}".rstrip()


def _print_below(*lines: str) -> None:
    """Print on stderr what belongs under a table."""
    sys.stdout.flush()
    print("", *map(_printable, lines), sep="\n", file=sys.stderr)


def _print_table(header: list[str], rows: list[list[str]], n_of_words: int = 1) -> None:
    """Print one line for each row, never wrapped or cut, so that logs can be searched.

    The last `n_of_words` columns are set flush left, and the others flush right.
    """
    lines = [list(map(_printable, row)) for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for cells in lines:
        padded = []
        for at, cell in enumerate(cells):
            padding = " " * (widths[at] - cell_len(cell))
            padded.append(padding + cell if at < len(cells) - n_of_words else cell + padding)
        text = "  ".join(padded).rstrip()
        print(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))


def _printable(text: str) -> str:
    """Keep control characters in users' text from steering the terminal."""
    return _STEERING.sub(lambda match: ascii(match[0])[1:-1], text)
