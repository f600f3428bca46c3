"""The weekly job: transactions to a customer table to `update`.

    python weekly.py --transactions 'transactions/*.parquet' --work /var/lib/segments

Transactions have the columns customer_id, order_id, ordered_at and amount. For other names or
features, edit the query. The exit code is that of `scalable-hc update`. The job leaves in --work:

    store/          every run. Merge, split and name its segments with `scalable-hc edit`, and
                    ask where a customer was with `scalable-hc history`. Edits last.
    current/        the published labels, at a fixed path for a dashboard
    moves/DATE/     the customers who moved, came or left in that week
    segments.sql    a query that gives the same segments to a table `customers`, in a warehouse
"""

import argparse
import datetime
import filecmp
import os
import signal
import sys
import tempfile
from pathlib import Path

import duckdb

import scalable_hc as shc

# Totals over all time grow every week, and would in the end be held back as drift.
WINDOW_DAYS = 365
CUSTOMERS = """
    SELECT customer_id,
           date_diff('day', max(ordered_at)::DATE, $as_of::DATE) AS recency_days,
           count(DISTINCT order_id) AS orders,
           sum(amount::DECIMAL(18, 4)) AS spend
    FROM read_parquet($transactions)
    WHERE customer_id IS NOT NULL
      AND ordered_at < $as_of::DATE AND ordered_at >= $as_of::DATE - $window::INTEGER
    GROUP BY customer_id
    ORDER BY customer_id
"""


def write_customers(transactions: str, as_of: datetime.date, path: Path) -> None:
    """Write the table whole or not at all, and leave it alone if it has not changed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        draft = Path(folder) / path.name
        values = {"transactions": transactions, "as_of": as_of, "window": WINDOW_DAYS}
        # By default DuckDB spills into the working folder, which under a scheduler is often /.
        with duckdb.connect(config={"temp_directory": f"{folder}/spill"}) as database:
            copy = f"COPY ({CUSTOMERS}) TO $draft (FORMAT parquet)"
            database.execute(copy, values | {"draft": str(draft)})
        if not (path.exists() and filecmp.cmp(draft, path, shallow=False)):
            os.replace(draft, path)


def write_moves(run: shc.Run, work: Path) -> None:
    """Write who moved in an update. A retry writes the same again, in place of what is there."""
    summary = run.summary
    if summary["command"] != "update":  # A first run or an edit is no week's change.
        return
    folder = work / "moves" / summary["as_of"]
    shc.moves(work / "store", folder, summary["parent_run"], run.run_id, {"output.replace": True})
    print(f"Moves: {folder}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--transactions", required=True, help="Parquet files, as a path or glob")
    parser.add_argument("--work", type=Path, required=True, help="for the table and the results")
    parser.add_argument("--as-of", type=datetime.date.fromisoformat, default=datetime.date.today())
    parser.add_argument("--config", type=Path, default=Path(__file__).with_name("weekly.yaml"))
    parser.add_argument("--dialect", default="duckdb", help="of segments.sql, such as postgres")
    options = parser.parse_args()

    # A schedule ends a job at its deadline with SIGTERM. Leaving this way deletes the drafts.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    customers = options.work / "customers.parquet"
    try:
        write_customers(options.transactions, options.as_of, customers)
        this_week = {
            "input.path": customers,
            "input.as_of": options.as_of,
            "output.path": options.work / "store",
            "output.export": options.work / "current",
        }
        run = shc.update(options.config, this_week)
        print(f"Run {run.run_id} is {run.status}. Report: {run.report_path}")
        write_moves(run, options.work)
        query = run.model.to_sql("customers", options.dialect)
        (options.work / "segments.sql").write_text(query, "utf-8")
    except (OSError, duckdb.Error, shc.ScalableHCError) as error:
        print(error, file=sys.stderr)
        return getattr(error, "exit_code", shc.InputError.exit_code)
    return 0


if __name__ == "__main__":
    sys.exit(main())
