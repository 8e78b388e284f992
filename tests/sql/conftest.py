"""The three engines, each as a function from rows and an expression to its values."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb
import polars as pl
import pytest

POSTGRES_TYPES = {
    pl.Float64: "float8",
    pl.Float32: "float4",
    pl.Int64: "bigint",
    pl.String: "text",
    pl.Enum: "text",
    pl.Boolean: "boolean",
    pl.Date: "date",
    pl.Datetime: "timestamp",
}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def on_duckdb(rows, expression):
    with duckdb.connect(config={"threads": 1}) as database:
        database.register("given", rows.with_row_index("place").to_arrow())
        return [
            row[0] for row in database.execute(f"SELECT {expression} FROM given ORDER BY place").fetchall()
        ]


def on_sqlite(rows, expression):
    rows = rows.with_columns(pl.selectors.temporal().cast(pl.String))
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE given ({', '.join(map(quoted, rows.columns))})")
        database.executemany(f"INSERT INTO given VALUES ({', '.join('?' * rows.width)})", rows.iter_rows())
        return [row[0] for row in database.execute(f"SELECT {expression} FROM given ORDER BY rowid")]


@pytest.fixture(scope="session")
def on_postgresql():
    """A server of its own, which listens only on a socket in a temporary folder."""
    installed = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if installed is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    programs = Path(installed).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments, text=None):
            done = subprocess.run(
                [programs / program, *arguments],
                input=text,
                cwd=folder,
                user=user,
                capture_output=True,
                encoding="utf-8",
            )
            assert done.returncode == 0, done.stderr[:1000]
            return done.stdout

        def query(rows, expression):
            columns = ", ".join(
                f"{quoted(name)} {POSTGRES_TYPES[kind.base_type()]}"
                + "tz" * bool(getattr(kind, "time_zone", 0))
                for name, kind in rows.schema.items()
            )
            script = (
                f"CREATE TEMPORARY TABLE given (place int, {columns});\nCOPY given FROM STDIN CSV;\n"
                f"{rows.with_row_index().write_csv(include_header=False)}\\.\n"
                f"SELECT {expression} FROM given ORDER BY place;"
            )
            lines = run(
                "psql", "-XqtA", "-vON_ERROR_STOP=1", "-h", folder, "-U", "test", "postgres", text=script
            )
            return [float(line) if line else None for line in lines.splitlines()]

        if user:
            shutil.chown(folder, user)
        run("initdb", "-D", "data", "-U", "test", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync")
        settings = f"-c listen_addresses='' -c jit=off -c fsync=off -k {folder}"
        run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", settings)
        try:
            yield query
        finally:
            run("pg_ctl", "stop", "-D", "data", "-m", "immediate")


@pytest.fixture(params=["duckdb", "postgresql", "sqlite"])
def engine(request):
    """A dialect, and its function."""
    own = {"duckdb": on_duckdb, "sqlite": on_sqlite}
    return request.param, own.get(request.param) or request.getfixturevalue("on_postgresql")
