"""Makes a failing case as small as it can be while it still fails."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from differential.judge import Case
from differential.query import Node, Output, Query
from differential.schema import FACT, Table

MOST_SECONDS = 60
PLAIN_SETTINGS = {
    "split_exec.device_share": 0,
    "split_exec.use_cache": "off",
    "split_exec.batch_rows": 0,
    "split_exec.threads": 1,
    "work_mem": "4MB",
}
T = TypeVar("T")


def without_each(items: tuple[T, ...]) -> Iterator[tuple[T, ...]]:
    """Leaves out runs of items, the longest first."""
    length = len(items)
    while length:
        for start in range(0, len(items), length):
            yield items[:start] + items[start + length :]
        length //= 2


def with_each_smaller(
    items: tuple[T, ...], smaller: Callable[[T], Iterator[T]]
) -> Iterator[tuple[T, ...]]:
    for index, item in enumerate(items):
        for candidate in smaller(item):
            yield (*items[:index], candidate, *items[index + 1 :])


def with_smaller_operands(node: Node) -> Iterator[Node]:
    return (
        replace(node, operands=each) for each in with_each_smaller(node.operands, smaller_nodes)
    )


def smaller_nodes(node: Node) -> Iterator[Node]:
    yield from (inner for inner in node.descendants() if inner.type == node.type)
    yield from with_smaller_operands(node)


def smaller_outputs(output: Output) -> Iterator[Output]:
    if output.filter:
        yield replace(output, filter=None)
        yield from (replace(output, filter=node) for node in smaller_nodes(output.filter))
    if output.having:
        yield replace(output, having=None)
    if output.direction is not None:
        yield replace(output, direction="" if output.direction else None)
    nodes = with_smaller_operands(output.node)
    if not output.is_aggregate:
        nodes = iter([*output.node.descendants(), *nodes])
    yield from (replace(output, node=node) for node in nodes)


def smaller_queries(query: Query) -> Iterator[Query]:
    if query.wrapper != "{}":
        yield replace(query, wrapper="{}")
    if query.limit:
        yield replace(query, limit="")
    yield from (replace(query, outputs=each) for each in without_each(query.outputs) if each)
    yield from (replace(query, filters=each) for each in without_each(query.filters))
    yield from (replace(query, joins=each) for each in without_each(query.joins))
    for joins in with_each_smaller(
        query.joins,
        lambda join: (replace(join, conditions=c) for c in without_each(join.conditions) if c),
    ):
        yield replace(query, joins=joins)
    for filters in with_each_smaller(query.filters, smaller_nodes):
        yield replace(query, filters=filters)
    for outputs in with_each_smaller(query.outputs, smaller_outputs):
        yield replace(query, outputs=outputs)


def smaller_tables(table: Table, sql: str) -> Iterator[Table]:
    yield from (replace(table, history=each) for each in without_each(table.history))
    used = {"id", *re.findall(rf"\b{table.name}\.(\w+)", sql), *" ".join(table.history).split()}
    if any(column.name not in used for column in table.columns):
        yield table.keeping(used)
    if table.layout != "plain":
        yield replace(table, layout="plain")
    yield from (replace(table, rows=each) for each in without_each(table.rows))


def smaller_cases(case: Case) -> Iterator[Case]:
    for name, value in PLAIN_SETTINGS.items():
        if case.settings[name] != value:
            yield replace(case, settings={**case.settings, name: value})
    yield from (replace(case, query=query) for query in smaller_queries(case.query))

    names = {FACT, *(join.table for join in case.query.joins)}
    used = tuple(table for table in case.schema.tables if table.name in names)
    if used != case.schema.tables:
        yield replace(case, schema=replace(case.schema, tables=used))
    sql = case.query.sql()
    for tables in with_each_smaller(used, lambda table: smaller_tables(table, sql)):
        yield replace(case, schema=replace(case.schema, tables=tables))


def shrink(case: T, fails: Callable[[T], bool], smaller: Callable[[T], Iterator[T]]) -> T:
    deadline = time.monotonic() + MOST_SECONDS
    while True:
        for candidate in smaller(case):
            if time.monotonic() > deadline:
                return case
            if fails(candidate):
                case = candidate
                break
        else:
            return case
