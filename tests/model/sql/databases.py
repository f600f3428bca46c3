"""DuckDB, SQLite and PostgreSQL on loopback, each able to load a table and run a query."""

import glob
import io
import os
import re
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

from tests.helpers import free_port


class DuckDB:
    dialect = "duckdb"

    def run(self, table, query):
        """Return the result of a query on a table named `the rows`."""
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        with duckdb.connect(config=offline) as database:
            database.register("the rows", table)
            database.execute("SET TimeZone = 'Asia/Tokyo'")
            return pa.table(database.sql(query)).to_pydict()


class SQLite:
    dialect = "sqlite"

    def run(self, table, query):
        plain = {"duration": pa.int64(), "decimal128": pa.float64(), "date32": pa.string()}
        columns = [
            c.cast(plain.get(re.match(r"\w+", str(c.type))[0], c.type)) for c in table.columns
        ]
        names = ", ".join('"' + name.replace('"', '""') + '"' for name in table.column_names)
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute(f'CREATE TABLE "the rows" ({names})')
            rows = zip(*(column.to_pylist() for column in columns), strict=True)
            places = ", ".join("?" * len(columns))
            database.executemany(f'INSERT INTO "the rows" VALUES ({places})', rows)
            found = database.execute(query)
            names = [column[0] for column in found.description]
            return dict(zip(names, map(list, zip(*found, strict=True)), strict=True))


class PostgreSQL:
    dialect = "postgres"

    def __init__(self, port):
        self.port = port

    def run(self, table, query):
        import pg8000.native

        with pg8000.native.Connection("tester", "127.0.0.1", "postgres", self.port) as server:
            server.run("BEGIN; SET TimeZone = 'Asia/Tokyo'")
            columns = ", ".join(_declared(server, field) for field in table.schema)
            server.run(f'CREATE TABLE "the rows" ({columns})')
            rows = zip(*table.to_pydict().values(), strict=True)
            text = "".join(",".join(map(_as_csv, row)) + "\n" for row in rows)
            server.run('COPY "the rows" FROM STDIN (FORMAT csv)', stream=io.BytesIO(text.encode()))
            found = server.execute_simple(query)
            names = [column["name"] for column in found.columns]
            return dict(zip(names, map(list, zip(*found.rows, strict=True)), strict=True))


def _declared(server, field):
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    name = '"' + field.name.replace('"', '""') + '"'
    if pa.types.is_struct(kind):
        server.run(f"CREATE TYPE fields AS ({', '.join(_declared(server, one) for one in kind)})")
    types = {"int": "bigint", "double": "float8", "float": "real", "bool": "boolean"}
    types |= {"duration": "interval", "list": "float8[]", "struct": "fields", "date": "date"}
    types |= {"timestamp": "timestamptz", "decimal": "numeric", "": "text"}
    return f"{name} {next(own for start, own in types.items() if str(kind).startswith(start))}"


def _as_csv(value):
    if value is None:
        return ""
    if isinstance(value, list):
        value = "{" + ",".join("NULL" if one is None else str(one) for one in value) + "}"
    if isinstance(value, dict):
        value = "(" + ",".join(map(_as_csv, value.values())) + ")"
    if hasattr(value, "total_seconds"):
        value = f"{value.total_seconds()} seconds"
    return '"' + str(value).replace('"', '""') + '"'


@contextmanager
def postgresql():
    """Start Debian's server. It refuses to run as root."""
    programs = glob.glob("/usr/lib/postgresql/*/bin/initdb")
    if not programs:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    user, port = "nobody" if os.getuid() == 0 else None, free_port()
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)

        def call(program, *arguments):
            line = [Path(programs[0]).with_name(program), "-D", f"{folder}/data", *arguments]
            subprocess.run(line, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        call("initdb", "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        call("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
        try:
            yield PostgreSQL(port)
        finally:
            call("pg_ctl", "stop", "-m", "immediate")
