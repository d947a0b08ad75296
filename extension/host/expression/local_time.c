/*
 * OP_UTC_TO_LOCAL without a binary search. Few of a zone's transitions lie within a segment's zone
 * map, so each is one vector loop. The result's range also lets later steps use look-up tables.
 */
#include "host/expression/methods.h"
#include "program/dispatch.h"
#include "program/tables.h"

/* With more, a search for each row is quicker. */
#define MAX_TRANSITIONS 32

VECTOR_LOOP static void add_from(int64_t *restrict into, const int64_t *restrict instants,
                                 int64_t start, uint64_t change, size_t count)
{
    EACH_ROW (i, count)
        into[i] = (int64_t)((uint64_t)into[i] + (instants[i] >= start ? change : 0));
}

/* The instants lie in the periods from x to y. */
static void compute_local_time(ExpressionExecutor *executor, Node *node)
{
    const WordMapEntry *periods = word_map_entries(node_table(executor, node));
    const int64_t *instants = node_words(executor, node->a);
    int64_t *result = executor_alloc(executor, sizeof *result);
    size_t count = executor->batch.count;

    packed_scale(result, packed_of_words(instants), 1, periods[node->x].value, count);
    for (int64_t next = node->x + 1; next <= node->y; next++)
        add_from(result, instants, periods[next].key, periods[next].value - periods[next - 1].value,
                 count);
    node->vector = (Vector){.low = packed_of_words(result), .states = node->a->vector.states};
}

void plan_local_time(ExpressionExecutor *executor, Node *node)
{
    const ZoneTable *zone = node_table(executor, node);
    const WordMapEntry *periods = word_map_entries(zone);
    ZoneMap a = node->a->zone_map;
    int64_t first = word_map_rank(zone, a.min) - 1;
    int64_t last = word_map_rank(zone, a.max) - 1;

    /* The infinities lie outside the table too. */
    if (first < 0 || last < first || last == zone->count - 1 || last - first > MAX_TRANSITIONS)
        return;

    int64_t least = periods[first].value;
    int64_t most = least;

    for (int64_t next = first + 1; next <= last; next++) {
        least = periods[next].value < least ? periods[next].value : least;
        most = periods[next].value > most ? periods[next].value : most;
    }
    node->x = first;
    node->y = last;
    node->zone_map.states = a.states;
    set_range(node, a.min + least, a.max + most, least == most ? a.stride : 1);
    use_method(node, compute_local_time, (unsigned)(last - first + 1) * COST_VECTOR);
}
