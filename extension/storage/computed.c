/*
 * Row-at-a-time expression evaluation, with memoization.
 *
 * A built-in expression is evaluated for many rows in one PG_TRY (see speculate.h). After an error,
 * the next starts at the following row. An expression of a single column memoizes its results in a
 * hash table, keyed by the input's bytes, for as long as that pays.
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
#include "utils/timestamp.h"

#include "compat.h"
#include "storage/computed.h"
#include "storage/speculate.h"

/*
 * Errors are slow, and after this many the query will probably fall back to its stock plan. So the
 * remaining rows get the fault without being evaluated.
 */
#define MAX_ERRORS_PER_RUN 1000
#define MAX_MEMO_INPUT_BYTES 256
#define FIRST_MEMO_SIZE 64
#define MEMO_BLOCK_BYTES (64 * 1024)
#define PREFETCH_DISTANCE 8
#define ROWS_PER_CLOCK_READING 32

typedef struct InputImage {
    const uint8 *bytes;
    size_t size;
} InputImage;

typedef struct MemoEntry {
    InputImage input;
    Value result;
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
    Identity starter;
    MemoryContext state_context;
    ExprState *state; /* NULL until it is needed, and after an error */
    bool can_speculate;
    int16 type_length;
    bool by_value;
    List *inputs;
    ExprContext *context; /* its scan tuple has the inputs */

    memo_hash *memo; /* NULL if there is none, or no longer */
    int memo_input;  /* from 0 */
    /* At this many bytes the memo stops growing, and is dropped if most look-ups missed. */
    size_t memo_limit;
    int64 memo_balance; /* hits less misses */
};

typedef struct RowLoop {
    ComputedColumn *column;
    const TupleList *tuples;
    ColumnBuilder *builder;
    RowWindow *window;
    uint32 row;
    uint32 evaluated;
} RowLoop;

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

ComputedColumn *computed_column_begin(const ColumnRequest *request, TupleDesc input,
                                      Identity starter, ParamListInfo parameters, size_t memo_limit)
{
    ComputedColumn *column = palloc0(sizeof *column);
    /* A copy is not reference-counted, so the slot needs no cleanup. */
    TupleTableSlot *slot = MakeSingleTupleTableSlot(CreateTupleDescCopy(input), &TTSOpsVirtual);
    Node *expression = (Node *)request->expression;
    ListCell *cell;

    column->request = request;
    column->starter = starter;
    column->state_context =
        AllocSetContextCreate(CurrentMemoryContext, "split_exec expression", ALLOCSET_SMALL_SIZES);
    column->can_speculate = is_self_contained(request->expression);
    get_typlenbyval(exprType(expression), &column->type_length, &column->by_value);
    column->context = CreateStandaloneExprContext();
    column->context->ecxt_scantuple = ExecStoreAllNullTuple(slot);
    column->context->ecxt_param_list_info = parameters;

    foreach (cell, pull_var_clause(expression, 0))
        column->inputs = list_append_unique_int(column->inputs, lfirst_node(Var, cell)->varattno);
    if (list_length(column->inputs) == 1) {
        column->memo = memo_create(
            AllocSetContextCreate(CurrentMemoryContext, "split_exec memo", ALLOCSET_SMALL_MINSIZE,
                                  ALLOCSET_DEFAULT_INITSIZE, MEMO_BLOCK_BYTES),
            FIRST_MEMO_SIZE, NULL);
        column->memo_input = linitial_int(column->inputs) - 1;
        column->memo_limit = memo_limit;
    }
    return column;
}

size_t computed_column_memo_bytes(const ComputedColumn *column)
{
    return column->memo ? MemoryContextMemAllocated(column->memo->ctx, false) : 0;
}

bool computed_column_can_speculate(const ComputedColumn *column)
{
    return column->can_speculate;
}

const List *computed_column_inputs(const ComputedColumn *column)
{
    return column->inputs;
}

static void load_inputs(const RowLoop *loop)
{
    const TupleList *tuples = loop->tuples;
    TupleTableSlot *slot = loop->column->context->ecxt_scantuple;
    HeapTupleData tuple = {.t_data = (HeapTupleHeader)tuples->tuples[loop->row]};
    ListCell *cell;

    foreach (cell, loop->column->inputs) {
        int input = lfirst_int(cell) - 1;

        slot->tts_values[input] =
            heap_getattr(&tuple, tuples->attributes ? tuples->attributes[input] : input + 1,
                         tuples->descriptor, &slot->tts_isnull[input]);
    }
}

static Value evaluate(const ComputedColumn *column)
{
    bool is_null;
    Datum datum = ExecEvalExpr(column->state, column->context, &is_null);

    if (is_null)
        return value_absent(STATE_NULL);
    return encode_datum(column->request->encoding, column->request->scale, datum,
                        column->type_length, column->by_value);
}

/* The memo key: the input's bytes as stored, or none for a NULL. False if not worth memoizing. */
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
    return image->size <= MAX_MEMO_INPUT_BYTES;
}

static void memoize(ComputedColumn *column, InputImage input, Value result)
{
    bool is_text = encoding_shape(column->request->encoding) == SHAPE_TEXT && !result.state;
    size_t size = input.size + (is_text ? result.high : 0);
    /* A full table doubles at the next insertion. */
    size_t growth = column->memo->members >= column->memo->grow_threshold
                        ? column->memo->size * sizeof(MemoEntry)
                        : 0;
    bool found;

    if (computed_column_memo_bytes(column) + growth + size > column->memo_limit) {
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

    memo_insert(column->memo, input, &found)->result = result;
}

static Value look_up_or_evaluate(ComputedColumn *column)
{
    InputImage input = {0};
    bool has_image = column->memo && read_input_image(column, &input);
    const MemoEntry *entry = has_image ? memo_lookup(column->memo, input) : NULL;

    column->memo_balance += entry ? 1 : -1;
    if (entry)
        return entry->result;

    Value result = evaluate(column);

    if (has_image)
        memoize(column, input, result);
    return result;
}

static void prefetch_tuple(const void *tuple)
{
    __builtin_prefetch(tuple);
    __builtin_prefetch((const char *)tuple + PG_CACHE_LINE_SIZE / 2);
    __builtin_prefetch((const char *)tuple + PG_CACHE_LINE_SIZE);
}

static bool is_wanted(const RowWindow *window, uint32 row)
{
    return !window->wanted || window->wanted[row];
}

/* The first wanted row from this one on, or else the window's stop. */
static uint32 next_wanted(const RowWindow *window, uint32 row)
{
    if (row >= window->stop || is_wanted(window, row))
        return Min(row, window->stop);

    const uint8 *flag = memchr(window->wanted + row, 1, window->stop - row);

    return flag ? (uint32)(flag - window->wanted) : window->stop;
}

/* Makes the rows up to the next wanted one NULL. False if there is none. */
static bool skip_unwanted(RowLoop *loop)
{
    uint32 next = next_wanted(loop->window, loop->row);

    if (next > loop->row)
        memset(loop->builder->states + loop->row, STATE_NULL, next - loop->row);
    loop->row = next;
    return next < loop->window->stop;
}

static bool is_past_deadline(RowLoop *loop)
{
    return ++loop->evaluated % ROWS_PER_CLOCK_READING == 0 && loop->window->deadline &&
           GetCurrentTimestamp() > loop->window->deadline;
}

static void evaluate_rows(void *context)
{
    RowLoop *loop = context;
    ComputedColumn *column = loop->column;
    RowWindow *window = loop->window;
    MemoryContext caller = MemoryContextSwitchTo(column->context->ecxt_per_tuple_memory);
    uint32 ahead = next_wanted(window, loop->row);

    for (int i = 1; i < PREFETCH_DISTANCE; i++)
        ahead = next_wanted(window, ahead + 1);
    for (; skip_unwanted(loop); loop->row++) {
        ahead = next_wanted(window, ahead + 1);
        if (ahead < window->stop)
            prefetch_tuple(loop->tuples->tuples[ahead]);
        CHECK_FOR_INTERRUPTS();
        load_inputs(loop);
        column_builder_set(loop->builder, loop->row, look_up_or_evaluate(column));
        ResetExprContext(column->context);
        if (column_builder_text_bytes(loop->builder) >= window->text_limit ||
            is_past_deadline(loop))
            window->stop = loop->row + 1;
    }
    MemoryContextSwitchTo(caller);
}

static void prepare_state(ComputedColumn *column)
{
    MemoryContext caller = MemoryContextSwitchTo(column->state_context);

    if (!column->state)
        column->state = prepare_expression_as(
            column->starter, expression_over(column->request->expression, NULL), NULL);
    MemoryContextSwitchTo(caller);
}

/* After an error, a function's state between calls (fn_extra) may be half initialized. */
static void drop_state(ComputedColumn *column)
{
    ResetExprContext(column->context);
    MemoryContextReset(column->state_context);
    column->state = NULL;
}

bool computed_column_run(ComputedColumn *column, const TupleList *tuples, RowWindow *window,
                         ColumnBuilder *builder, bool stops_at_error)
{
    RowLoop loop = {column, tuples, builder, window, window->start};
    int errors = 0;

    while (loop.row < window->stop && errors < (stops_at_error ? 1 : MAX_ERRORS_PER_RUN)) {
        prepare_state(column);
        if (!column->can_speculate) {
            evaluate_rows(&loop);
        } else if (!speculate(evaluate_rows, &loop)) {
            drop_state(column);
            column_builder_set(builder, loop.row++, value_absent(FAULT_ERROR));
            errors++;
        }
    }
    for (; loop.row < window->stop; loop.row++)
        column_builder_set(builder, loop.row,
                           value_absent(is_wanted(window, loop.row) ? FAULT_ERROR : STATE_NULL));
    return errors == 0;
}
