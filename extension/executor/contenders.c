/*
 * Selection against a running threshold, at one comparison for most values. Where threads can
 * compare them too (collator.h), a sample gives a bound, and they drop what sorts after it.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/lsyscache.h"

#include "executor/collator.h"
#include "executor/contenders.h"
#include "host/combine.h"

#define FEW_CONTENDERS 64
#define MIN_VALUES_TO_FILTER 20000
#define BITMAP_WORDS_PER_SEGMENT (RECORD_SEGMENT_ROWS / 64)

/* A top-k's key as far as the value to be ranked. */
typedef struct Contender {
    Datum value;
    int64 words[FLEXIBLE_ARRAY_MEMBER];
} Contender;

/* The least `kept` contenders are sorted, and the others wait to be. */
typedef struct Contest {
    Execution *execution;
    SortSupport order;
    int16 type_length;
    int words;
    int limit;
    List *contenders;
    int kept;
} Contest;

static Value bytes_of(const Contest *contest, Datum value)
{
    return encode_datum(ENCODING_BYTES, 0, value, contest->type_length, false);
}

static int compare_keys(const Contest *contest, const int64 *words, Datum value,
                        const Contender *other)
{
    int order = record_compare(words, other->words, contest->words);

    CHECK_FOR_INTERRUPTS();
    return order ? order : ApplySortComparator(value, false, other->value, false, contest->order);
}

static int compare_contenders(const void *left_cell, const void *right_cell, void *context)
{
    const Contest *contest = context;
    const Contender *left = lfirst((const ListCell *)left_cell);
    const Contender *right = lfirst((const ListCell *)right_cell);
    int order = compare_keys(contest, left->words, left->value, right);

    return order ? order
                 : text_compare(bytes_of(contest, left->value), bytes_of(contest, right->value));
}

/* Keeps the least distinct keys, and those that tie with the last of them. */
static void cut_contenders(Contest *contest)
{
    List *all = contest->contenders;
    List *kept = NIL;
    ListCell *cell;

    qsort_arg(all->elements, list_length(all), sizeof(ListCell), compare_contenders, contest);
    foreach (cell, all) {
        Contender *next = lfirst(cell);

        if (kept && (compare_contenders(cell, list_last_cell(kept), contest) == 0 ||
                     (list_length(kept) >= contest->limit &&
                      compare_keys(contest, next->words, next->value, llast(kept)) > 0))) {
            pfree(DatumGetPointer(next->value));
            pfree(next);
        } else {
            kept = lappend(kept, next);
        }
    }
    list_free(all);
    contest->contenders = kept;
    contest->kept = list_length(kept);
}

static void offer_contender(Contest *contest, const int64 *words, Value text)
{
    Datum value = bytes_datum(text, contest->type_length, 0);

    if (contest->kept >= contest->limit &&
        compare_keys(contest, words, value, list_nth(contest->contenders, contest->kept - 1)) > 0) {
        pfree(DatumGetPointer(value));
        return;
    }

    Contender *contender = palloc(sizeof *contender + contest->words * sizeof(int64));

    contender->value = value;
    memcpy(contender->words, words, contest->words * sizeof(int64));
    contest->contenders = lappend(contest->contenders, contender);
    if (list_length(contest->contenders) >= 2 * Max(contest->kept, contest->limit) + FEW_CONTENDERS)
        cut_contenders(contest);
}

/* Marks the records, of one string each, that may sort before a bound. */
typedef struct BoundFilter {
    RecordSet set;
    Collator *collator;
    atomic_bool has_failed;
    uint64 passed[FLEXIBLE_ARRAY_MEMBER]; /* a bit for each position */
} BoundFilter;

static void filter_segment(void *context, size_t number, int thread)
{
    BoundFilter *filter = context;
    uint64 *passed = filter->passed + number * BITMAP_WORDS_PER_SEGMENT;
    OpenSegment segment;
    const int64 *strings =
        segment_open(&segment, &filter->set, (int64)number) ? segment_records(&segment) : NULL;

    for (size_t row = 0; strings && row < segment.run.count; row++) {
        if (strings[row] >= 0 &&
            !is_after_bound(filter->collator, text_at(segment.text, strings[row])))
            passed[row / 64] |= UINT64CONST(1) << row % 64;
    }
    if (!strings)
        filter->has_failed = true;
    segment_close(&segment);
}

/* Offers all of the cursor's values that can beat the present contenders, or returns false. */
static bool offer_filtered(Contest *contest, const Ranking *ranking, RecordCursor *cursor)
{
    Execution *execution = contest->execution;

    cut_contenders(contest);

    size_t segments = row_source_len(cursor->set.segments);
    size_t words = segments * BITMAP_WORDS_PER_SEGMENT;
    Value bound = bytes_of(contest, ((Contender *)llast(contest->contenders))->value);
    Collator *collator =
        collator_create(ranking->ordering, ranking->collation, bound, execution->budget);
    BoundFilter *filter =
        collator && contest->kept >= contest->limit
            ? memory_alloc_zero(execution->budget, sizeof *filter + words * sizeof(uint64))
            : NULL;

    if (!filter) {
        memory_free(execution->budget, collator);
        return false;
    }
    filter->set = cursor->set;
    filter->collator = collator;
    team_for_each(execution->team, segments, filter_segment, filter);
    if (filter->has_failed)
        raise_lack_of_memory(execution);
    for (size_t word = 0; word < words; word++) {
        for (uint64 bits = filter->passed[word]; bits; bits &= bits - 1) {
            const int64 *record =
                cursor_seek(cursor, (int64)word * 64 + pg_rightmost_one_pos64(bits));

            offer_contender(contest, record, text_at(cursor->text, *record));
        }
    }
    memory_free(execution->budget, filter);
    memory_free(execution->budget, collator);
    return true;
}

/* Of so many values, about as many again will pass the filter. 0 if there is to be none. */
static int64 sample_size(const Contest *contest, const SinkState *found)
{
    double values = (double)sink_rows(found);

    return contest->words == 0 && values >= MIN_VALUES_TO_FILTER
               ? (int64)sqrt(values * contest->limit)
               : 0;
}

List *select_contenders(Execution *execution, const Ranking *ranking, SortSupport order,
                        const SinkState *found)
{
    int word = found->layout.record_words - 1;
    Contest contest = {execution, order, get_typlen(ranking->type), word, (int)ranking->limit};
    int64 sample = sample_size(&contest, found);
    int64 offered = 0;
    List *values = NIL;
    RecordCursor cursor;
    ListCell *cell;

    cursor_open(&cursor, execution, found);
    for (const int64 *record; (record = cursor_next(&cursor));) {
        if (record[word] < 0)
            continue;
        offer_contender(&contest, record, text_at(cursor.text, record[word]));
        if (++offered == sample && !cursor.merger && offer_filtered(&contest, ranking, &cursor))
            break;
    }
    cursor_close(&cursor);
    if (contest.contenders)
        cut_contenders(&contest);
    foreach (cell, contest.contenders)
        values = lappend(values, DatumGetPointer(((Contender *)lfirst(cell))->value));
    return values;
}
