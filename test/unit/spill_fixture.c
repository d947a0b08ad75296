#include "spill_fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "program/scalar.h"

#define MAX_SAMPLE_BYTES 40

SinkResources spill_resources(int threads, size_t budget)
{
    SpillFile *file = calloc(1, sizeof *file);
    FILE *temporary = tmpfile();

    assert_non_null(temporary);
    file->descriptor = dup(fileno(temporary));
    file->limit = INT64_MAX;
    assert_int_equal(fclose(temporary), 0);
    return (SinkResources){
        team_create(threads - 1, patient_leader()),
        {memory_create_budget(budget, (MemoryPool){0}), memory_create(AMPLE_MEMORY), file}};
}

void destroy_spill_resources(SinkResources resources)
{
    team_destroy(resources.team);
    assert_int_equal(memory_used(resources.store.budget), 0);
    memory_destroy(resources.store.budget);
    destroy_emptied(resources.store.scratch, AMPLE_MEMORY);
    close(resources.store.file->descriptor);
    free(resources.store.file);
}

static char samples[SAMPLE_TEXTS][2 * MAX_SAMPLE_BYTES];

/* Before any thread reads them. */
__attribute__((constructor)) static void write_samples(void)
{
    for (int i = 1; i < SAMPLE_TEXTS; i++)
        (void)snprintf(samples[i], sizeof *samples, "%*d", i % MAX_SAMPLE_BYTES, i);
}

Value sample_text(int64_t number)
{
    return value_text((const uint8_t *)samples[number], (int64_t)strlen(samples[number]));
}

static Value look_up_sample(const void *context, int64_t number)
{
    return sample_text(number);
}

TextLookup sample_lookup(void)
{
    return (TextLookup){look_up_sample};
}

void assert_is_sample(TextLookup text, int64_t number, int64_t sample)
{
    assert_int_equal(number < 0, sample < 0);
    assert_true(sample < 0 || text_equal(text_at(text, number), sample_text(sample)));
}
