"""dsdgen.py SCALE FOLDER: writes TPC-DS's tables.sql, a CSV file for each table, and queries.sql.

They come from DuckDB's tpcds extension, which loads only into the release that it was built for.
So datasets.py runs this as a program of its own, with that release on its path.
"""

import sys
from importlib.metadata import files
from pathlib import Path

import duckdb

# A dimension's primary key is its first column.
FACT_KEYS = {
    "catalog_returns": "cr_item_sk, cr_order_number",
    "catalog_sales": "cs_item_sk, cs_order_number",
    "inventory": "inv_date_sk, inv_item_sk, inv_warehouse_sk",
    "store_returns": "sr_item_sk, sr_ticket_number",
    "store_sales": "ss_item_sk, ss_ticket_number",
    "web_returns": "wr_item_sk, wr_order_number",
    "web_sales": "ws_item_sk, ws_order_number",
}
TABLES = """SELECT table_name, first(column_name ORDER BY ordinal_position),
        string_agg(column_name || ' ' || replace(data_type, 'BIGINT', 'INTEGER'), ', '
                   ORDER BY ordinal_position)
    FROM information_schema.columns GROUP BY ALL ORDER BY ALL"""


def generate(scale: float, folder: Path) -> None:
    package = files("duckdb-extension-tpcds") or []
    (extension,) = (file.locate() for file in package if file.suffix == ".duckdb_extension")
    with duckdb.connect(folder / "generated.duckdb") as generator:
        generator.execute(f"LOAD '{extension}'")
        generator.execute("SET enable_progress_bar = false")
        generator.execute(f"CALL dsdgen(sf = {scale})")
        with (folder / "tables.sql").open("w") as script:
            for table, first_column, columns in generator.execute(TABLES).fetchall():
                csv = folder / f"{table}.csv"
                generator.execute(f"COPY {table} TO ? (FORMAT csv, HEADER false)", [str(csv)])
                script.write(
                    f"CREATE TABLE {table} ({columns});\n"
                    f"\\copy {table} FROM '{csv}' CSV\n"
                    f"ALTER TABLE {table} ADD PRIMARY KEY ({FACT_KEYS.get(table, first_column)});\n"
                )
        queries = generator.execute("FROM tpcds_queries()").fetchall()
    named = (f"-- name: q{number}\n{sql}\n" for number, sql in queries)
    (folder / "queries.sql").write_text("".join(named))


if __name__ == "__main__":
    generate(float(sys.argv[1]), Path(sys.argv[2]))
