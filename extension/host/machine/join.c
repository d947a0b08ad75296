/*
 * A probe finds each row's first build row. Where that is all a row can have, the frame just gains
 * a list of matches. Otherwise the pairs are listed in new frames, in the order of the probing
 * rows.
 */
#include <string.h>

#include "host/machine/stages.h"
#include "program/dispatch.h"
#include "program/tables.h"

#define PREFETCH_ROWS 16
#define CACHED_SLOTS 16384

typedef struct Join {
    int number;
    BroadcastKind kind;
    StepId residual;
    const JoinTable *table;
    Node *keys[MAX_JOIN_KEYS];
} Join;

static void probe_direct(Machine *machine, const Join *join, int32_t *restrict heads)
{
    const JoinTable *table = join->table;
    const int32_t *slots = join_table_slots(table);
    Node *key = join->keys[0];
    Lanes index = key->vector.low;
    uint64_t min = table->min;
    uint64_t slot_count = table->slot_count;
    size_t count = machine->frame.count;

    if (!key->vector.states && key->facts.min >= table->min && key->facts.max - min < slot_count) {
        index.base = (int64_t)(index.base - min);
        lanes_gather(heads, slots, sizeof *slots, slot_count, index, count);
        return;
    }

    const int64_t *words = node_words(machine, key);

    EACH_ROW (i, count) {
        uint64_t slot = words[i] - min;
        int64_t outside = -(int64_t)(slot >= slot_count);

        heads[i] = slots[slot & ~outside] | (int32_t)outside;
    }
}

LOOP_BODY void probe_slots(const JoinTable *table, const int64_t *const *keys, uint32_t key_count,
                           const uint64_t *hashes, int32_t *restrict heads, size_t count)
{
    const int32_t *slots = join_table_slots(table);
    const int64_t *build_keys = join_table_keys(table, 0);
    uint64_t mask = table->slot_count - 1;

    /* Reading every row's first slot before anything branches on it lets the misses overlap. */
    EACH_ROW (i, count)
        heads[i] = slots[hashes[i] & mask];
    EACH_ROW (i, count) {
        int32_t row = heads[i];

        if (mask >= CACHED_SLOTS && i + PREFETCH_ROWS < count)
            __builtin_prefetch(build_keys + (int64_t)heads[i + PREFETCH_ROWS] * key_count);
        for (uint64_t slot = hashes[i]; row != NOT_FOUND; row = slots[++slot & mask]) {
            uint64_t differences = 0;

            for (uint32_t word = 0; word < key_count; word++)
                differences |= build_keys[(size_t)row * key_count + word] ^ keys[word][i];
            if (!differences)
                break;
        }
        heads[i] = row;
    }
}

static void probe_hashed(Machine *machine, const Join *join, int32_t *heads)
{
    uint32_t key_count = join->table->key_count;
    size_t count = machine->frame.count;
    const int64_t *keys[MAX_JOIN_KEYS] = {0};

    for (uint32_t word = 0; word < key_count; word++)
        keys[word] = node_words(machine, join->keys[word]);

    uint64_t *hashes = (uint64_t *)machine->words;

    hash_words(hashes, keys, key_count, count);
    if (key_count == 1)
        probe_slots(join->table, keys, 1, hashes, heads, count);
    else
        probe_slots(join->table, keys, key_count, hashes, heads, count);
}

VECTOR_LOOP static void unmatch_absent(int32_t *restrict heads, const uint8_t *restrict states,
                                       size_t count)
{
    EACH_ROW (i, count)
        heads[i] |= -(int32_t)(states[i] != 0);
}

/* False if a key has a fault. */
static bool probe(Machine *machine, const Join *join, int32_t *heads)
{
    for (uint32_t word = 0; word < join->table->key_count; word++) {
        if (!machine_check(machine, node_vector(machine, join->keys[word])->states))
            return false;
    }
    if (join->table->direct)
        probe_direct(machine, join, heads);
    else
        probe_hashed(machine, join, heads);
    for (uint32_t word = 0; word < join->table->key_count; word++) {
        if (join->keys[word]->vector.states)
            unmatch_absent(heads, join->keys[word]->vector.states, machine->frame.count);
    }
    return true;
}

/* Several threads mark the same rows, so each reads before it writes. */
static void mark_matches(Machine *machine, int join)
{
    const Frame *frame = &machine->frame;
    uint8_t *matched = machine->shared->matched[join];

    EACH_ROW (i, frame->count) {
        uint8_t *mark = &matched[frame->matches[join][i]];

        if ((!frame->mask || frame->mask[i]) && !__atomic_load_n(mark, __ATOMIC_RELAXED))
            __atomic_store_n(mark, 1, __ATOMIC_RELAXED);
    }
}

/* Rows that the mask will drop get the first build row, since they may still be computed. */
VECTOR_LOOP static void flag_matched(uint8_t *restrict flags, int32_t *restrict matches,
                                     size_t count)
{
    EACH_ROW (i, count) {
        flags[i] = matches[i] >= 0;
        matches[i] = matches[i] < 0 ? 0 : matches[i];
    }
}

static bool join_in_place(Machine *machine, const Join *join)
{
    Frame *frame = &machine->frame;
    int32_t *matches = frame->store->matches[join->number];

    if (!probe(machine, join, matches))
        return false;
    frame->matches[join->number] = matches;
    frame->join_count = join->number + 1;
    if (join->kind == BROADCAST_LEFT)
        return true;
    if (join->kind == BROADCAST_ANTI)
        lanes_test_range(machine->flags, (Lanes){matches, 0, sizeof *matches}, UINT32_MAX,
                         UINT32_MAX, frame->count);
    else
        flag_matched(machine->flags, matches, frame->count);
    if (!machine_restrict(machine, machine->flags, NULL))
        return false;
    if (join->kind == BROADCAST_RIGHT)
        mark_matches(machine, join->number);
    return true;
}

/* How far the listing of pairs has come. */
typedef struct Pairing {
    Frame probing;
    FrameStore *store;
    size_t row;         /* the probing row; its entry in `heads` is its next build row */
    size_t last_passed; /* the latest probing row with a pair that passed */
} Pairing;

/* In a left or anti join, a row's pairs end with one for NULL, which counts if no other does. */
static size_t list_pairs(const Join *join, Pairing *pairing, size_t capacity)
{
    const int32_t *next = join_table_next(join->table);
    int32_t *restrict heads = pairing->store->heads;
    int32_t *restrict matches = pairing->store->matches[join->number];
    uint16_t *restrict origins = pairing->store->origins;
    bool with_null = join->kind == BROADCAST_LEFT || join->kind == BROADCAST_ANTI;
    size_t row = pairing->row +
                 (broadcast_tests_existence(join->kind) && pairing->last_passed == pairing->row);
    size_t count = 0;

    for (; row < pairing->probing.count; row++) {
        int32_t match = heads[row];

        for (; match != NOT_FOUND && count < capacity; match = next[match]) {
            origins[count] = (uint16_t)row;
            matches[count++] = match;
        }
        if (count == capacity) {
            heads[row] = match;
            break;
        }
        origins[count] = (uint16_t)row;
        matches[count] = NOT_FOUND;
        count += with_null;
    }
    pairing->row = row;
    return count;
}

static void enter_pairs(Machine *machine, const Join *join, const Pairing *pairing, size_t count)
{
    Frame frame = pairing->probing;
    FrameStore *store = pairing->store;

    frame.matches[join->number] = store->matches[join->number];
    frame_select(&frame, store, store->origins, count);
    frame.join_count = join->number + 1;
    machine_set_frame(machine, frame);
}

/* Masks out the pairs that do not count. False if none is left. */
static bool judge_pairs(Machine *machine, const Join *join, Pairing *pairing)
{
    const int32_t *matches = machine->frame.matches[join->number];
    const uint16_t *origins = pairing->store->origins;
    const uint8_t *states = NULL;
    uint8_t *flags = machine->flags;
    size_t count = machine->frame.count;
    unsigned seen = 0;

    if (join->residual != NO_STEP) {
        Node *residual = machine_node(machine, join->residual);

        node_flag_true(machine, residual, flags);
        states = residual->vector.states;
    } else if (join->kind == BROADCAST_LEFT) {
        memset(flags, 1, count);
    } else {
        return true;
    }
    EACH_ROW (i, count) {
        bool has_passed = pairing->last_passed == origins[i];

        if (matches[i] == NOT_FOUND || (has_passed && broadcast_tests_existence(join->kind))) {
            flags[i] = !has_passed;
            continue;
        }

        unsigned state = states ? states[i] : 0;
        bool passes = flags[i] && !state;

        seen |= state;
        pairing->last_passed = passes ? origins[i] : pairing->last_passed;
        flags[i] = passes && join->kind != BROADCAST_ANTI;
    }
    if (seen & ~STATE_NULL) {
        machine_fail(machine, seen & ~STATE_NULL);
        return false;
    }
    return machine_restrict(machine, flags, NULL);
}

static void join_in_pairs(Machine *machine, const Join *join, int stage)
{
    Pairing pairing = {.store = &machine->stores[join->number + 1], .last_passed = SIZE_MAX};

    machine_compact(machine);
    if (!probe(machine, join, pairing.store->heads))
        return;
    pairing.probing = machine->frame;
    while (!machine->segment_is_dead && !machine_stopping(machine)) {
        size_t count = list_pairs(join, &pairing, machine->shared->batch_rows);

        if (!count)
            return;
        enter_pairs(machine, join, &pairing, count);
        if (!judge_pairs(machine, join, &pairing))
            continue;
        if (join->kind == BROADCAST_RIGHT)
            mark_matches(machine, join->number);
        run_stages(machine, stage + 1);
    }
}

bool run_join(Machine *machine, int stage)
{
    const Program *program = machine->program;
    int number = program->stages[stage].join;
    const Broadcast *broadcast = &program->joins[number];
    Join join = {number, broadcast->kind, broadcast->residual, join_table_of(program, number)};
    unsigned cost = join.table->direct ? COST_GATHER : 4 * COST_SCALAR;

    machine->stages_matter |= join.kind == BROADCAST_RIGHT || join.residual != NO_STEP;
    for (int word = 0; word < broadcast->key_count; word++) {
        join.keys[word] = machine_node(machine, broadcast->keys[word]);
        cost += join.keys[word]->cost;
        machine->stages_matter |= (join.keys[word]->facts.states & FAULT_ANY) != 0;
    }
    if (join.residual != NO_STEP || !(join.table->unique || broadcast_tests_existence(join.kind))) {
        join_in_pairs(machine, &join, stage);
        return false;
    }
    machine_compact_for(machine, cost);
    return join_in_place(machine, &join);
}
