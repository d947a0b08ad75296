"""Reads the examples in docs/, so that tests run what users are told to."""

import re
from pathlib import Path

TOP = Path(__file__).parents[2]


def page(name: str) -> str:
    return (TOP / "docs" / f"{name}.md").read_text()


def sql_blocks(name: str) -> list[str]:
    return re.findall(r"^```sql\n(.*?)^```", page(name), re.MULTILINE | re.DOTALL)


def examples(name: str) -> list[list[tuple[str, str]]]:
    """The statements that begin table rows, with their next cell: those split, and those refused."""
    row = r"^\| `((?:SELECT|WITH|UPDATE) .+?)` \| (.+?) \|"
    return [
        [(query.replace(r"\|", "|"), note) for query, note in re.findall(row, part, re.MULTILINE)]
        for part in page(name).split("## What is refused")
    ]
