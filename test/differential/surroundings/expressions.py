"""Random expressions with every node type of primnodes.h that a query's expressions can have.

None raises an error, whatever its operands, so it does not matter which rows a plan gives it.
The node types that only a write can have are in writes.py.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from random import Random

INTEGER, TEXT, BOOLEAN = "i", "t", "b"

# The first version, the node type, the result's type and the SQL. @i, @t and @b stand for operands
# of those types, and @r for a table's alias. After a NULL input, stock's ON ERROR and ON EMPTY
# depend on the row before, so those get none.
TEMPLATES = r"""
15 Var b @r IS NULL
15 Var b @r.* IS NOT NULL
15 Var i length(to_jsonb(@r) ->> 'k')
15 Var i (@r.ctid::text::point)[1]::int
15 Var t @r.tableoid::regclass::text
15 Var i @r.twice
15 SubscriptingRef i @r.a[@i % 3]
15 SubscriptingRef i cardinality(@r.a[1:@i % 3])
15 SubscriptingRef i (ARRAY[@i, 4, @i])[@i % 4]
15 SubscriptingRef t @r.j['b'][0]::text
15 FuncExpr i abs(@i)
15 FuncExpr i length(@t)
15 FuncExpr t lower(@t)
15 FuncExpr t concat(@t, @i)
15 FuncExpr t substring(@t FROM 2)
15 FuncExpr t format('%L', @i)
15 FuncExpr i num_nulls(@i, @t)
15 FuncExpr i plus(@i)
15 FuncExpr i inlined(@i)
15 FuncExpr i steady(@i)
15 FuncExpr i @b::int
15 FuncExpr t to_char(timestamptz '2024-03-30 UTC' + @i % 99 * interval '1 h', 'DD HH24')
15 NamedArgExpr i plus(b => @i, a => @i)
15 OpExpr i @i + @i
15 OpExpr i @i % 7
15 OpExpr t @t || @t
15 OpExpr t @r.j ->> 'a'
15 OpExpr b @i < @i
15 OpExpr b @t >= @t
15 OpExpr b @t LIKE 'a%'
15 OpExpr b @t ~ '^[a1]'
15 DistinctExpr b @i IS DISTINCT FROM @i
15 DistinctExpr b @t IS NOT DISTINCT FROM @t
15 NullIfExpr i nullif(@i, @i)
15 NullIfExpr t nullif(@t, 'a')
15 ScalarArrayOpExpr b @i IN (1, 2, 3, 5, 8, 13, 21, 34, 55, 89)
15 ScalarArrayOpExpr b @i NOT IN (@i, 4)
15 ScalarArrayOpExpr b @t <> ALL ('{}'::text[])
15 ScalarArrayOpExpr b @i = ANY ('{}'::int[])
15 ScalarArrayOpExpr b @i > ALL (@r.a)
15 ScalarArrayOpExpr b @t LIKE ANY (ARRAY['a%', @t])
15 ScalarArrayOpExpr b @i = ANY (ARRAY(SELECT z.k FROM dim z WHERE z.v > 25))
15 BoolExpr b @b AND @b
15 BoolExpr b @b OR @b
15 BoolExpr b NOT @b
15 SubPlan i SELECT z.v FROM dim z WHERE z.id = @i
15 SubPlan i SELECT coalesce(@i, 1)
15 SubPlan b @i IN (SELECT z.k FROM dim z WHERE z.v < 30)
15 SubPlan b @i NOT IN (SELECT z.id FROM dim z)
15 SubPlan b @i >= ALL (SELECT z.id FROM dim z WHERE z.k > 7)
15 SubPlan b (@i, @i) < (SELECT 4, 20)
15 SubPlan i cardinality(ARRAY(SELECT z.k FROM dim z WHERE z.v < @i))
15 AlternativeSubPlan b EXISTS (SELECT FROM dim z WHERE z.k = @i)
15 FieldSelect i (@r.p).a
15 FieldSelect t (coalesce(@r.p, ROW(@i, @t)::pair)).b
15 RelabelType t @t::varchar::text
15 RelabelType b @i::oid = 3::oid
15 CoerceViaIO t @i::text
15 CoerceViaIO i @i::text::int
15 ArrayCoerceExpr t @r.a::text[]::text
15 ArrayCoerceExpr i (ARRAY[@i, 1]::bigint[]::loose[])[1]::int
15 ConvertRowtypeExpr t ROW(@i, @t)::child::parent::text
15 CollateExpr b @t COLLATE "C" < 'b'
15 CaseExpr i CASE WHEN @b THEN @i ELSE @i END
15 CaseExpr t CASE WHEN @b THEN @t END
15 CaseTestExpr i CASE @i WHEN 1 THEN @i WHEN @i THEN 0 ELSE 9 END
15 CaseTestExpr t CASE @t WHEN 'a' THEN 'one' WHEN @t THEN @t ELSE 'other' END
15 ArrayExpr t ARRAY[@i, @i]::text
15 ArrayExpr b ARRAY[@i] && ARRAY[1, @i]
15 RowExpr t ROW(@i, @t)::text
15 RowExpr b ROW(@i, @t)::pair IS NULL
15 RowCompareExpr b (@i, @t) < (@i, @t)
15 CoalesceExpr i coalesce(@i, @i)
15 CoalesceExpr t coalesce(@t, @t, 'none')
15 MinMaxExpr i greatest(@i, @i)
15 MinMaxExpr t least(@t, @t)
15 SQLValueFunction t @t || current_schema
15 SQLValueFunction b date '2000-01-01' + @i % 9 < current_date
15 XmlExpr t xmlelement(NAME e, xmlattributes(@i AS a), @t)::text
15 XmlExpr t xmlserialize(CONTENT xmlforest(@i AS a, @t AS b) AS text)
15 XmlExpr b xmlconcat(xmlforest(@i AS a), xmlforest(@i AS b)) IS DOCUMENT
15 NullTest b @i IS NULL
15 NullTest b @t IS NOT NULL
15 NullTest b @r.p IS NOT NULL
15 BooleanTest b @b IS NOT TRUE
15 BooleanTest b @b IS UNKNOWN
15 CoerceToDomain i @i::loose::int
15 CoerceToDomain i coalesce(@i, 0)::required::int
15 pg_column_size i pg_column_size(@r.body)
15 pg_column_size i pg_column_size(@r.s) + pg_column_size(@r.n)
15 pg_column_size t pg_column_compression(@r.body)
15 pg_column_size i octet_length(@r.body)
17 pg_column_size b pg_column_toast_chunk_id(@r.body) IS NULL
16 JsonConstructorExpr t JSON_OBJECT('k': @i, 's': @t RETURNING jsonb)::text
16 JsonConstructorExpr t JSON_ARRAY(@i, @t NULL ON NULL RETURNING text)
16 JsonConstructorExpr t JSON_ARRAY(@i)::text
17 JsonConstructorExpr t JSON_SCALAR(@i)::text
17 JsonConstructorExpr t JSON_SERIALIZE(JSON(@i::text))
16 JsonValueExpr t JSON_ARRAY(@i::text FORMAT JSON)::text
16 JsonIsPredicate b @t IS JSON
16 JsonIsPredicate b @t IS NOT JSON OBJECT WITH UNIQUE KEYS
17 JsonExpr b JSON_EXISTS(@r.j, '$.b[*] ? (@ > 0)')
17 JsonExpr b JSON_EXISTS(jsonb '[1, 5]', '$[*] ? (@ == $x)' PASSING @i AS x)
17 JsonExpr i JSON_VALUE(@r.j, '$.a' RETURNING int)
17 JsonExpr t JSON_QUERY(@r.j, '$.b[*]' WITH WRAPPER)::text
17 JsonBehavior i JSON_VALUE(to_jsonb(coalesce(@t, '')), '$' RETURNING int DEFAULT -1 ON ERROR)
17 JsonBehavior i JSON_VALUE(to_jsonb(coalesce(@i, 0)), '$.a' RETURNING loose DEFAULT 4 ON EMPTY)::int
"""
OPERAND = re.compile(r"@([itbr])\b")
CONSTANTS = {
    INTEGER: ("0", "1", "3", "5", "20", "(SELECT 4)", "(SELECT z.v FROM dim z WHERE z.id = 2)"),
    TEXT: ("'a'::text", "''::text", "'12'::text", "(SELECT 'ab'::text)"),
}
NULLS = {INTEGER: ("NULL::int", "(SELECT NULL::int)"), TEXT: ("NULL::text",)}


@dataclass(frozen=True)
class Scope:
    """What an expression may read. The alias is set for a table, which has further columns."""

    integers: Sequence[str]
    texts: Sequence[str]
    alias: str | None = None


@cache
def templates(version: int, type: str, has_table: bool) -> list[tuple[str, list[str]]]:
    """Each node type with its templates, so that the node types are equally likely."""
    by_node: dict[str, list[str]] = {}
    for line in TEMPLATES.strip().splitlines():
        since, node, result, sql = line.split(" ", 3)
        if int(since) <= version and result == type and (has_table or "@r" not in sql):
            by_node.setdefault(node, []).append(sql)
    return list(by_node.items())


def node_types(version: int) -> set[str]:
    return {node for type in (INTEGER, TEXT, BOOLEAN) for node, _ in templates(version, type, True)}


class ExpressionMaker:
    def __init__(self, rng: Random, version: int) -> None:
        self.rng = rng
        self.version = version
        # Integers from outside the query: an outer row's columns, parameters or variables.
        self.parameters: Sequence[str] = ()
        self.nodes_used: set[str] = set()

    def _leaf(self, type: str, scope: Scope, needs_column: bool) -> str:
        rng = self.rng
        if type == BOOLEAN:
            left = self._leaf(INTEGER, scope, needs_column)
            right = self._leaf(INTEGER, scope, False)
            return f"({left} {rng.choice(('>', '<>', '>=', '<'))} {right})"
        if needs_column or rng.random() < 0.3:
            return rng.choice(scope.integers if type == INTEGER else scope.texts)
        if type == INTEGER and self.parameters and rng.random() < 0.5:
            return rng.choice(self.parameters)
        return rng.choice(NULLS[type] if rng.random() < 0.06 else CONSTANTS[type])

    def make(self, type: str, scope: Scope, depth: int, needs_column: bool = True) -> str:
        """An aggregate of nothing but an outer query's columns would belong to that query."""
        rng = self.rng
        if depth <= 0:
            return self._leaf(type, scope, needs_column)
        node, choices = rng.choice(templates(self.version, type, scope.alias is not None))
        self.nodes_used.add(node)
        pieces = OPERAND.split(rng.choice(choices))
        with_column = rng.randrange(1, len(pieces), 2)
        for place in range(1, len(pieces), 2):
            if pieces[place] == "r":
                pieces[place] = str(scope.alias)
            else:
                needed = needs_column and place == with_column
                pieces[place] = self.make(pieces[place], scope, rng.randrange(depth), needed)
        return f"({''.join(pieces)})"
