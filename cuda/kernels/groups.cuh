/*
 * Updating aggregate states, with two levels of pre-aggregation to spare global atomics:
 *
 *   1. A thread folds each run of consecutive rows of one group in registers.
 *   2. The lowest-numbered groups have several copies in each block's shared memory, so that lanes
 *      seldom contend for a word. A tree reduction merges the copies when the block ends.
 *   3. Only then, or for a higher-numbered group, does an atomic operation reach global memory.
 */
#ifndef KERNELS_GROUPS_CUH
#define KERNELS_GROUPS_CUH

#include "kernels/hash_index.cuh"
#include "program/accumulator.h"

DEVICE int64_t *local_record(const RecordView &records, const Tile &tile, uint32_t group,
                             uint32_t copy)
{
    return tile.local_records + (group * records.local_copies + copy) * records.local_stride;
}

DEVICE int64_t *record_to_update(const RecordView &records, const Tile &tile, uint32_t group)
{
    if (group >= records.local_groups)
        return record_at(records, group);
    return local_record(records, tile, group, threadIdx.x & (records.local_copies - 1));
}

DEVICE void add_word(int64_t *word, int64_t addend)
{
    if (addend)
        atomicAdd((Counter *)word, (Counter)addend);
}

DEVICE int64_t peek_word(int64_t *word)
{
    return __nv_atomic_load_n(word, __NV_ATOMIC_RELAXED, __NV_THREAD_SCOPE_DEVICE);
}

/* A compare-and-swap loop, for the kinds that have no atomic instruction. */
DEVICE void fold_by_exchange(unsigned kind, int64_t *into, int64_t word)
{
    for (int64_t held = peek_word(into), folded; (folded = word_fold(kind, held, word)) != held;) {
        int64_t seen = (int64_t)atomicCAS((Counter *)into, (Counter)held, (Counter)folded);

        if (seen == held)
            break;
        held = seen;
    }
}

/* For the kinds of one word, and SUM. */
DEVICE void fold_atomically(unsigned kind, int64_t *words, int64_t first, int64_t second)
{
    switch (kind) {
    case ACCUMULATE_COUNT:
        add_word(words, first);
        break;
    case ACCUMULATE_SUM:
        if (first)
            second += sum_carry((int64_t)atomicAdd((Counter *)words, (Counter)first), first);
        add_word(words + 1, second);
        break;
    case ACCUMULATE_MIN:
        if (first < peek_word(words))
            atomicMin((long long *)words, first);
        break;
    case ACCUMULATE_MAX:
        if (first > peek_word(words))
            atomicMax((long long *)words, first);
        break;
    case ACCUMULATE_BIT_AND:
        if (~first & peek_word(words))
            atomicAnd((Counter *)words, (Counter)first);
        break;
    case ACCUMULATE_BIT_OR:
        if (first & ~peek_word(words))
            atomicOr((Counter *)words, (Counter)first);
        break;
    default:
        fold_by_exchange(kind, words, first);
    }
}

/*
 * A spinlock per record. Lanes of one warp cannot deadlock on it, because from sm_70 on they are
 * scheduled independently.
 */
template <typename Update>
DEVICE void update_locked(const RecordView &records, int64_t *record, Update update)
{
    Counter *lock = (Counter *)record + records.lock_word;

    while (__nv_atomic_exchange_n(lock, Counter{1}, __NV_ATOMIC_ACQUIRE, __NV_THREAD_SCOPE_DEVICE))
        __nanosleep(SPIN_NANOSECONDS);
    update();
    __nv_atomic_store_n(lock, Counter{0}, __NV_ATOMIC_RELEASE, __NV_THREAD_SCOPE_DEVICE);
}

DEVICE void add_decimal(const RecordView &records, Tile &tile, int64_t *record,
                        const Accumulator &accumulator, Decimal addend)
{
    update_locked(records, record,
                  [&] { tile.faults |= decimal_sum_add(record + accumulator.offset, addend); });
}

/*
 * offered(i) is word i of the candidate. The stored first word only decreases, so most candidates
 * are rejected without the lock.
 */
template <typename Offered>
DEVICE void offer_arg_min(const RecordView &records, int64_t *record,
                          const Accumulator &accumulator, Offered offered)
{
    int64_t *words = record + accumulator.offset;

    if (offered(0) > peek_word(words))
        return;
    update_locked(records, record, [&] {
        int word = 0;

        while (word < accumulator.order_words && words[word] == offered(word))
            word++;
        if (word == accumulator.order_words || offered(word) > words[word])
            return;
        for (; word < accumulator.words; word++)
            __nv_atomic_store_n(words + word, offered(word), __NV_ATOMIC_RELAXED,
                                __NV_THREAD_SCOPE_DEVICE);
    });
}

/* Some rows' state of an accumulator that fits in registers: one of a word, or a SUM. */
struct Run {
    int64_t words[2];
};

template <AccumulatorKind KIND> DEVICE Run empty_run()
{
    const Accumulator model = {KIND, NO_STEP, 0, 0, 0, 0};

    return {{accumulator_initial_word(&model, 0), 0}};
}

/* For a COUNT, `word` is a number of rows. */
template <AccumulatorKind KIND, bool MAY_CARRY = true>
DEVICE void extend_run(Run &run, int64_t word)
{
    if constexpr (KIND == ACCUMULATE_SUM && MAY_CARRY)
        sum_add(run.words, word);
    else
        run.words[0] = word_fold(KIND, run.words[0], word);
}

template <AccumulatorKind KIND, typename Operand, typename Row>
DEVICE int64_t word_to_fold(const Tile &tile, const Operand &value, Row row)
{
    return KIND == ACCUMULATE_COUNT ? 1 : low_word(tile, value, row);
}

/* `rows` are those whose value is present. */
template <AccumulatorKind KIND, typename Operand, typename Groups>
DEVICE void accumulate_runs(const Scan &scan, const Tile &tile, const Accumulator &accumulator,
                            const Operand &value, const Groups &groups, RowMask rows)
{
    if (!rows)
        return;

    Run run = empty_run<KIND>();
    int64_t group = low_word(tile, groups, __ffs((int)rows) - 1);

    FOR_EACH_ROW(row, rows)
    {
        int later = (int)(rows >> (row + 1));
        int64_t next = later ? low_word(tile, groups, row + __ffs(later)) : NOT_FOUND;

        extend_run<KIND>(run, word_to_fold<KIND>(tile, value, row));
        if (next == group)
            continue;
        fold_atomically(KIND,
                        record_to_update(scan.records, tile, (uint32_t)group) + accumulator.offset,
                        run.words[0], run.words[1]);
        run = empty_run<KIND>();
        group = next;
    }
}

DEVICE void add_float(Tile &tile, int64_t *record, const Accumulator &accumulator, int64_t bits)
{
    FloatTerm term = float_term(&accumulator, bits);
    int64_t *words = record + accumulator.offset;

    tile.faults |= term.fault;
    fold_atomically(ACCUMULATE_BIT_OR, words, term.classes, 0);
    add_word(words + term.word, term.low);
    add_word(words + term.word + 1, term.middle);
    add_word(words + term.word + 2, term.high);
}

/* For the kinds whose state is too long for registers. Only an ARG_MIN has a `candidate`. */
template <typename Operand, typename Groups, typename List>
DEVICE void accumulate_by_row(const Scan &scan, Tile &tile, unsigned kind,
                              const Accumulator &accumulator, const Operand &operand,
                              const Groups &groups, List candidate)
{
    RowMask rows = present_rows(tile, tile.live, states_of(tile, operand));

    FOR_EACH_ROW(row, rows_without_faults(tile, rows, candidate))
    {
        int64_t *record =
            record_to_update(scan.records, tile, (uint32_t)low_word(tile, groups, row));
        Value value = value_of(tile, operand, 0, row);

        if (kind == ACCUMULATE_FLOAT_SUM)
            add_float(tile, record, accumulator, value.low);
        else if (kind == ACCUMULATE_DECIMAL_SUM)
            add_decimal(scan.records, tile, record, accumulator, decimal_from_value(value));
        else
            offer_arg_min(scan.records, record, accumulator,
                          [&](int word) { return listed_value(tile, candidate, word, row).low; });
    }
}

DEVICE uint32_t local_word_count(const RecordView &records)
{
    return records.local_groups * records.local_copies * records.local_stride;
}

DEVICE void clear_local_records(const RecordView &records, const Tile &tile)
{
    uint32_t words = local_word_count(records);

    for (uint32_t i = threadIdx.x; i < words; i += BLOCK_THREADS) {
        uint32_t word = i % records.local_stride;

        tile.local_records[i] = word < records.stride ? records.empty_record[word] : 0;
    }
    __syncthreads();
}

DEVICE void fold_into_global(const RecordView &records, Tile &tile, uint32_t group,
                             const Accumulator &accumulator)
{
    const int64_t *from = local_record(records, tile, group, 0) + accumulator.offset;
    int64_t *record = record_at(records, group);
    int64_t *into = record + accumulator.offset;
    bool touched = false;

    for (int word = 0; word < accumulator.words; word++)
        touched |= from[word] != accumulator_initial_word(&accumulator, word);
    if (!touched)
        return;
    if (accumulator.kind == ACCUMULATE_FLOAT_SUM) {
        fold_atomically(ACCUMULATE_BIT_OR, into, from[0], 0);
        for (int word = 1; word < accumulator.words; word++)
            add_word(into + word, from[word]);
    } else if (accumulator.kind == ACCUMULATE_DECIMAL_SUM) {
        add_decimal(records, tile, record, accumulator, decimal_sum_total(from));
    } else if (accumulator.kind == ACCUMULATE_ARG_MIN) {
        offer_arg_min(records, record, accumulator, [&](int word) { return from[word]; });
    } else {
        fold_atomically(accumulator.kind, into, from[0], from[accumulator.words - 1]);
    }
}

/* A bit for each AccumulatorKind. */
using KindSet = unsigned;
constexpr KindSet ALL_KINDS = ~0U;

/* Calls use(accumulator) if its kind is among KINDS, so that there is no code for the others. */
template <KindSet KINDS, uint8_t KIND = 0, typename Use>
DEVICE void if_kind_among(Accumulator accumulator, Use use)
{
    if constexpr (KINDS == ALL_KINDS) {
        use(accumulator);
    } else if constexpr (KINDS >> KIND != 0) {
        if ((KINDS >> KIND & 1) && accumulator.kind == KIND) {
            accumulator.kind = KIND;
            use(accumulator);
        } else {
            if_kind_among<KINDS, KIND + 1>(accumulator, use);
        }
    }
}

template <KindSet KINDS> DEVICE void flush_local_records(const RecordView &records, Tile &tile)
{
    uint32_t cells = records.local_groups * records.accumulator_count;

    __syncthreads();
    for (uint32_t half = records.local_copies / 2; half > 0; half /= 2) {
        for (uint32_t i = threadIdx.x; i < cells * half; i += BLOCK_THREADS) {
            int64_t *copy = local_record(records, tile, i / half % records.local_groups, i % half);
            auto merge = [&](const Accumulator &accumulator) {
                int64_t *into = copy + accumulator.offset;

                tile.faults |=
                    accumulator_fold(&accumulator, into, into + half * records.local_stride);
            };

            if_kind_among<KINDS>(records.accumulators[i / half / records.local_groups], merge);
        }
        __syncthreads();
    }
    for (uint32_t i = threadIdx.x; i < cells; i += BLOCK_THREADS) {
        auto flush = [&](const Accumulator &accumulator) {
            fold_into_global(records, tile, i % records.local_groups, accumulator);
        };

        if_kind_among<KINDS>(records.accumulators[i / records.local_groups], flush);
    }
}

#endif
