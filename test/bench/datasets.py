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
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb

from bench import tpch_data
from bench.tpch_data import TPCHGEN
from harness import db

FOLDER = Path(__file__).parent
TPCH_INDEXES = "tpch_indexes.sql"
# Not in requirements.txt, since it brings another release of DuckDB than the one that is timed.
DSDGEN = "duckdb-extension-tpcds==2.0.0"
SCRIPTS = {
    "generated": ["data.sql"],
    "nulls": ["data.sql", "nulls.sql"],
    "serial": ["data.sql", "serial_data.sql"],
    "tpchgen": ["tpch_tables.sql", TPCHGEN],
    "tpch": ["tpch_tables.sql", TPCHGEN, TPCH_INDEXES],
    "tpcds": [DSDGEN],
    "events": ["events_data.sql"],
    "keys": ["keys_data.sql"],
    "key_types": ["key_types_data.sql"],
    "saas": ["saas_data.sql"],
    "large": ["large_data.sql"],
    "random": ["random_data.sql"],
    "spilling": ["spilling_data.sql"],
}
COLUMNS = """SELECT attrelid::regclass::text, attname::text, format_type(atttypid, atttypmod)
    FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
    WHERE relkind IN ('r', 'p') AND NOT relispartition AND relnamespace = 'public'::regnamespace
        AND attnum > 0 ORDER BY 1, attnum"""
ENUMS = """SELECT format('CREATE TYPE %s AS ENUM (%s)', enumtypid::regtype,
        string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder))
    FROM pg_enum GROUP BY enumtypid"""
# With these DuckDB divides, sorts and reads times as PostgreSQL does, and finds public.TABLE.
DUCKDB_SESSION = """SET integer_division = true;
    SET default_null_order = 'nulls_last_on_asc_first_on_desc';
    SET TimeZone = 'UTC';
    SET enable_progress_bar = false;
    SET autoinstall_known_extensions = false;
    CREATE TEMP MACRO app_now() AS timestamptz '2025-01-01 00:00 UTC'"""


def read_queries(file_name: str | Path) -> dict[str, str]:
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

    def queries(self, file_name: str) -> dict[str, str]:
        """TPC-DS's queries are generated with its data, so call prepare first."""
        return read_queries(self.derived / file_name if self.kind == "tpcds" else file_name)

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
            elif script == TPCH_INDEXES:
                tpch_data.run_side_by_side("loading", (FOLDER / script).read_text())
            elif script == DSDGEN:
                self._copy_from_dsdgen()
            else:
                db.psql("loading", (FOLDER / script).read_text(), scale=self.scale)
        db.psql("loading", "VACUUM (FREEZE, ANALYZE); CHECKPOINT;")

    def _copy_from_tpchgen(self) -> None:
        schema = (FOLDER / "tpch_tables.sql").read_text()
        with ThreadPoolExecutor(1) as pool:
            peer = pool.submit(tpch_data.load_duckdb, self._duckdb_path, schema, self.scale)
            tpch_data.load_postgres("loading", self.scale)
            peer.result()

    def _copy_from_dsdgen(self) -> None:
        with tempfile.TemporaryDirectory(dir=self.derived) as work:
            pip = [sys.executable, "-m", "pip", "-q", "--disable-pip-version-check"]
            subprocess.run([*pip, "install", "--target", work, DSDGEN], check=True)
            dsdgen = [sys.executable, str(FOLDER / "dsdgen.py"), str(self.scale), work]
            subprocess.run(dsdgen, env={**os.environ, "PYTHONPATH": work}, check=True)
            db.psql("loading", Path(work, "tables.sql").read_text())
            shutil.move(Path(work, "queries.sql"), self.derived)

    @contextmanager
    def connect_duckdb(self) -> Iterator[duckdb.DuckDBPyConnection]:
        with duckdb.connect(self._duckdb_file(), True, {"threads": db.CORES}) as peer:
            peer.execute(DUCKDB_SESSION)
            yield peer

    @property
    def _duckdb_path(self) -> Path:
        return self.derived / f"{duckdb.__version__}.duckdb"

    def _duckdb_file(self) -> Path:
        path = self._duckdb_path
        if not path.exists():
            print(f"Copying {self} to DuckDB...", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=self.derived) as work:
                self._copy_to_duckdb(Path(work, "new.duckdb"), Path(work, "rows.csv"))
                Path(work, "new.duckdb").rename(path)
        return path

    def _copy_to_duckdb(self, path: Path, csv: Path) -> None:
        tables: dict[str, dict[str, str]] = {}
        with db.connect(self.database) as connection:
            enums = connection.execute(ENUMS).fetchall()
            for table, column, sql_type in connection.execute(COLUMNS):
                tables.setdefault(table, {})[column] = duckdb_type(sql_type)
        with duckdb.connect(path) as peer:
            for (create_enum,) in enums:
                peer.execute(create_enum)
            peer.execute("CREATE SCHEMA public")
            for table, columns in tables.items():
                values = ", ".join(
                    f"to_json({name})" if sql_type.endswith("[]") else f"{name}::{sql_type}"
                    for name, sql_type in columns.items()
                )
                export = f"COPY (SELECT {values} FROM {table}) TO STDOUT CSV"
                subprocess.run(["psql", "-Xq", self.database, "-o", csv, "-c", export], check=True)
                declared = ", ".join(f"{name} {sql_type}" for name, sql_type in columns.items())
                peer.execute(f"CREATE TABLE {table} ({declared})")
                peer.execute(f"CREATE VIEW public.{table} AS FROM main.{table}")
                peer.execute(f"COPY {table} FROM ? (FORMAT csv, AUTO_DETECT false)", [str(csv)])


def duckdb_type(sql_type: str) -> str:
    """DuckDB has no padded type and no jsonb, and inet only in an extension."""
    if sql_type.startswith(("character", "inet")):
        return "text"
    return "json" if sql_type == "jsonb" else sql_type
