/*
 * Order-preserving dictionary encoding. The arms know no collation, and nothing of types that they
 * hold as bytes. To order such values, a first pipeline collects the distinct ones, the backend
 * sorts them (executor/ranks.c), and the arms look up each value's rank. That is a hash join, which
 * can spill, unless the values are bounded: by a build side that is in memory, or by a LIMIT.
 */
#include "postgres.h"

#include "planner/compile/words.h"

/* The rank of a value that is not among a top-k's contenders. */
#define LAST_RANK INT32_MAX
/* The backend holds the contenders in memory. */
#define MAX_CONTENDERS 16384

const TableSource *lasting_text_table(const Builder *builder, StepId text)
{
    const Step *step = step_at(builder, text);
    const TableSource *table =
        step->operation == OP_TEXT_AT ? table_source(builder->compilation, step->table) : NULL;

    return table && table->kind != TABLE_CHILD_TEXT &&
                   (table->late || !side_is_spilled(builder->compilation, table->side))
               ? table
               : NULL;
}

/* Without words before the text, it finds the distinct values; with them, the top rows and ties. */
static Builder *create_collector(const Builder *builder, StepId text, const WordList *before)
{
    Builder *collector = builder_clone(builder);
    WordList words = *before;
    StepId number = emit_unary(collector, OP_INTERN, text);

    words.interned[add_word_or(collector, &words, number, NOT_FOUND)] = true;
    if (before->count == 0) {
        start_sink(collector, TERMINAL_KEYED_GROUPS, &words, words.count);
    } else {
        start_sink(collector, TERMINAL_TOP_K, &words, before->count);
        collector->program.sink.keep_ties = true;
        limit_sink(collector, builder->compilation->limit);
    }
    return collector;
}

static Ranking *start_ranking(Builder *builder, Operand text, Ordering ordering)
{
    Compilation *compilation = builder->compilation;
    Ranking *ranking = palloc(sizeof *ranking);

    *ranking = (Ranking){text.type,         ordering.sort_operator, ordering.collation,
                         .limit = NO_LIMIT, .builder = builder,     .text = text.step};
    compilation->rankings = lappend(compilation->rankings, ranking);
    return ranking;
}

static StepId emit_rank_of(Builder *builder, TableSource ranks, StepId number)
{
    ranks.kind = TABLE_RANKS;
    return emit_lookup(builder, OP_BUILD_COLUMN, add_table(builder, ranks), number);
}

static StepId emit_rank_by_table(Builder *builder, Ranking *ranking)
{
    int texts = add_table(builder, (TableSource){.kind = TABLE_RANKED_TEXT});
    StepId number = emit_lookup(builder, OP_TEXT_FIND, texts, ranking->text);
    StepId rank = emit_rank_of(builder, (TableSource){.ranking = ranking}, number);

    ranking->texts = table_source(builder->compilation, texts);
    if (ranking->limit == NO_LIMIT)
        return rank;
    return emit_select(builder, emit_with(builder, OP_LESS, number, 0),
                       emit_word(builder, LAST_RANK), rank);
}

/* The build side's records are a string, then its rank. */
static StepId emit_rank_by_join(Builder *builder, Ranking *ranking)
{
    int side = ranking->side = builder->program.join_count + 1;
    TableSource table = {
        .kind = TABLE_JOIN, .side = side, .state_word = NO_WORD, .ranking = ranking};
    TableSource ranks = {.kind = TABLE_BUILD_COLUMN,
                         .side = side,
                         .low_word = 1,
                         .high_word = NO_WORD,
                         .state_word = NO_WORD};
    int joined = add_table(builder, table);
    StepId key =
        emit_lookup(builder, OP_TEXT_FIND, build_text_table(builder, side, NULL), ranking->text);
    StepId match =
        emit_input(builder, OP_MATCH, add_join(builder, HASH_JOIN_LEFT, joined, &key, 1));

    builder->states[match] = STATE_NULL;

    StepId rank = emit_lookup(builder, OP_BUILD_COLUMN, add_table(builder, ranks), match);

    /* Only a function that is wrongly marked immutable gives a value that was not collected. */
    if (!may_be_null(builder, ranking->text))
        return emit_with(builder, OP_COALESCE, rank, LAST_RANK);
    return emit_unless(builder, emit_unary(builder, OP_IS_NULL, ranking->text), STATE_NULL,
                       emit_with(builder, OP_COALESCE, rank, LAST_RANK));
}

static const Ranking *known_ranking(const Builder *builder, Operand text, Ordering ordering)
{
    ListCell *cell;

    foreach (cell, builder->compilation->rankings) {
        const Ranking *known = lfirst(cell);

        if (known->builder == builder && known->text == text.step &&
            known->ordering == ordering.sort_operator && known->collation == ordering.collation)
            return known;
    }
    return NULL;
}

/* The payload column that the text step reads, if its values can be ranked without a scan. */
static const TableSource *build_column_of(const Builder *builder, StepId text)
{
    const Compilation *compilation = builder->compilation;

    if (!lasting_text_table(builder, text))
        return NULL;

    const Step *number = step_at(builder, step_at(builder, text)->a);

    return number->operation == OP_BUILD_COLUMN ? table_source(compilation, number->table) : NULL;
}

StepId emit_rank(Builder *builder, Operand text, Ordering ordering)
{
    const Ranking *known = known_ranking(builder, text, ordering);

    if (known)
        return known->rank;

    Ranking *ranking = start_ranking(builder, text, ordering);
    const TableSource *column = build_column_of(builder, text.step);

    if (column) {
        TableSource ranks = *column;

        ranks.ranking = ranking;
        return ranking->rank = emit_rank_of(builder, ranks, step_at(builder, text.step)->a);
    }
    ranking->collector = create_collector(builder, text.step, &(WordList){0});
    return ranking->rank = builder->program.join_count < MAX_JOINS
                               ? emit_rank_by_join(builder, ranking)
                               : emit_rank_by_table(builder, ranking);
}

/* Where a key has few values, ranking them all costs less than finding the contenders. */
void rank_contenders(Builder *builder, Operand text, Ordering ordering, const WordList *before)
{
    const Compilation *compilation = builder->compilation;
    bool has_few_values = !compilation->plan->sorts_many_texts;

    if (compilation->limit > MAX_CONTENDERS || known_ranking(builder, text, ordering) ||
        (has_few_values && (before->count > 0 || build_column_of(builder, text.step))))
        return;

    Ranking *ranking = start_ranking(builder, text, ordering);

    ranking->limit = Max(compilation->limit, 1);
    ranking->collector = create_collector(builder, text.step, before);
    ranking->rank = emit_rank_by_table(builder, ranking);
}
