/*
 * A sort-merge comparison of fingerprints. Each row of either answer becomes a hash of what it must
 * have in common with its counterpart, beside its float aggregates. All are sorted by that hash,
 * within work_mem or on disk. In each run of one hash, the arms must have all the rows that are
 * required, and no more than stock has. A collision can only hide a difference.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "catalog/pg_collation.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/sortsupport.h"
#include "utils/tuplesort.h"
#include "utils/typcache.h"

#include "executor/verify/comparison.h"

typedef enum Origin {
    FROM_ARMS,
    REQUIRED_BY_STOCK,
    ALLOWED_BY_STOCK,
    ORIGIN_COUNT
} Origin;

/* A fingerprint's columns. Each float aggregate adds its value and the bound on its error. */
enum {
    HASH_COLUMN,
    ORIGIN_COLUMN,
    FIRST_FLOAT_COLUMN
};

typedef struct ColumnHasher {
    Likeness likeness;
    FmgrInfo function; /* the type's hash function for SAME_VALUE, else its output function */
    Oid collation;
} ColumnHasher;

/* One float aggregate in a run of fingerprints: the arms' rows less stock's. */
typedef struct FloatBalance {
    double value, nulls;
    double error;
    double magnitude;
} FloatBalance;

typedef struct Comparison {
    Sandbox *sandbox;
    const Rules *rules;
    ExprContext *context; /* its scan tuple is the row at hand */
    ExprState *having;
    ProjectionInfo *keys;
    SortSupportData *order;
    TupleTableSlot *boundary; /* the keys of the arms' last row within the limit, or empty */
    bool may_lack_any_row;
    ColumnHasher *hashers;
    int float_count;
    Tuplesortstate *fingerprints;
    TupleTableSlot *fingerprint;
} Comparison;

static ColumnHasher hasher_for(Likeness likeness, Form_pg_attribute column)
{
    ColumnHasher hasher = {likeness, .collation = column->attcollation};
    Oid hash =
        lookup_type_cache(column->atttypid, TYPECACHE_HASH_EXTENDED_PROC)->hash_extended_proc;
    Oid output;
    bool is_varlena;

    /* Hashing a value is quicker than printing it. */
    if (likeness == SAME_TEXT && OidIsValid(hash) && type_has_one_form(column->atttypid))
        hasher = (ColumnHasher){SAME_VALUE, .collation = C_COLLATION_OID};
    if (likeness == SAME_VALUE &&
        (!OidIsValid(hash) || (type_is_collatable(column->atttypid) && !hasher.collation)))
        hasher.likeness = SAME_NULLNESS;
    getTypeOutputInfo(column->atttypid, &output, &is_varlena);
    fmgr_info(hasher.likeness == SAME_VALUE ? hash : output, &hasher.function);
    return hasher;
}

/* White space is left out, since json_agg's depends on the order. */
static uint64 hash_characters(const char *text)
{
    uint64 sum = 0;

    for (; *text; text++)
        sum += *text == ' ' || *text == '\n' ? 0 : murmurhash32((uint8)*text);
    return sum;
}

static uint64 hash_column(ColumnHasher *hasher, Datum value, bool is_null)
{
    if (hasher->likeness > SAME_NULLNESS || is_null)
        return 0;
    if (hasher->likeness == SAME_NULLNESS)
        return 1;
    if (hasher->likeness == SAME_VALUE)
        return DatumGetUInt64(
            FunctionCall2Coll(&hasher->function, hasher->collation, value, UInt64GetDatum(1)));

    const char *text = OutputFunctionCall(&hasher->function, value);

    return hasher->likeness == SAME_CHARACTERS
               ? 1 + hash_characters(text)
               : hash_bytes_extended((const unsigned char *)text, (int)strlen(text), 0);
}

static void add_fingerprint(Comparison *comparison, TupleTableSlot *row, Origin origin)
{
    const Rules *rules = comparison->rules;
    TupleTableSlot *fingerprint = ExecClearTuple(comparison->fingerprint);
    MemoryContext caller = MemoryContextSwitchTo(comparison->context->ecxt_per_tuple_memory);
    int next = FIRST_FLOAT_COLUMN;
    uint64 hash = 0;

    slot_getallattrs(row);
    memset(fingerprint->tts_isnull, false, fingerprint->tts_tupleDescriptor->natts);
    for (int i = 0; i < rules->columns->natts; i++) {
        const FloatError *error = rules->of_column[i].error;

        hash = hash_combine64(
            hash, hash_column(&comparison->hashers[i], row->tts_values[i], row->tts_isnull[i]));
        if (!error)
            continue;
        fingerprint->tts_isnull[next] = row->tts_isnull[i];
        fingerprint->tts_values[next++] = Float8GetDatum(float_in_column(row, i));
        fingerprint->tts_values[next++] =
            Float8GetDatum(origin == FROM_ARMS ? 0 : float_error_bound(error, row));
    }
    fingerprint->tts_values[HASH_COLUMN] = UInt64GetDatum(hash);
    fingerprint->tts_values[ORIGIN_COLUMN] = Int32GetDatum(origin);
    MemoryContextSwitchTo(caller);
    tuplesort_puttupleslot(comparison->fingerprints, ExecStoreVirtualTuple(fingerprint));
}

static TupleTableSlot *new_slot(const Comparison *comparison, TupleDesc columns)
{
    return ExecInitExtraTupleSlot(comparison->sandbox->executor, columns, &TTSOpsMinimalTuple);
}

static void begin_fingerprints(Comparison *comparison)
{
    const Rules *rules = comparison->rules;

    comparison->hashers = palloc(rules->columns->natts * sizeof(ColumnHasher));
    for (int i = 0; i < rules->columns->natts; i++) {
        comparison->hashers[i] =
            hasher_for(rules->of_column[i].likeness, TupleDescAttr(rules->columns, i));
        comparison->float_count += rules->of_column[i].error != NULL;
    }

    TupleDesc columns = CreateTemplateTupleDesc(FIRST_FLOAT_COLUMN + 2 * comparison->float_count);

    for (int i = 0; i < columns->natts; i++)
        TupleDescInitEntry(columns, (AttrNumber)(i + 1), NULL,
                           i == HASH_COLUMN     ? INT8OID
                           : i == ORIGIN_COLUMN ? INT4OID
                                                : FLOAT8OID,
                           -1, 0);
    comparison->fingerprint = new_slot(comparison, columns);
    comparison->fingerprints =
        tuplesort_begin_heap(columns, 1, &(AttrNumber){HASH_COLUMN + 1}, &(Oid){Int8LessOperator},
                             &(Oid){InvalidOid}, &(bool){false}, work_mem, NULL, TUPLESORT_NONE);
}

static TupleDesc key_columns(const Comparison *comparison)
{
    return comparison->keys->pi_state.resultslot->tts_tupleDescriptor;
}

static void prepare_order(Comparison *comparison)
{
    KeyList order = comparison->rules->order;
    ListCell *key;
    ListCell *cell;

    comparison->keys =
        sandbox_projection(comparison->sandbox, order.expressions, comparison->context);
    comparison->boundary = new_slot(comparison, key_columns(comparison));
    comparison->order = palloc0(list_length(order.clauses) * sizeof(SortSupportData));
    forboth (key, order.expressions, cell, order.clauses) {
        const SortGroupClause *clause = lfirst(cell);
        SortSupport support = &comparison->order[foreach_current_index(key)];

        support->ssup_cxt = CurrentMemoryContext;
        support->ssup_collation = exprCollation(lfirst(key));
        support->ssup_nulls_first = clause->nulls_first;
        PrepareSortSupportFromOrderingOp(clause->sortop, support);
    }
}

/* Where the row at hand lies against those keys. It is before an empty slot. */
static int compare_with(const Comparison *comparison, TupleTableSlot *keys)
{
    if (TTS_EMPTY(keys))
        return -1;

    TupleTableSlot *own = ExecProject(comparison->keys);
    int order = 0;

    slot_getallattrs(keys);

    MemoryContext caller = MemoryContextSwitchTo(comparison->context->ecxt_per_tuple_memory);

    for (int i = 0; i < keys->tts_tupleDescriptor->natts && order == 0; i++)
        order = ApplySortComparator(own->tts_values[i], own->tts_isnull[i], keys->tts_values[i],
                                    keys->tts_isnull[i], &comparison->order[i]);
    MemoryContextSwitchTo(caller);
    return order;
}

/* Makes it the row at hand. NULL at the end. */
static TupleTableSlot *next_row(const Comparison *comparison, PlanState *rows, ExprState *filter)
{
    ExprContext *context = comparison->context;

    do {
        ResetExprContext(context);
        context->ecxt_scantuple = ExecProcNode(rows);
        if (TupIsNull(context->ecxt_scantuple))
            return NULL;
    } while (!ExecQual(filter, context));
    return context->ecxt_scantuple;
}

static Tuplesortstate *begin_top_k(const Comparison *comparison)
{
    int count = key_columns(comparison)->natts;
    AttrNumber *columns = palloc(count * sizeof *columns);
    Oid *operators = palloc(count * sizeof *operators);
    Oid *collations = palloc(count * sizeof *collations);
    bool *nulls_first = palloc(count * sizeof *nulls_first);

    for (int i = 0; i < count; i++) {
        columns[i] = (AttrNumber)(i + 1);
        operators[i] = list_nth_node(SortGroupClause, comparison->rules->order.clauses, i)->sortop;
        collations[i] = comparison->order[i].ssup_collation;
        nulls_first[i] = comparison->order[i].ssup_nulls_first;
    }

    Tuplesortstate *sort =
        tuplesort_begin_heap(key_columns(comparison), count, columns, operators, collations,
                             nulls_first, work_mem, NULL, TUPLESORT_ALLOWBOUNDED);

    tuplesort_set_bound(sort, comparison->rules->limit);
    return sort;
}

static void find_boundary(Comparison *comparison)
{
    PlanState *rows = sandbox_read_answer(comparison->sandbox);
    Tuplesortstate *sort = begin_top_k(comparison);
    int64 count = 0;

    for (; next_row(comparison, rows, comparison->having); count++)
        tuplesort_puttupleslot(sort, ExecProject(comparison->keys));
    tuplesort_performsort(sort);
    if (count >= comparison->rules->limit) {
        tuplesort_skiptuples(sort, comparison->rules->limit - 1, true);
        tuplesort_gettupleslot(sort, true, true, comparison->boundary, NULL);
    }
    tuplesort_end(sort);
}

/* False if they are out of order. */
static bool add_rows_of_arms(Comparison *comparison)
{
    const Rules *rules = comparison->rules;
    PlanState *rows = sandbox_read_answer(comparison->sandbox);
    TupleTableSlot *previous = new_slot(comparison, key_columns(comparison));
    bool checks_order = rules->is_sorted && rules->order.clauses;
    int64 count = 0;

    for (TupleTableSlot *row; (row = next_row(comparison, rows, comparison->having)); count++) {
        bool is_within_boundary = compare_with(comparison, comparison->boundary) <= 0;
        /* A spilled top-k has rows past its limit. Their text is not ranked, and nobody reads it.
         */
        bool is_surplus = rules->limit > 0 && count >= rules->limit &&
                          (TTS_EMPTY(comparison->boundary) || !is_within_boundary);

        if (checks_order && count > 0 && !is_surplus && compare_with(comparison, previous) < 0)
            return false;
        if (checks_order)
            ExecCopySlot(previous, ExecProject(comparison->keys));
        if (is_within_boundary)
            add_fingerprint(comparison, row, FROM_ARMS);
    }
    comparison->may_lack_any_row =
        !rules->having_agrees || (count >= rules->limit && TTS_EMPTY(comparison->boundary));
    return true;
}

static void add_rows_of_stock(Comparison *comparison)
{
    PlanState *rows = sandbox_start_stock(comparison->sandbox, comparison->rules->stock);
    ExprState *filter = comparison->rules->having_agrees ? comparison->having : NULL;

    for (TupleTableSlot *row; (row = next_row(comparison, rows, filter));) {
        int order = compare_with(comparison, comparison->boundary);

        if (order <= 0)
            add_fingerprint(comparison, row,
                            order == 0 || comparison->may_lack_any_row ? ALLOWED_BY_STOCK
                                                                       : REQUIRED_BY_STOCK);
    }
    sandbox_end_stock(comparison->sandbox, rows);
}

static void add_to_balance(FloatBalance *balance, TupleTableSlot *fingerprint, int column, int sign)
{
    double value = float_in_column(fingerprint, column);

    balance->value += sign * value;
    balance->nulls += sign * fingerprint->tts_isnull[column];
    balance->error += float_in_column(fingerprint, column + 1);
    balance->magnitude += fabs(value);
}

static bool is_beyond_rounding(const FloatBalance *balance, int64 rows)
{
    double own_error = (double)rows * DBL_EPSILON * balance->magnitude;

    return isfinite(balance->error) &&
           (balance->nulls != 0 || fabs(balance->value) > balance->error + own_error);
}

static bool next_fingerprint(const Comparison *comparison)
{
    sandbox_check_time();
    if (!tuplesort_gettupleslot(comparison->fingerprints, true, false, comparison->fingerprint,
                                NULL))
        return false;
    slot_getallattrs(comparison->fingerprint);
    return true;
}

/* Reads the fingerprints that have the present one's hash, and the one after them. */
static const char *compare_run(const Comparison *comparison, FloatBalance *balances)
{
    TupleTableSlot *fingerprint = comparison->fingerprint;
    uint64 hash = DatumGetUInt64(fingerprint->tts_values[HASH_COLUMN]);
    int64 counts[ORIGIN_COUNT] = {0};

    memset(balances, 0, comparison->float_count * sizeof *balances);
    do {
        Origin origin = DatumGetInt32(fingerprint->tts_values[ORIGIN_COLUMN]);

        counts[origin]++;
        for (int i = 0; i < comparison->float_count; i++)
            add_to_balance(&balances[i], fingerprint, FIRST_FLOAT_COLUMN + 2 * i,
                           origin == FROM_ARMS ? 1 : -1);
    } while (next_fingerprint(comparison) &&
             DatumGetUInt64(fingerprint->tts_values[HASH_COLUMN]) == hash);

    int64 of_stock = counts[REQUIRED_BY_STOCK] + counts[ALLOWED_BY_STOCK];

    if (counts[FROM_ARMS] < counts[REQUIRED_BY_STOCK] || counts[FROM_ARMS] > of_stock)
        return "a row is wrong, missing or extra";
    for (int i = 0; i < comparison->float_count && counts[FROM_ARMS] == of_stock; i++) {
        if (is_beyond_rounding(&balances[i], 2 * of_stock))
            return "a float aggregate differs by more than rounding";
    }
    return NULL;
}

static const char *compare_answers(Comparison *comparison)
{
    const Rules *rules = comparison->rules;
    FloatBalance *balances = palloc(comparison->float_count * sizeof *balances);
    const char *difference = NULL;

    if (rules->limit > 0 && rules->limit != NO_LIMIT && rules->order_agrees)
        find_boundary(comparison);
    if (!add_rows_of_arms(comparison))
        return "the rows are out of order";
    add_rows_of_stock(comparison);
    tuplesort_performsort(comparison->fingerprints);
    next_fingerprint(comparison);
    while (!difference && !TTS_EMPTY(comparison->fingerprint))
        difference = compare_run(comparison, balances);
    return difference;
}

const char *find_difference(Sandbox *sandbox, const Rules *rules)
{
    Comparison comparison = {sandbox, rules, CreateExprContext(sandbox->executor),
                             ExecInitQual(rules->having, NULL)};

    prepare_order(&comparison);
    begin_fingerprints(&comparison);

    const char *difference = compare_answers(&comparison);

    ExecClearTuple(comparison.fingerprint);
    tuplesort_end(comparison.fingerprints);
    return difference;
}
