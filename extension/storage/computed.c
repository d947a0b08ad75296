/*
 * Rows are evaluated in one attempt until one raises an error; the next attempt starts after it.
 * An expression of a single column remembers its results for as long as that pays.
 */
#include "postgres.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "access/htup_details.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "compat.h"
#include "storage/attempt.h"
#include "storage/computed.h"

/* An error is slow, and a rerun is likely by then: after so many, the other rows get the fault. */
#define MOST_ERRORS_PER_RUN 1000
#define LONGEST_REMEMBERED_INPUT 256
#define FIRST_MEMO_SIZE 1024
#define PREFETCH_DISTANCE 8
/* A memo of this size stops growing, and is dropped unless most rows have been found in it. */
#define MOST_MEMO_BYTES (4 * 1024 * 1024)

typedef struct InputImage {
    const uint8 *bytes;
    size_t size;
} InputImage;

typedef struct MemoEntry {
    InputImage input;
    Value result;
    bool ruled_out; /* by the guard, so the result is unknown */
    char status;
} MemoEntry;

#define SH_PREFIX memo
#define SH_ELEMENT_TYPE MemoEntry
#define SH_KEY_TYPE InputImage
#define SH_KEY input
#define SH_HASH_KEY(table, key) (uint32) XXH3_64bits((key).bytes, (key).size)
#define SH_EQUAL(table, a, b) ((a).size == (b).size && memcmp((a).bytes, (b).bytes, (a).size) == 0)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

struct ComputedColumn {
    const ColumnRequest *request;
    ExprState *expression;
    ExprState *guard;
    int16 type_length;
    bool by_value;
    List *inputs;
    ExprContext *context; /* its scan tuple has the inputs */

    memo_hash *memo; /* NULL if there is none, or no longer */
    int memo_input;  /* from 0 */
    size_t memo_bytes;
    int64 memo_balance; /* hits less misses */
};

typedef struct Run {
    ComputedColumn *column;
    const TupleList *tuples;
    ColumnBuilder *builder;
    bool guarded;
    uint32 row;
} Run;

bool column_is_computed(const ColumnRequest *request)
{
    return request->expression && !IsA(request->expression, Var);
}

static Node *renumber_vars(Node *node, void *context)
{
    const AttrNumber *attributes = context;

    if (!node || !IsA(node, Var))
        return expression_tree_mutator(node, renumber_vars, context);

    const Var *var = (const Var *)node;

    return (Node *)makeVar(1, attributes ? attributes[var->varattno - 1] : var->varattno,
                           var->vartype, var->vartypmod, var->varcollid, 0);
}

Expr *expression_over(Expr *expression, const AttrNumber *attributes)
{
    Node *copy = renumber_vars((Node *)expression, (void *)attributes);

    fix_opfuncids(copy);
    return (Expr *)copy;
}

static List *add_inputs(List *inputs, Expr *expression)
{
    ListCell *cell;

    foreach (cell, pull_var_clause((Node *)expression, 0))
        inputs = list_append_unique_int(inputs, lfirst_node(Var, cell)->varattno);
    return inputs;
}

ComputedColumn *computed_column_begin(const ColumnRequest *request, TupleDesc input)
{
    ComputedColumn *column = palloc0(sizeof *column);
    /* A copy is not reference-counted, so the slot needs no cleanup. */
    TupleTableSlot *slot = MakeSingleTupleTableSlot(CreateTupleDescCopy(input), &TTSOpsVirtual);

    column->request = request;
    column->expression = ExecInitExpr(expression_over(request->expression, NULL), NULL);
    column->guard = ExecInitExpr(expression_over(request->guard, NULL), NULL);
    get_typlenbyval(exprType((Node *)request->expression), &column->type_length, &column->by_value);
    column->context = CreateStandaloneExprContext();
    column->context->ecxt_scantuple = ExecStoreAllNullTuple(slot);

    column->inputs = add_inputs(NIL, request->expression);
    if (list_length(column->inputs) == 1) {
        column->memo = memo_create(
            AllocSetContextCreate(CurrentMemoryContext, "split_exec memo", ALLOCSET_DEFAULT_SIZES),
            FIRST_MEMO_SIZE, NULL);
        column->memo_input = linitial_int(column->inputs) - 1;
    }
    column->inputs = add_inputs(column->inputs, request->guard);
    return column;
}

const List *computed_column_inputs(const ComputedColumn *column)
{
    return column->inputs;
}

static void load_inputs(const Run *run)
{
    const TupleList *tuples = run->tuples;
    TupleTableSlot *slot = run->column->context->ecxt_scantuple;
    HeapTupleData tuple = {.t_data = (HeapTupleHeader)tuples->tuples[run->row]};
    ListCell *cell;

    foreach (cell, run->column->inputs) {
        int input = lfirst_int(cell) - 1;

        slot->tts_values[input] =
            heap_getattr(&tuple, tuples->attributes ? tuples->attributes[input] : input + 1,
                         tuples->descriptor, &slot->tts_isnull[input]);
    }
}

static bool passes_guard(const ComputedColumn *column)
{
    bool is_null = false;

    return !column->guard ||
           (DatumGetBool(ExecEvalExpr(column->guard, column->context, &is_null)) && !is_null);
}

static Value evaluate(const ComputedColumn *column)
{
    bool is_null;
    Datum datum = ExecEvalExpr(column->expression, column->context, &is_null);

    if (is_null)
        return value_absent(STATE_NULL);
    return encode_datum(column->request->encoding, column->request->scale, datum,
                        column->type_length, column->by_value);
}

/* The input's bytes as stored; none for a NULL. False if it is not worth remembering. */
static bool read_input_image(const ComputedColumn *column, InputImage *image)
{
    const TupleTableSlot *slot = column->context->ecxt_scantuple;
    const Datum *datum = &slot->tts_values[column->memo_input];
    Form_pg_attribute attribute = TupleDescAttr(slot->tts_tupleDescriptor, column->memo_input);

    *image = (InputImage){(const uint8 *)datum, 0};
    if (slot->tts_isnull[column->memo_input])
        return true;
    if (attribute->attbyval) {
        image->size = sizeof *datum;
        return true;
    }
    image->bytes = (const uint8 *)DatumGetPointer(*datum);
    if (attribute->attlen == -1 && VARATT_IS_EXTERNAL(image->bytes))
        return false;
    image->size = attribute->attlen == -1 ? VARSIZE_ANY(image->bytes)
                                          : datumGetSize(*datum, false, attribute->attlen);
    return image->size <= LONGEST_REMEMBERED_INPUT;
}

static void remember(ComputedColumn *column, InputImage input, Value result, bool ruled_out)
{
    bool is_text = encoding_shape(column->request->encoding) == SHAPE_TEXT && !result.state;
    size_t size = input.size + (is_text ? result.high : 0);
    bool found;

    if (column->memo_bytes + size > MOST_MEMO_BYTES) {
        if (column->memo_balance < 0) {
            MemoryContextDelete(column->memo->ctx);
            column->memo = NULL;
        }
        return;
    }

    uint8 *copy = MemoryContextAlloc(column->memo->ctx, size);

    input.bytes = memcpy(copy, input.bytes, input.size);
    if (is_text)
        result =
            value_text(memcpy(copy + input.size, text_bytes(result), result.high), result.high);

    MemoEntry *entry = memo_insert(column->memo, input, &found);

    entry->result = result;
    entry->ruled_out = ruled_out;
    column->memo_bytes += size + sizeof(MemoEntry);
}

/* A row that the guard rules out may have any value, so a remembered one spares it the guard. */
static Value recall_or_evaluate(ComputedColumn *column, bool guarded)
{
    InputImage input;
    bool has_image = column->memo && read_input_image(column, &input);
    const MemoEntry *entry = has_image ? memo_lookup(column->memo, input) : NULL;

    column->memo_balance += entry ? 1 : -1;
    if (entry && (guarded || !entry->ruled_out))
        return entry->result;

    bool ruled_out = guarded && !passes_guard(column);
    Value result = ruled_out ? value_absent(STATE_NULL) : evaluate(column);

    if (has_image && (!ruled_out || list_length(column->inputs) == 1))
        remember(column, input, result, ruled_out);
    return result;
}

static void prefetch_tuple(const void *tuple)
{
    __builtin_prefetch(tuple);
    __builtin_prefetch((const char *)tuple + PG_CACHE_LINE_SIZE / 2);
    __builtin_prefetch((const char *)tuple + PG_CACHE_LINE_SIZE);
}

static void run_rows(void *context)
{
    Run *run = context;
    ComputedColumn *column = run->column;

    MemoryContextSwitchTo(column->context->ecxt_per_tuple_memory);
    for (; run->row < run->tuples->count; run->row++) {
        CHECK_FOR_INTERRUPTS();
        ResetExprContext(column->context);
        if (run->row + PREFETCH_DISTANCE < run->tuples->count)
            prefetch_tuple(run->tuples->tuples[run->row + PREFETCH_DISTANCE]);
        load_inputs(run);
        column_builder_set(run->builder, run->row, recall_or_evaluate(column, run->guarded));
    }
}

void computed_column_run(ComputedColumn *column, const TupleList *tuples, ColumnBuilder *builder)
{
    Run run = {column, tuples, builder, .guarded = true};

    for (int errors = 0; run.row < tuples->count; errors++) {
        if (errors >= MOST_ERRORS_PER_RUN || (!attempt(run_rows, &run) && run.row < tuples->count))
            column_builder_set(builder, run.row++, value_absent(FAULT_ERROR));
    }
}

bool computed_column_run_all(ComputedColumn *column, const TupleList *tuples,
                             ColumnBuilder *builder)
{
    Run run = {column, tuples, builder, .guarded = false};

    return attempt(run_rows, &run);
}
