/*
 * The probe side of a vectorized hash join: inner, left, right, full, semi and anti.
 *
 * A probe finds each row's first build row, by direct indexing (a perfect hash) or by linear
 * probing; host/build_side.c builds the table. If a row gives at most one output row, the batch
 * just gains a list of matches. Otherwise the chains of equal keys are expanded into new batches of
 * (probe row, build row) pairs, in the order of the probe rows.
 *
 * A semi or anti join with a residual condition walks all the batch's chains side by side, and
 * leaves each at its first passing match.
 *
 * Range joins and unnest differ only in how they find and walk a row's matches
 * (program/join_cursor.h).
 */
#include <assert.h>
#include <string.h>

#include "host/expression/stages.h"
#include "program/dispatch.h"
#include "program/join_cursor.h"

#define PREFETCH_ROWS 16
#define CACHED_SLOTS 16384

typedef struct Join {
    int number;
    HashJoinKind kind;
    StepId residual;
    const JoinTable *table;
    Node *keys[MAX_JOIN_KEYS];
} Join;

static void probe_direct(ExpressionExecutor *executor, const Join *join, int32_t *restrict heads)
{
    const JoinTable *table = join->table;
    const int32_t *slots = join_table_slots(table);
    Node *key = join->keys[0];
    PackedVector index = key->vector.low;
    uint64_t min = table->min;
    uint64_t slot_count = table->slot_count;
    size_t count = executor->batch.count;

    if (!key->vector.states && key->zone_map.min >= table->min &&
        key->zone_map.max - min < slot_count) {
        index.base = (int64_t)(index.base - min);
        packed_gather(heads, slots, sizeof *slots, slot_count, index, count);
        return;
    }

    const int64_t *words = node_words(executor, key);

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

static void probe_hashed(ExpressionExecutor *executor, const Join *join, int32_t *heads)
{
    uint32_t key_count = join->table->key_count;
    size_t count = executor->batch.count;
    const int64_t *keys[MAX_JOIN_KEYS] = {0};

    for (uint32_t word = 0; word < key_count; word++)
        keys[word] = node_words(executor, join->keys[word]);

    uint64_t *hashes = (uint64_t *)executor->words;

    hash_words(hashes, keys, key_count, count);
    if (key_count == 1)
        probe_slots(join->table, keys, 1, hashes, heads, count);
    else
        probe_slots(join->table, keys, key_count, hashes, heads, count);
}

/* The arrays are noted, since their vector lasts only until the first batch of pairs. */
static void open_arrays(ExpressionExecutor *executor, const Join *join, int32_t *heads)
{
    const BatchStore *store = &executor->stores[join->number + 1];
    Vector arrays = node_wide_vector(executor, join->keys[0]);
    const int64_t *addresses = arrays.low.data;
    const int64_t *lengths = arrays.high.data;

    EACH_ROW (i, executor->batch.count) {
        if (arrays.states && arrays.states[i])
            continue;
        store->arrays[i] = value_make(addresses[i], lengths[i], 0);

        MatchCursor cursor = array_open(store->arrays[i]);

        heads[i] = cursor.at;
        store->marks[i] = cursor.mark;
    }
}

VECTOR_LOOP static void unmatch_absent(int32_t *restrict heads, const uint8_t *restrict states,
                                       size_t count)
{
    EACH_ROW (i, count)
        heads[i] |= -(int32_t)(states[i] != 0);
}

/*
 * Sets `heads` to each row's first build row, or NOT_FOUND; for another method than hashing, to
 * where that is listed. False if a key has a fault.
 */
static bool probe(ExpressionExecutor *executor, const Join *join, int32_t *heads)
{
    for (uint32_t word = 0; word < join->table->key_count; word++) {
        if (!executor_check(executor, node_vector(executor, join->keys[word])->states))
            return false;
    }
    if (join->table->method == JOIN_BY_RANGE)
        probe_ranges(executor, join->table, join->keys, heads,
                     executor->stores[join->number + 1].marks);
    else if (join->table->method == JOIN_BY_ARRAY)
        open_arrays(executor, join, heads);
    else if (join->table->direct)
        probe_direct(executor, join, heads);
    else
        probe_hashed(executor, join, heads);
    for (uint32_t word = 0; word < join->table->key_count; word++) {
        if (join->keys[word]->vector.states)
            unmatch_absent(heads, join->keys[word]->vector.states, executor->batch.count);
    }
    return true;
}

/* Marks the matched build rows. Threads share the marks, so each reads before writing. */
static void mark_matches(ExpressionExecutor *executor, int join)
{
    const Batch *batch = &executor->batch;
    uint8_t *matched = executor->shared->matched[join];

    EACH_ROW (i, batch->count) {
        int32_t match = batch->matches[join][i];

        if (match != NOT_FOUND && (!batch->mask || batch->mask[i]) &&
            !__atomic_load_n(&matched[match], __ATOMIC_RELAXED))
            __atomic_store_n(&matched[match], 1, __ATOMIC_RELAXED);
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

/* Gives the batch a match, or NOT_FOUND, for each row. False if the join type leaves no row. */
static bool apply_matches(ExpressionExecutor *executor, const Join *join, int32_t *matches)
{
    Batch *batch = &executor->batch;

    batch->matches[join->number] = matches;
    batch->join_count = join->number + 1;
    if (hash_join_marks_matches(join->kind))
        mark_matches(executor, join->number);
    if (join->kind == HASH_JOIN_ANTI)
        packed_test_range(executor->flags, (PackedVector){matches, 0, sizeof *matches}, UINT32_MAX,
                          UINT32_MAX, batch->count);
    else if (hash_join_keeps_unmatched(join->kind))
        return true;
    else
        flag_matched(executor->flags, matches, batch->count);
    return executor_restrict(executor, executor->flags, NULL);
}

static bool join_in_place(ExpressionExecutor *executor, const Join *join)
{
    int32_t *matches = executor->batch.store->matches[join->number];

    return probe(executor, join, matches) && apply_matches(executor, join, matches);
}

/* Starts a batch of the `count` pairs in `store`, whose origins are positions in `probing`. */
static void enter_pairs(ExpressionExecutor *executor, const Join *join, Batch probing,
                        BatchStore *store, size_t count)
{
    batch_select(&probing, store, store->origins, count);
    probing.matches[join->number] = store->matches[join->number];
    probing.join_count = join->number + 1;
    executor_set_batch(executor, probing);
}

/* The search of one probe batch for each row's first match that passes the residual. */
typedef struct MatchSearch {
    BatchStore *store;   /* of the pairs; `heads` has each probe row's next untested match */
    int32_t *passed;     /* for each probe row, that match or NOT_FOUND */
    uint16_t *undecided; /* the probe rows that have untested matches and none that passed */
    size_t undecided_count;
} MatchSearch;

static void drop_decided_rows(MatchSearch *search)
{
    const int32_t *heads = search->store->heads;
    uint16_t *rows = search->undecided;
    size_t kept = 0;

    EACH_ROW (i, search->undecided_count) {
        uint16_t row = rows[i];

        rows[kept] = row;
        kept += heads[row] != NOT_FOUND;
    }
    search->undecided_count = kept;
}

LOOP_BODY MatchCursor load_cursor(const BatchStore *store, size_t row, unsigned method)
{
    return (MatchCursor){store->heads[row], method == JOIN_BY_HASH ? 0 : store->marks[row]};
}

LOOP_BODY Value array_of(const BatchStore *store, size_t row, unsigned method)
{
    return method == JOIN_BY_ARRAY ? store->arrays[row] : value_word(0);
}

LOOP_BODY void save_cursor(const BatchStore *store, size_t row, unsigned method, MatchCursor cursor)
{
    store->heads[row] = cursor.at;
    if (method != JOIN_BY_HASH)
        store->marks[row] = cursor.mark;
}

LOOP_BODY size_t list_next_matches(const Join *join, unsigned method, const MatchSearch *search,
                                   size_t per_row)
{
    const JoinTable *table = join->table;
    int32_t *restrict matches = search->store->matches[join->number];
    uint16_t *restrict origins = search->store->origins;
    size_t count = 0;

    EACH_ROW (i, search->undecided_count) {
        uint16_t row = search->undecided[i];
        MatchCursor cursor = load_cursor(search->store, row, method);
        size_t taken = 0;

        do {
            origins[count] = row;
            matches[count++] =
                join_take_match(table, method, array_of(search->store, row, method), &cursor);
        } while (++taken < per_row && cursor.at != NOT_FOUND);
        save_cursor(search->store, row, method, cursor);
    }
    return count;
}

static size_t list_round(const Join *join, const MatchSearch *search, size_t per_row)
{
    if (join->table->method != JOIN_BY_HASH)
        return list_next_matches(join, join->table->method, search, per_row);
    return per_row == 1 ? list_next_matches(join, JOIN_BY_HASH, search, 1)
                        : list_next_matches(join, JOIN_BY_HASH, search, per_row);
}

/* Tests the batch of pairs. False if one has a fault, unless an earlier match of its row passed. */
static bool test_matches(ExpressionExecutor *executor, const Join *join, const MatchSearch *search)
{
    const int32_t *matches = executor->batch.matches[join->number];
    Node *residual = executor_node(executor, join->residual);
    uint8_t *flags = executor->flags;
    size_t count = executor->batch.count;
    unsigned seen = 0;

    node_flag_true(executor, residual, flags);

    const uint8_t *states = residual->vector.states;
    bool has_fault = states && (states_union(states, NULL, count) & ~STATE_NULL);

    if (!has_fault && !states_union(flags, NULL, count))
        return true;
    EACH_ROW (i, count) {
        uint16_t row = search->store->origins[i];
        unsigned state = states ? states[i] : 0;
        bool is_open = search->passed[row] == NOT_FOUND;
        int32_t passes = -(int32_t)(is_open & flags[i] & !state);

        /* No branch, since the outcome is hard to predict. NOT_FOUND has every bit set. */
        seen |= is_open ? state : 0;
        search->passed[row] &= matches[i] | ~passes;
        search->store->heads[row] |= passes;
    }
    if (seen & ~STATE_NULL)
        executor_fail(executor, seen & ~STATE_NULL);
    return !(seen & ~STATE_NULL);
}

/*
 * Each round tests one batch of pairs: the next few matches of every undecided row. The number for
 * a row at most doubles, so no row tests twice the matches that it needs.
 */
static bool join_on_first_passing(ExpressionExecutor *executor, const Join *join)
{
    executor_compact(executor);

    Batch probing = executor->batch;
    MatchSearch search = {&executor->stores[join->number + 1], probing.store->matches[join->number],
                          executor->positions, probing.count};

    if (!probe(executor, join, search.store->heads))
        return false;
    EACH_ROW (row, probing.count) {
        search.passed[row] = NOT_FOUND;
        search.undecided[row] = (uint16_t)row;
    }
    drop_decided_rows(&search);
    for (size_t per_row = 1; search.undecided_count; per_row *= 2) {
        size_t room = executor->shared->batch_rows / search.undecided_count;

        per_row = per_row < room ? per_row : room;
        enter_pairs(executor, join, probing, search.store, list_round(join, &search, per_row));
        if (executor_stopping(executor) || !test_matches(executor, join, &search))
            return false;
        drop_decided_rows(&search);
    }
    executor_set_batch(executor, probing);
    return apply_matches(executor, join, search.passed);
}

/* A cursor over one probe batch's pairs, which may fill several output batches. */
typedef struct Pairing {
    Batch probing;
    BatchStore *store;
    size_t row;         /* the probe row; its entry in `heads` is its next build row */
    size_t last_passed; /* the latest probe row with a pair that passed the residual */
} Pairing;

/*
 * Lists up to `capacity` more pairs. In a left or full join, a row's pairs end with a NULL-extended
 * one, which filter_pairs keeps only if none of the others passes.
 */
LOOP_BODY size_t list_pairs(const Join *join, unsigned method, Pairing *pairing, size_t capacity)
{
    const JoinTable *table = join->table;
    int32_t *restrict matches = pairing->store->matches[join->number];
    uint16_t *restrict origins = pairing->store->origins;
    bool with_null = hash_join_keeps_unmatched(join->kind);
    size_t row = pairing->row;
    size_t count = 0;

    for (; row < pairing->probing.count; row++) {
        MatchCursor cursor = load_cursor(pairing->store, row, method);

        while (cursor.at != NOT_FOUND && count < capacity) {
            origins[count] = (uint16_t)row;
            matches[count++] =
                join_take_match(table, method, array_of(pairing->store, row, method), &cursor);
        }
        if (count == capacity) {
            save_cursor(pairing->store, row, method, cursor);
            break;
        }
        origins[count] = (uint16_t)row;
        matches[count] = NOT_FOUND;
        count += with_null;
    }
    pairing->row = row;
    return count;
}

/*
 * Masks out the pairs that the residual condition or the join type rejects. False if none is left.
 */
static bool filter_pairs(ExpressionExecutor *executor, const Join *join, Pairing *pairing)
{
    const int32_t *matches = executor->batch.matches[join->number];
    const uint16_t *origins = pairing->store->origins;
    const uint8_t *states = NULL;
    uint8_t *flags = executor->flags;
    size_t count = executor->batch.count;
    unsigned seen = 0;

    if (join->residual != NO_STEP) {
        Node *residual = executor_node(executor, join->residual);

        node_flag_true(executor, residual, flags);
        states = residual->vector.states;
    } else if (hash_join_keeps_unmatched(join->kind)) {
        memset(flags, 1, count);
    } else {
        return true;
    }
    EACH_ROW (i, count) {
        if (matches[i] == NOT_FOUND) {
            flags[i] = pairing->last_passed != origins[i];
            continue;
        }

        unsigned state = states ? states[i] : 0;
        bool passes = flags[i] && !state;

        seen |= state;
        pairing->last_passed = passes ? origins[i] : pairing->last_passed;
        flags[i] = passes;
    }
    if (seen & ~STATE_NULL) {
        executor_fail(executor, seen & ~STATE_NULL);
        return false;
    }
    return executor_restrict(executor, flags, NULL);
}

static void join_in_pairs(ExpressionExecutor *executor, const Join *join, int stage)
{
    Pairing pairing = {.store = &executor->stores[join->number + 1], .last_passed = SIZE_MAX};

    executor_compact(executor);
    if (!probe(executor, join, pairing.store->heads))
        return;
    pairing.probing = executor->batch;
    while (!executor->segment_is_pruned && !executor_stopping(executor)) {
        unsigned method = join->table->method;
        size_t room = executor->shared->batch_rows;
        size_t count = method == JOIN_BY_HASH ? list_pairs(join, JOIN_BY_HASH, &pairing, room)
                                              : list_pairs(join, method, &pairing, room);

        if (!count)
            return;
        enter_pairs(executor, join, pairing.probing, pairing.store, count);
        if (!filter_pairs(executor, join, &pairing))
            continue;
        if (hash_join_marks_matches(join->kind))
            mark_matches(executor, join->number);
        run_stages(executor, stage + 1);
    }
}

bool run_join(ExpressionExecutor *executor, int stage)
{
    const Program *program = executor->program;
    int number = program->stages[stage].join;
    const HashJoinSpec *spec = &program->joins[number];
    Join join = {number, spec->kind, spec->residual, join_table_of(program, number)};
    unsigned cost = join.table->direct ? COST_GATHER : 4 * COST_SCALAR;

    assert(spec->key_count <= MAX_JOIN_KEYS && join.table->key_count <= spec->key_count);
    executor->stages_have_effects |= hash_join_marks_matches(join.kind) || join.residual != NO_STEP;
    for (int word = 0; word < spec->key_count; word++) {
        join.keys[word] = executor_node(executor, spec->keys[word]);
        cost += join.keys[word]->cost;
        executor->stages_have_effects |= (join.keys[word]->zone_map.states & FAULT_ANY) != 0;
    }
    if (join.residual != NO_STEP && hash_join_tests_existence(join.kind))
        return join_on_first_passing(executor, &join);
    if (join.residual != NO_STEP || !(join.table->unique || hash_join_tests_existence(join.kind))) {
        join_in_pairs(executor, &join, stage);
        return false;
    }
    assert(join.table->method == JOIN_BY_HASH);
    executor_compact_for(executor, cost);
    return join_in_place(executor, &join);
}
