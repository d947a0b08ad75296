/*
 * Order-preserving dictionary encoding. The arms know no collation, and nothing of types that they
 * hold as bytes. To order such values, a first pass collects the distinct ones, the backend sorts
 * them, and the arms look up each value's rank.
 */
#include "postgres.h"

#include "planner/compile/words.h"

typedef struct Ranking {
    const Builder *builder;
    StepId text;
    Ordering ordering;
    StepId rank;
} Ranking;

StepId shared_text_number(const Builder *builder, StepId text)
{
    const Step *step = step_at(builder, text);

    return step->operation == OP_TEXT_AT ? step->a : NO_STEP;
}

static Builder *create_collector(const Builder *builder, StepId text)
{
    Builder *collector = builder_clone(builder);
    WordList key = {.interned = {true}};

    key.steps[key.count++] =
        emit_with(collector, OP_COALESCE, emit_unary(collector, OP_INTERN, text), NOT_FOUND);
    start_sink(collector, TERMINAL_KEYED_GROUPS, &key, key.count);
    return collector;
}

StepId emit_rank(Builder *builder, Operand text, Ordering ordering)
{
    Compilation *compilation = builder->compilation;
    StepId number = shared_text_number(builder, text.step);
    TableSource source = {.state_word = NO_WORD};
    ListCell *cell;

    foreach (cell, compilation->rankings) {
        const Ranking *known = lfirst(cell);

        if (known->builder == builder && known->text == text.step &&
            known->ordering.sort_operator == ordering.sort_operator &&
            known->ordering.collation == ordering.collation)
            return known->rank;
    }
    if (number != NO_STEP && step_at(builder, number)->operation == OP_BUILD_COLUMN) {
        source = *table_source(compilation, step_at(builder, number)->table);
    } else {
        source.collector = create_collector(builder, text.step);
        number = emit_lookup(builder, OP_TEXT_FIND, shared_text_table(builder), text.step);
    }
    source.kind = TABLE_RANKS;
    source.type = text.type;
    source.ordering = ordering.sort_operator;
    source.collation = ordering.collation;

    Ranking *ranking = palloc(sizeof *ranking);

    *ranking = (Ranking){builder, text.step, ordering,
                         emit_lookup(builder, OP_BUILD_COLUMN, add_table(builder, source), number)};
    compilation->rankings = lappend(compilation->rankings, ranking);
    return ranking->rank;
}
