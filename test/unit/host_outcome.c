#include "host_outcome.h"

uint64_t current_seed;

Outcome outcome_of(const HostCase *test, Partial *partial, Memory *memory)
{
    Outcome outcome = {.failure = partial->failure, .in_order = records_count(&partial->records)};

    assert_true(records_move_runs(&partial->records, &partial->out_of_order, memory));
    outcome.count = records_count(&partial->records);
    outcome.words = words_of(&partial->records);
    records_free(&partial->records, memory);
    records_free(&partial->out_of_order, memory);
    for (int join = 0; join < MAX_JOINS; join++) {
        if (partial->matched[join])
            memcpy(outcome.matched[join], partial->matched[join],
                   records_count(&test->builds[join]));
        memory_free(memory, partial->matched[join]);
    }
    return outcome;
}

size_t kept_count(const Sink *sink, const Outcome *all)
{
    size_t width = sink->record_words;
    size_t count = sink->limit;

    if (sink->terminal != TERMINAL_TOP_K || count >= all->count)
        return all->count;
    while (sink->keep_ties && count < all->count &&
           !record_compare(all->words + count * width, all->words + (count - 1) * width,
                           sink->key_words))
        count++;
    return count;
}

/* Both are sorted. Which of a top-k's tied rows win is open. */
static bool is_sublist(const Outcome *some, const Outcome *all, int width)
{
    size_t found = 0;

    for (size_t i = 0; i < all->count && found < some->count; i++)
        found += !record_compare(all->words + i * width, some->words + found * width, width);
    return found == some->count;
}

void check_records(const Sink *sink, Outcome *actual, const Outcome *expected)
{
    size_t width = sink->record_words;
    bool ascends = sink->terminal != TERMINAL_KEYED_GROUPS && sink->terminal != TERMINAL_ROWS;

    check(actual->count == kept_count(sink, expected));
    for (size_t i = 1; ascends && i < actual->in_order; i++)
        check(record_compare(actual->words + (i - 1) * width, actual->words + i * width,
                             sink->key_words) <= 0);
    if (sink->terminal != TERMINAL_ROWS)
        case_sort(actual->words, actual->count, sink->record_words);
    for (size_t i = 0; i < actual->count; i++)
        check(!record_compare(actual->words + i * width, expected->words + i * width,
                              sink->key_words));
    check(is_sublist(actual, expected, sink->record_words));
    check(memcmp(actual->matched, expected->matched, sizeof actual->matched) == 0);
}

Outcome expected_outcome(HostCase *test, int join, const uint8_t *matched)
{
    Partial partial = case_expect(test, join, matched);

    return outcome_of(test, &partial, test->memory);
}
