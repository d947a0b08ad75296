"""Loads each data set once, into a database of its own, and copies it to DuckDB on demand.

What derives from a data set (DuckDB's file, stock's answers) lies beside the cluster's data, so
it lives exactly as long as the cluster does.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import duckdb

from harness import db

FOLDER = Path(__file__).parent
TPCH_TABLES = ("region", "nation", "supplier", "customer", "part", "partsupp", "orders", "lineitem")
TPCHGEN = "tpchgen-cli"
SCRIPTS = {
    "generated": ["data.sql"],
    "nulls": ["data.sql", "nulls.sql"],
    "tpchgen": ["tpch_tables.sql", TPCHGEN],
    "tpch": ["tpch_tables.sql", TPCHGEN, "tpch_indexes.sql"],
    "events": ["events_data.sql"],
    "keys": ["keys_data.sql"],
    "key_types": ["key_types_data.sql"],
    "saas": ["saas_data.sql"],
    "large": ["large_data.sql"],
    "spilling": ["spilling_data.sql"],
}
COLUMNS = """SELECT attrelid::regclass::text, attname::text, format_type(atttypid, atttypmod)
    FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
    WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace AND attnum > 0 ORDER BY 1, attnum"""


def read_queries(file_name: str) -> dict[str, str]:
    parts = re.split(r"^-- name: (\w+)\n", (FOLDER / file_name).read_text(), flags=re.MULTILINE)
    return {
        name: sql.strip().rstrip(";") for name, sql in zip(parts[1::2], parts[2::2], strict=True)
    }


@dataclass(frozen=True)
class Dataset:
    kind: str
    scale: float

    def __str__(self) -> str:
        return f"{self.kind} data at scale {self.scale:g}"

    @property
    def database(self) -> str:
        return f"{self.kind}_{self.scale:g}".replace(".", "_")

    @property
    def derived(self) -> Path:
        return Path(os.environ["PGDATA"]).parent / "derived" / self.database

    def prepare(self) -> None:
        """Leaves the tables vacuumed and in shared buffers, with this build's SQL objects."""
        with db.connect() as admin:
            exists = "SELECT count(*) FROM pg_database WHERE datname = %s"
            if not db.scalar(admin, exists, self.database):
                self._load()
                admin.execute(f'ALTER DATABASE loading RENAME TO "{self.database}"')
        db.psql(
            self.database,
            """SET client_min_messages = warning;
            DROP EXTENSION IF EXISTS split_exec;
            CREATE EXTENSION split_exec;
            CREATE EXTENSION IF NOT EXISTS pg_prewarm;
            VACUUM (INDEX_CLEANUP on);
            SELECT pg_prewarm(oid) FROM pg_class
            WHERE relkind IN ('r', 'i') AND relnamespace = 'public'::regnamespace;""",
        )

    def _load(self) -> None:
        print(f"Loading {self}...", file=sys.stderr)
        shutil.rmtree(self.derived, ignore_errors=True)
        self.derived.mkdir(parents=True)
        db.create_database("loading")
        for script in SCRIPTS[self.kind]:
            if script == TPCHGEN:
                self._copy_from_tpchgen()
            else:
                db.psql("loading", (FOLDER / script).read_text(), scale=self.scale)
        db.psql("loading", "VACUUM (FREEZE, ANALYZE); CHECKPOINT;")

    def _copy_from_tpchgen(self) -> None:
        with tempfile.TemporaryDirectory(dir=self.derived) as work:
            subprocess.run([TPCHGEN, "csv", "-q", "-s", str(self.scale), "-o", work], check=True)
            for table in TPCH_TABLES:
                copy = ["psql", "-Xq", "loading", "-c", f"COPY {table} FROM STDIN CSV HEADER"]
                with Path(work, f"{table}.csv").open("rb") as rows:
                    subprocess.run(copy, stdin=rows, check=True)

    def duckdb_file(self) -> Path:
        path = self.derived / f"{duckdb.__version__}.duckdb"
        if not path.exists():
            print(f"Copying {self} to DuckDB...", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=self.derived) as work:
                self._copy_to_duckdb(Path(work, "new.duckdb"), Path(work, "rows.csv"))
                Path(work, "new.duckdb").rename(path)
        return path

    def _copy_to_duckdb(self, path: Path, csv: Path) -> None:
        """DuckDB has no padded type, and inet only in an extension, so both go over as text."""
        tables: dict[str, dict[str, str]] = {}
        with db.connect(self.database) as connection:
            for table, column, sql_type in connection.execute(COLUMNS):
                is_text = sql_type.startswith(("character", "inet"))
                tables.setdefault(table, {})[column] = "text" if is_text else sql_type
        with duckdb.connect(path) as peer:
            for table, columns in tables.items():
                casts = ", ".join(f"{name}::{sql_type}" for name, sql_type in columns.items())
                export = f"COPY (SELECT {casts} FROM {table}) TO STDOUT CSV"
                subprocess.run(["psql", "-Xq", self.database, "-o", csv, "-c", export], check=True)
                declared = ", ".join(f"{name} {sql_type}" for name, sql_type in columns.items())
                peer.execute(f"CREATE TABLE {table} ({declared})")
                peer.execute(f"COPY {table} FROM ? (FORMAT csv, HEADER false)", [str(csv)])
