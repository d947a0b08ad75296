/*
 * Columns are made in the program's order, so that a column's guard finds those that it reads. One
 * that reaches its limit on text ends early, and is made anew once the arms have had its rows.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "storage/backend_columns.h"
#include "storage/fill_credit.h"

/* More than these would gain nothing, and an interrupt waits for text to be copied. */
#define MAX_DRAFT_TEXT_BYTES ((size_t)16 << 20)
#define MAX_MEMO_BYTES ((size_t)4 << 20)
#define MIN_MEMO_BYTES ((size_t)32 << 10)
/* Decoding looks at the limit on text between this many rows, and at each toasted value. */
#define ROWS_DECODED_AT_ONCE 1024

struct BackendColumns {
    const ColumnSet *set;
    ComputedColumn **computed;
    ColumnBuilder **decoded; /* for decode_tuples: all NULL but the column at hand */
    int text_columns;
    RowSelector *selector; /* made on first use */
    MemoryContext detoasted;
    size_t text_bytes;
    size_t counted_bytes; /* against the budget */
};

/* One column in the making. */
typedef struct Making {
    BackendColumns *backend;
    SegmentDraft *draft;
    int column;
    ColumnBuilder builder;
    RowWindow window;
} Making;

static bool is_text(const ColumnRequest *request)
{
    return encoding_shape(request->encoding) == SHAPE_TEXT;
}

BackendColumns *backend_columns_begin(const ColumnSet *set)
{
    BackendColumns *backend = palloc0(sizeof *backend);
    int computed_count = 0;

    backend->set = set;
    backend->computed = palloc0(set->count * sizeof *backend->computed);
    backend->decoded = palloc0(set->count * sizeof *backend->decoded);
    backend->detoasted =
        AllocSetContextCreate(CurrentMemoryContext, "split_exec detoast", ALLOCSET_SMALL_SIZES);
    for (int i = 0; i < set->count; i++) {
        computed_count += column_is_computed(&set->requests[i]);
        backend->text_columns += is_text(&set->requests[i]);
    }

    size_t memo_share = set->allowance / Max(computed_count, 1);

    for (int i = 0; i < set->count; i++) {
        if (column_is_computed(&set->requests[i]))
            backend->computed[i] =
                computed_column_begin(&set->requests[i], set->input, set->starter, set->parameters,
                                      Max(Min(memo_share, MAX_MEMO_BYTES), MIN_MEMO_BYTES));
    }
    return backend;
}

void backend_columns_end(BackendColumns *backend)
{
    row_selector_destroy(backend->selector);
    memory_uncount(backend->set->resources.budget, backend->counted_bytes);
}

const ComputedColumn *backend_columns_computed(const BackendColumns *backend, int column)
{
    return backend->computed[column];
}

/* One value may be larger than any budget. It then shows in the peak, but fails nothing. */
static void count_memory(BackendColumns *backend, size_t unpacked_bytes)
{
    const ColumnSet *set = backend->set;
    size_t text_bytes = backend->text_bytes + unpacked_bytes;
    size_t memo_bytes = 0;

    for (int i = 0; i < set->count; i++)
        memo_bytes += backend->computed[i] ? computed_column_memo_bytes(backend->computed[i]) : 0;
    memory_uncount(set->resources.budget, backend->counted_bytes);
    backend->counted_bytes =
        memory_count(set->resources.budget, text_bytes + memo_bytes,
                     Min(text_bytes, set->allowance) + Min(memo_bytes, set->allowance));
}

void backend_columns_hold(BackendColumns *backend, SegmentDraft *draft, size_t text_bytes)
{
    draft->text_bytes += text_bytes;
    backend->text_bytes += text_bytes;
    count_memory(backend, 0);
}

static void let_go(BackendColumns *backend, SegmentDraft *draft, size_t text_bytes)
{
    draft->text_bytes -= text_bytes;
    backend->text_bytes -= text_bytes;
}

void backend_columns_release(BackendColumns *backend, SegmentDraft *draft)
{
    for (int i = 0; i < backend->set->count; i++)
        memory_free(backend->set->resources.scratch, draft->owned[i]);
    if (draft->text_bytes > 0) {
        let_go(backend, draft, draft->text_bytes);
        count_memory(backend, 0);
    }
}

bool backend_columns_have_room(const BackendColumns *backend)
{
    return backend->text_bytes <= backend->set->allowance / 2;
}

/* Text up to the size of the tuples is no more than a thread's decoding may take. */
static size_t text_limit(const BackendColumns *backend, const SegmentDraft *draft, size_t room)
{
    /* Text is held twice while it is packed. */
    size_t total = draft->stored_bytes + Min(room / 2, MAX_DRAFT_TEXT_BYTES);

    return Max(total - Min(draft->text_bytes, total), total / Max(backend->text_columns, 1) + 1);
}

static bool is_full(const Making *making)
{
    return column_builder_text_bytes(&making->builder) >= making->window.text_limit;
}

static const uint8 *detoast_if_wanted(const uint8 *value, uint32 row, void *context)
{
    Making *making = context;
    RowWindow *window = &making->window;

    if (row >= window->stop || (window->wanted && !window->wanted[row]))
        return NULL;
    if (row > window->start && is_full(making)) {
        window->stop = row;
        return NULL;
    }
    CHECK_FOR_INTERRUPTS();
    MemoryContextReset(making->backend->detoasted);

    MemoryContext caller = MemoryContextSwitchTo(making->backend->detoasted);

    value = (const uint8 *)detoast_attr((struct varlena *)value);
    MemoryContextSwitchTo(caller);
    return value;
}

static void decode_attribute(Making *making)
{
    BackendColumns *backend = making->backend;
    const RowWindow *window = &making->window;
    Decoding decoding = {.layout = making->draft->layout,
                         .tuples = making->draft->tuples.tuples,
                         .builders = backend->decoded,
                         .detoast = detoast_if_wanted,
                         .detoast_context = making};

    backend->decoded[making->column] = &making->builder;
    for (decoding.start = window->start; decoding.start < window->stop;
         decoding.start = decoding.stop) {
        decoding.stop = Min(decoding.start + ROWS_DECODED_AT_ONCE, window->stop);
        decode_tuples(&decoding);
    }
    backend->decoded[making->column] = NULL;
    MemoryContextReset(backend->detoasted);
}

/* False if an expression raised an error. */
static bool fill_window(Making *making, bool stops_at_error)
{
    ComputedColumn *computed = making->backend->computed[making->column];

    if (computed)
        return computed_column_run(computed, &making->draft->tuples, &making->window,
                                   &making->builder, stops_at_error);
    decode_attribute(making);
    return true;
}

unsigned backend_columns_select(BackendColumns *backend, RowGuard guard, const SegmentDraft *draft,
                                uint32 from, uint32 until, uint8 *flags)
{
    unsigned failure = 0;

    if (guard_excludes_rows(guard)) {
        if (!backend->selector)
            backend->selector = row_selector_create(backend->set->program, backend->set->resources);
        if (!backend->selector)
            return FAILURE_MEMORY;
        row_selector_start(backend->selector, guard, &draft->segment);
    }
    for (const Span *span = draft->spans; span < draft->spans + draft->span_count; span++) {
        uint32 start = Max(span->start, from);
        uint32 stop = Min(span->stop, until);

        if (span->segment != &draft->segment || start >= stop)
            continue;
        if (guard_excludes_rows(guard))
            failure |= row_selector_run(backend->selector, start, stop, flags);
        else
            memset(flags + start, 1, stop - start);
    }
    return failure;
}

/* The cache takes a column only if it has a value for every row, needed or not. */
static bool is_worth_filling(const Making *making, const CacheFill *fill)
{
    const SegmentDraft *draft = making->draft;
    RowGuard guard = making->backend->set->requests[making->column].guard;
    uint32 needed = 0;

    if (!making->backend->computed[making->column] || !guard_excludes_rows(guard) ||
        fill->is_paid_for)
        return true;
    for (uint32 row = 0; row < draft->segment.rows; row++)
        needed += making->window.wanted[row];
    if (needed > 0)
        fill_credit_add(fill->account, draft->stored_bytes * needed / draft->segment.rows);
    return needed == draft->segment.rows;
}

/* True if the builder has the whole column now. Otherwise its contents count for nothing. */
static bool fill_for_cache(Making *making, CacheFill *fill)
{
    RowWindow needed = making->window;
    uint32 rows = making->draft->segment.rows;

    /* A fill spares all later queries the work, so it may take all that is free. */
    size_t room = memory_available(making->backend->set->resources.budget);

    making->window = (RowWindow){0, rows, NULL, text_limit(making->backend, making->draft, room)};
    fill->addable = fill_window(making, true);
    if (fill->addable && making->window.stop == rows)
        return true;
    count_memory(making->backend, column_builder_text_bytes(&making->builder));
    making->window = needed;
    return false;
}

static unsigned pack_column(Making *making, bool is_whole)
{
    BackendColumns *backend = making->backend;
    SegmentDraft *draft = making->draft;
    ColumnBuilder *builder = &making->builder;
    RowWindow window = making->window;
    uint32 rows = draft->segment.rows;

    memset(builder->states, STATE_NULL, window.start);
    memset(builder->states + window.stop, STATE_NULL, rows - window.stop);

    Column *column = column_builder_finish(builder, rows);

    if (!column)
        return FAILURE_MEMORY;
    draft->columns[making->column] = draft->owned[making->column] = column;
    draft->made_until[making->column] = is_whole ? WHOLE_COLUMN : window.stop;
    backend_columns_hold(backend, draft, builder->shape == SHAPE_TEXT ? column->size : 0);
    count_memory(backend, column_builder_text_bytes(builder));
    return 0;
}

static unsigned fill_and_pack(Making *making, CacheFill *fill)
{
    uint32 rows = making->draft->segment.rows;

    if (fill && fill->addable && is_worth_filling(making, fill)) {
        if (!column_builder_start(&making->builder, rows))
            return FAILURE_MEMORY;
        if (fill_for_cache(making, fill))
            return pack_column(making, true);
    }
    if (!column_builder_start(&making->builder, rows))
        return FAILURE_MEMORY;
    fill_window(making, false);
    return pack_column(making, false);
}

static unsigned make_column(BackendColumns *backend, SegmentDraft *draft, int column, uint32 start,
                            uint32 stop)
{
    const ColumnRequest *request = &backend->set->requests[column];
    Memory *scratch = backend->set->resources.scratch;
    Column *earlier = draft->owned[column];
    CacheFill *fill = draft->fills && !earlier ? &draft->fills[column] : NULL;

    if (earlier && is_text(request))
        let_go(backend, draft, earlier->size);
    memory_free(scratch, earlier);
    draft->columns[column] = draft->owned[column] = NULL;

    uint8 *wanted = memory_alloc_zero(scratch, draft->segment.rows + 1);
    Making making = {
        backend, draft, column, column_builder_for(request->encoding, scratch),
        (RowWindow){start, stop, wanted, text_limit(backend, draft, backend->set->allowance)}};
    unsigned failure =
        wanted ? backend_columns_select(backend, request->guard, draft, start, stop, wanted)
               : FAILURE_MEMORY;

    if (!failure)
        failure = fill_and_pack(&making, fill);
    column_builder_free(&making.builder);
    memory_free(scratch, wanted);
    count_memory(backend, 0);
    return failure;
}

unsigned backend_columns_make(BackendColumns *backend, SegmentDraft *draft, uint32 start,
                              uint32 *stop)
{
    *stop = draft->segment.rows;
    for (int i = 0; i < backend->set->count; i++) {
        unsigned failure =
            draft->made_until[i] <= start ? make_column(backend, draft, i, start, *stop) : 0;

        if (failure)
            return failure;
        *stop = Min(*stop, draft->made_until[i]);
    }
    return 0;
}
