/*
 * Guards preserve short-circuit evaluation. They are the conditions under which stock PostgreSQL
 * reaches the subexpression being compiled: earlier branches of a CASE, earlier operands of an AND,
 * an aggregate's FILTER. A computed column is needed only in the rows that meet them.
 */
#include "postgres.h"

#include <assert.h>

#include "planner/compile/builder.h"

/* In the list, a guard is one integer: its step above its kind. */
#define KIND_BITS 3

void push_guard(Builder *builder, GuardKind kind, StepId step)
{
    builder->guards = lappend_int(builder->guards, step << KIND_BITS | kind);
}

void pop_guards(Builder *builder, int remaining)
{
    assert(remaining >= 0 && remaining <= list_length(builder->guards));
    builder->guards = list_truncate(builder->guards, remaining);
}

bool guards_begin_with(const List *guards, const List *first)
{
    ListCell *cell;

    if (list_length(first) > list_length(guards))
        return false;
    foreach (cell, first) {
        if (lfirst_int(cell) != list_nth_int(guards, foreach_current_index(cell)))
            return false;
    }
    return true;
}

static StepId emit_holds(Builder *builder, GuardKind kind, StepId step)
{
    switch (kind) {
    case GUARD_NOT_FALSE:
        return emit_with(builder, OP_COALESCE, step, 1);
    case GUARD_NOT_TRUE:
        return emit_not(builder, emit_with(builder, OP_COALESCE, step, 0));
    case GUARD_NULL:
        return emit_unary(builder, OP_IS_NULL, step);
    default:
        return step;
    }
}

RowGuard emit_guard(Builder *builder)
{
    RowGuard guard = {0};
    ListCell *cell;

    foreach (cell, builder->guards) {
        GuardKind kind = lfirst_int(cell) & ((1 << KIND_BITS) - 1);

        if (kind == GUARD_KEYS_MATCH) {
            guard.within_join = true;
            continue;
        }

        StepId holds = emit_holds(builder, kind, lfirst_int(cell) >> KIND_BITS);

        guard.condition =
            guard.has_condition ? emit_binary(builder, OP_AND, guard.condition, holds) : holds;
        guard.has_condition = true;
    }
    return guard;
}
