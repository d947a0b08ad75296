/*
 * A copy is written with the writer's addresses. The reader maps it elsewhere, and relocates them.
 *
 *   header | spans | each segment's column pointers | columns | padding
 */
#include "postgres.h"

#include <assert.h>

#include "storage/morsel_copy.h"

/* The cached pages, their patch, and the rest. */
#define MAX_SEGMENTS 3

struct MorselCopy {
    Morsel morsel;
    uintptr_t written_at;
    int column_count;
    int segment_count;
    Segment segments[MAX_SEGMENTS];
    Span spans[FLEXIBLE_ARRAY_MEMBER];
};

typedef struct SegmentList {
    int count;
    const Segment *segments[MAX_SEGMENTS];
} SegmentList;

/* Adds the segment if it is not listed. */
static int number_of(SegmentList *list, const Segment *segment)
{
    for (int i = 0; i < list->count; i++) {
        if (list->segments[i] == segment)
            return i;
    }
    assert(list->count < MAX_SEGMENTS);
    list->segments[list->count] = segment;
    return list->count++;
}

static SegmentList segments_of(const Morsel *morsel)
{
    SegmentList list = {0};

    for (int i = 0; i < morsel->span_count; i++)
        number_of(&list, morsel->spans[i].segment);
    return list;
}

static size_t header_size(const Morsel *morsel, int columns_in_all)
{
    return TYPEALIGN(COLUMN_ALIGNMENT, sizeof(MorselCopy) + morsel->span_count * sizeof(Span) +
                                           columns_in_all * sizeof(Column *));
}

size_t morsel_copy_size(const Morsel *morsel, int column_count)
{
    SegmentList list = segments_of(morsel);
    /* The arms may read past a column, as past any block of a Memory. */
    size_t size = header_size(morsel, list.count * column_count) + MEMORY_ALIGNMENT;

    for (int i = 0; i < list.count; i++) {
        for (int column = 0; column < column_count; column++)
            size += list.segments[i]->columns[column]->size;
    }
    return size;
}

void morsel_copy_write(void *place, const Morsel *morsel, int column_count)
{
    SegmentList list = segments_of(morsel);
    MorselCopy *copy = place;
    const Column **pointers = (const Column **)(copy->spans + morsel->span_count);
    char *next = (char *)place + header_size(morsel, list.count * column_count);

    *copy = (MorselCopy){*morsel, (uintptr_t)place, column_count, list.count};
    if (morsel->has_more)
        copy->morsel = (Morsel){.first_page = morsel->first_page,
                                .stop_page = morsel->first_page,
                                .span_count = morsel->span_count};
    for (int i = 0; i < morsel->span_count; i++) {
        copy->spans[i] = morsel->spans[i];
        copy->spans[i].segment = &copy->segments[number_of(&list, morsel->spans[i].segment)];
    }
    for (int i = 0; i < list.count; i++) {
        copy->segments[i] = *list.segments[i];
        copy->segments[i].columns = pointers;
        for (int number = 0; number < column_count; number++) {
            const Column *original = list.segments[i]->columns[number];
            Column *column = memcpy(next, original, original->size);

            assert(column->size % COLUMN_ALIGNMENT == 0);
            column->generation = 0;
            *pointers++ = column;
            next += column->size;
        }
    }
}

static void *relocated(MorselCopy *copy, const void *pointer)
{
    return (char *)copy + ((uintptr_t)pointer - copy->written_at);
}

const Morsel *morsel_copy_open(MorselCopy *copy)
{
    copy->morsel.spans = copy->spans;
    for (int i = 0; i < copy->morsel.span_count; i++)
        copy->spans[i].segment = relocated(copy, copy->spans[i].segment);
    for (int i = 0; i < copy->segment_count; i++) {
        const Column **columns = relocated(copy, copy->segments[i].columns);

        for (int number = 0; number < copy->column_count; number++)
            columns[number] = relocated(copy, columns[number]);
        copy->segments[i].columns = columns;
    }
    return &copy->morsel;
}
