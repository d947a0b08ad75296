/*
 * Lazy materialization of computed and toasted columns, a window of rows at a time.
 *
 * Columns are made in the program's order, so those that a column's guard reads exist before it. A
 * column that reaches its limit on text or on time ends early. Once the arms have consumed its
 * rows, it is made again for the next window.
 */
#include "postgres.h"

#include <assert.h>

#include "access/detoast.h"
#include "access/htup_details.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "split/phase_clock.h"
#include "storage/backend_columns.h"
#include "storage/fill_credit.h"

/* Larger limits would gain nothing, and an interrupt has to wait while text is copied. */
#define MAX_DRAFT_TEXT_BYTES ((size_t)16 << 20)
#define MAX_MEMO_BYTES ((size_t)4 << 20)
#define MIN_MEMO_BYTES ((size_t)32 << 10)
/* Decoding checks the limit on text between this many rows, and at each toasted value. */
#define ROWS_DECODED_AT_ONCE 1024
/* Without credit, a fill may detoast for excluded rows this fraction of what the query reads. */
#define SPARE_TOAST_DIVISOR 4
/* The time spent on rows that the query needs adds this share of itself to the time for filling. */
#define EARNED_SHARE 0.5

struct BackendColumns {
    const ColumnSet *set;
    ComputedColumn **computed;
    ColumnBuilder **decoded; /* for decode_tuples: all NULL but the column at hand */
    int text_columns;
    RowSelector *selector; /* made on first use */
    MemoryContext detoasted;
    size_t text_bytes;
    size_t counted_bytes;     /* against the budget */
    double filling_seconds;   /* what is left of the set's */
    double last_fill_seconds; /* what the last fill took of that */
    bool has_filled;          /* some segment, at a cost */
};

/* The column that is being made. */
typedef struct PendingColumn {
    BackendColumns *backend;
    SegmentDraft *draft;
    int column;
    ColumnBuilder builder;
    RowWindow window;
} PendingColumn;

static bool is_text(const ColumnRequest *request)
{
    return encoding_shape(request->encoding) == SHAPE_TEXT;
}

BackendColumns *backend_columns_begin(const ColumnSet *set)
{
    BackendColumns *backend = palloc0(sizeof *backend);
    int computed_count = 0;

    backend->set = set;
    backend->filling_seconds = set->filling_seconds;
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

/*
 * Charges text and memoized results to the budget. One value may be larger than any budget: it then
 * shows in the peak, but does not fail the query.
 */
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

void backend_columns_count_text(BackendColumns *backend, SegmentDraft *draft, size_t text_bytes)
{
    draft->text_bytes += text_bytes;
    backend->text_bytes += text_bytes;
    count_memory(backend, 0);
}

static void uncount_text(BackendColumns *backend, SegmentDraft *draft, size_t text_bytes)
{
    assert(text_bytes <= draft->text_bytes && draft->text_bytes <= backend->text_bytes);
    draft->text_bytes -= text_bytes;
    backend->text_bytes -= text_bytes;
}

void backend_columns_release(BackendColumns *backend, SegmentDraft *draft)
{
    for (int i = 0; i < backend->set->count; i++)
        memory_free(backend->set->resources.scratch, draft->owned[i]);
    if (draft->text_bytes > 0) {
        uncount_text(backend, draft, draft->text_bytes);
        count_memory(backend, 0);
    }
}

bool backend_columns_have_room(const BackendColumns *backend)
{
    return backend->text_bytes <= backend->set->allowance / 2;
}

bool backend_columns_have_time_to_fill(const BackendColumns *backend)
{
    return backend->filling_seconds > backend->last_fill_seconds;
}

/*
 * The most text that the next column may have. The size of the tuples is always allowed, since a
 * thread's decoding may take that much too.
 */
static size_t text_limit(const BackendColumns *backend, const SegmentDraft *draft, size_t room)
{
    /* Text is held twice while it is packed. */
    size_t total = draft->stored_bytes + Min(room / 2, MAX_DRAFT_TEXT_BYTES);

    return Max(total - Min(draft->text_bytes, total), total / Max(backend->text_columns, 1) + 1);
}

static bool is_full(const PendingColumn *pending)
{
    return column_builder_text_bytes(&pending->builder) >= pending->window.text_limit;
}

static const uint8 *detoast_if_wanted(const uint8 *value, uint32 row, void *context)
{
    PendingColumn *pending = context;
    RowWindow *window = &pending->window;

    if (row >= window->stop || (window->wanted && !window->wanted[row]))
        return NULL;
    if (row > window->start && is_full(pending)) {
        window->stop = row;
        return NULL;
    }
    CHECK_FOR_INTERRUPTS();
    MemoryContextReset(pending->backend->detoasted);

    MemoryContext caller = MemoryContextSwitchTo(pending->backend->detoasted);

    value = (const uint8 *)detoast_attr((struct varlena *)value);
    MemoryContextSwitchTo(caller);
    return value;
}

static void decode_attribute(PendingColumn *pending)
{
    BackendColumns *backend = pending->backend;
    const RowWindow *window = &pending->window;
    Decoding decoding = {.layout = pending->draft->layout,
                         .tuples = pending->draft->tuples.tuples,
                         .builders = backend->decoded,
                         .detoast = detoast_if_wanted,
                         .detoast_context = pending};

    backend->decoded[pending->column] = &pending->builder;
    for (decoding.start = window->start; decoding.start < window->stop;
         decoding.start = decoding.stop) {
        decoding.stop = Min(decoding.start + ROWS_DECODED_AT_ONCE, window->stop);
        decode_tuples(&decoding);
    }
    backend->decoded[pending->column] = NULL;
    MemoryContextReset(backend->detoasted);
}

/* False if an expression raised an error. */
static bool fill_window(PendingColumn *pending, bool stops_at_error)
{
    ComputedColumn *computed = pending->backend->computed[pending->column];

    if (computed)
        return computed_column_run(computed, &pending->draft->tuples, &pending->window,
                                   &pending->builder, stops_at_error);
    decode_attribute(pending);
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

/* Adds the rows that the query needs to the column's fill credit, and returns their number. */
static uint32 earn_credit(const PendingColumn *pending, const CacheFill *fill)
{
    const SegmentDraft *draft = pending->draft;
    uint32 needed = pg_popcount((const char *)pending->window.wanted, (int)draft->segment.rows);

    if (needed > 0)
        fill_credit_add(fill->account, draft->stored_bytes * needed / draft->segment.rows);
    return needed;
}

/* How to make a column for every row, needed or not, as the cache requires. */
typedef struct FillPlan {
    size_t text_limit;  /* 0 for no fill */
    double spare_share; /* of the work: that for the rows which the query does not need */
} FillPlan;

static bool may_fill_on_credit(const PendingColumn *pending, const CacheFill *fill)
{
    return fill->has_credit && !pending->draft->lacks_tuples &&
           backend_columns_have_time_to_fill(pending->backend);
}

/* An expression must have recurred and, if a guard excludes rows, have the fill credit. */
static FillPlan plan_computing(const PendingColumn *pending, const CacheFill *fill, size_t limit)
{
    RowGuard guard = pending->backend->set->requests[pending->column].guard;
    uint32 rows = pending->draft->segment.rows;

    if (!fill->is_new && !guard_excludes_rows(guard))
        return (FillPlan){limit};

    uint32 spare = rows - earn_credit(pending, fill);

    if (fill->is_new || (spare > 0 && !may_fill_on_credit(pending, fill)))
        return (FillPlan){0};
    return (FillPlan){limit, (double)spare / Max(rows, 1)};
}

/* The full size of an attribute's toasted values, as their headers tell it. */
typedef struct ToastedBytes {
    size_t needed;
    size_t spare; /* in the rows that the guard excludes */
} ToastedBytes;

static ToastedBytes measure_toasted(const PendingColumn *pending)
{
    const ColumnRequest *request = &pending->backend->set->requests[pending->column];
    const TupleList *tuples = &pending->draft->tuples;
    AttrNumber attribute = tuples->attributes[((const Var *)request->expression)->varattno - 1];
    ToastedBytes bytes = {0};

    for (uint32 row = 0; row < pending->draft->segment.rows; row++) {
        HeapTupleData tuple = {.t_data = (HeapTupleHeader)tuples->tuples[row]};
        bool is_null;
        Datum value = heap_getattr(&tuple, attribute, tuples->descriptor, &is_null);
        bool is_spare = guard_excludes_rows(request->guard) && !pending->window.wanted[row];

        if (!is_null && (VARATT_IS_EXTERNAL(DatumGetPointer(value)) ||
                         VARATT_IS_COMPRESSED(DatumGetPointer(value))))
            *(is_spare ? &bytes.spare : &bytes.needed) += toast_raw_datum_size(value);
    }
    return bytes;
}

/* A fill saves all later queries the work, so its text may use all the free budget. */
static FillPlan plan_column_fill(const PendingColumn *pending, const CacheFill *fill)
{
    const BackendColumns *backend = pending->backend;
    const SegmentDraft *draft = pending->draft;
    size_t limit = text_limit(backend, draft, memory_available(backend->set->resources.budget));

    if (backend->computed[pending->column])
        return plan_computing(pending, fill, limit);

    ToastedBytes bytes = measure_toasted(pending);
    bool is_cheap = bytes.spare <= (bytes.needed + draft->stored_bytes) / SPARE_TOAST_DIVISOR;

    /* It fits only if its values repeat, and a short try shows whether they do. */
    if (bytes.needed + bytes.spare > limit)
        return (FillPlan){is_cheap ? text_limit(backend, draft, 0) : 0};
    if (is_cheap)
        return (FillPlan){limit};
    earn_credit(pending, fill);
    if (!may_fill_on_credit(pending, fill))
        return (FillPlan){0};
    return (FillPlan){limit, (double)bytes.spare / (double)(bytes.needed + bytes.spare)};
}

/* Stops at an error, at the limit on text, or when the time is spent. Returns the rows made. */
static uint32 fill_while_time_lasts(PendingColumn *pending, CacheFill *fill, FillPlan plan)
{
    BackendColumns *backend = pending->backend;
    uint32 rows = pending->draft->segment.rows;
    double charged_share = plan.spare_share - EARNED_SHARE * (1 - plan.spare_share);
    double started = thread_cpu_seconds();
    double charge = 0;
    uint32 made = 0;

    while (made < rows && (charge <= 0 || charge <= backend->filling_seconds)) {
        /* The steps double, since any row may be costly. */
        uint32 stop = Min(made + Min(made + 1, ROWS_DECODED_AT_ONCE), rows);

        pending->window = (RowWindow){made, stop, NULL, plan.text_limit};
        fill->addable = fill_window(pending, true);
        charge = charged_share * (thread_cpu_seconds() - started);
        made = pending->window.stop;
        if (!fill->addable || is_full(pending))
            break;
    }
    backend->filling_seconds -= charge;
    backend->last_fill_seconds = Max(charge, 0);
    return made;
}

/* Tries to make the column for every row. On false, the builder's contents must be discarded. */
static bool fill_for_cache(PendingColumn *pending, CacheFill *fill, FillPlan plan)
{
    BackendColumns *backend = pending->backend;
    RowWindow needed = pending->window;
    uint32 rows = pending->draft->segment.rows;

    if (fill_while_time_lasts(pending, fill, plan) == rows && fill->addable) {
        pending->window = (RowWindow){0, rows};
        backend->has_filled |= backend->last_fill_seconds > 0;
        return true;
    }
    /* Queries like this one cannot afford a segment, and would try in vain at every run. */
    if (backend->filling_seconds < 0 && !backend->has_filled) {
        fill_credit_clear(fill->account);
        fill->has_credit = false;
    }
    count_memory(backend, column_builder_text_bytes(&pending->builder));
    pending->window = needed;
    return false;
}

static unsigned pack_column(PendingColumn *pending, bool is_whole)
{
    BackendColumns *backend = pending->backend;
    SegmentDraft *draft = pending->draft;
    ColumnBuilder *builder = &pending->builder;
    RowWindow window = pending->window;
    uint32 rows = draft->segment.rows;

    memset(builder->states, STATE_NULL, window.start);
    memset(builder->states + window.stop, STATE_NULL, rows - window.stop);

    Column *column = column_builder_finish(builder, rows);

    if (!column)
        return FAILURE_MEMORY;
    draft->columns[pending->column] = draft->owned[pending->column] = column;
    draft->made_until[pending->column] = is_whole ? WHOLE_COLUMN : window.stop;
    backend_columns_count_text(backend, draft, builder->shape == SHAPE_TEXT ? column->size : 0);
    count_memory(backend, column_builder_text_bytes(builder));
    return 0;
}

static unsigned fill_and_pack(PendingColumn *pending, CacheFill *fill)
{
    uint32 rows = pending->draft->segment.rows;
    FillPlan plan = fill && fill->addable ? plan_column_fill(pending, fill) : (FillPlan){0};

    if (plan.text_limit > 0) {
        if (!column_builder_start(&pending->builder, rows))
            return FAILURE_MEMORY;
        if (fill_for_cache(pending, fill, plan))
            return pack_column(pending, true);
    }
    if (!column_builder_start(&pending->builder, rows))
        return FAILURE_MEMORY;

    double started = thread_cpu_seconds();

    if (pending->draft->time_slice)
        pending->window.deadline = GetCurrentTimestamp() + pending->draft->time_slice;
    fill_window(pending, false);
    pending->backend->filling_seconds += EARNED_SHARE * (thread_cpu_seconds() - started);
    return pack_column(pending, false);
}

static unsigned make_column(BackendColumns *backend, SegmentDraft *draft, int column, uint32 start,
                            uint32 stop)
{
    const ColumnRequest *request = &backend->set->requests[column];
    Memory *scratch = backend->set->resources.scratch;
    Column *earlier = draft->owned[column];
    CacheFill *fill = draft->fills && !earlier ? &draft->fills[column] : NULL;

    if (earlier && is_text(request))
        uncount_text(backend, draft, earlier->size);
    memory_free(scratch, earlier);
    draft->columns[column] = draft->owned[column] = NULL;

    uint8 *wanted = memory_alloc_zero(scratch, draft->segment.rows + 1);
    PendingColumn pending = {
        backend, draft, column, column_builder_for(request->encoding, scratch),
        (RowWindow){start, stop, wanted, text_limit(backend, draft, backend->set->allowance)}};
    unsigned failure =
        wanted ? backend_columns_select(backend, request->guard, draft, start, stop, wanted)
               : FAILURE_MEMORY;

    if (!failure)
        failure = fill_and_pack(&pending, fill);
    column_builder_free(&pending.builder);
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
