"""The smaller cases that a failing tree may shrink to."""

from collections.abc import Iterator
from dataclasses import replace

from differential.shrink import PLAIN_SETTINGS, without_each
from differential.trees.judge import Case
from differential.trees.query import Select


def smaller_selects(select: Select) -> Iterator[Select]:
    if select.order:
        yield replace(select, order=(), limit="")
    else:
        yield from (replace(select, outputs=each) for each in without_each(select.outputs) if each)
    if select.having:
        yield replace(select, having=())
    for filters in without_each(select.source.filters):
        yield replace(select, source=replace(select.source, filters=filters))


def smaller_cases(case: Case) -> Iterator[Case]:
    """Tables come last, since each smaller one has to be loaded."""
    query = case.query
    for index, part in enumerate(query.parts):
        yield replace(case, query=replace(query, select=part, parts=query.parts[:index]))
    for name, value in PLAIN_SETTINGS.items():
        if case.settings[name] != value:
            yield replace(case, settings={**case.settings, name: value})
    for select in smaller_selects(query.select):
        yield replace(case, query=replace(query, select=select))
    for table in case.used_tables:
        for rows in (table.rows // 100, table.rows // 2):
            if rows < table.rows:
                smaller = (replace(t, rows=rows) if t is table else t for t in case.tables)
                yield replace(case, tables=tuple(smaller))
