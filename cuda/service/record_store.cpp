/*
 * A job's output records: the groups of a hash aggregation, or the rows of a sort or a top-k.
 *
 * Sorting is an LSD radix sort of record numbers on the normalized key, then a gather. A top-k
 * keeps no heap: between launches its rows are sorted and cut to the limit, and the k-th becomes
 * the boundary by which the kernel drops later rows.
 */
#include <algorithm>

#include "kernels/results.h"
#include "service/tables.h"

constexpr uint64_t FIRST_RECORD_BYTES = 64 << 10;
/* Half of the rows' table must hold a tile, or a paused warp might never go on. */
constexpr uint64_t MIN_ROW_CAPACITY = 4 * TILE_ROWS;
constexpr uint32_t MAX_LOCAL_WORDS = 2048;

void RecordStore::resize(uint64_t capacity)
{
    cudaStream_t stream = streams_.compute;
    DeviceBuffer more(capacity * view_.stride * sizeof(int64_t), stream);
    size_t used = (size_t)count_ * view_.stride;
    RecordList fresh = {more.as<int64_t>() + used, view_.stride, (uint32_t)(capacity - count_)};

    copy_on_device(more.as(), view_.words, used * sizeof(int64_t), stream);
    if (terminal_has_groups(sink_.terminal))
        check_cuda(launch_fill_records(fresh, view_.empty_record, stream), "growing a table");
    if (sink_.terminal == TERMINAL_KEYED_GROUPS || sink_.terminal == TERMINAL_ORDERED_GROUPS)
        resize_index(view_.index, slots_, capacity, stream);
    view_.index.capacity = capacity;
    view_.words = more.as<int64_t>();
    words_ = std::move(more);
}

void RecordStore::create(const int64_t *empty_record, const Accumulator *accumulators,
                         ScanStatus &status)
{
    uint64_t capacity = terminal_has_groups(sink_.terminal) ? 1 : MIN_ROW_CAPACITY;

    view_.stride = layout_.stride;
    view_.lock_word = layout_.lock_word;
    view_.empty_record = empty_record;
    view_.accumulators = accumulators;
    view_.accumulator_count = layout_.accumulators.size();
    /* An odd stride puts neighbouring copies in different banks. */
    view_.local_stride = layout_.stride | 1;
    while (sink_.terminal != TERMINAL_TOTALS &&
           2 * capacity * view_.stride * sizeof(int64_t) <= FIRST_RECORD_BYTES)
        capacity *= 2;
    resize(capacity);
    status.records = count_ = sink_.terminal == TERMINAL_TOTALS;
    status.first_refused_record = UINT64_MAX;
}

size_t RecordStore::max_local_bytes() const
{
    uint32_t for_totals = std::min(MAX_LOCAL_WORDS, BLOCK_THREADS * view_.local_stride);

    if (view_.accumulator_count == 0)
        return 0;
    return (sink_.terminal == TERMINAL_TOTALS ? for_totals : MAX_LOCAL_WORDS) * sizeof(int64_t);
}

/* If shared memory cannot hold all groups, the first get it: frequent keys tend to come early. */
RecordView RecordStore::view() const
{
    RecordView view = view_;
    uint32_t room = max_local_bytes() / sizeof(int64_t) / view.local_stride;

    view.local_groups = std::min({room, view.index.capacity, count_ ? count_ : room});
    view.local_copies = 1;
    while (view.local_copies < BLOCK_THREADS && 2 * view.local_copies * view.local_groups <= room &&
           view.local_groups > 0)
        view.local_copies *= 2;
    view.local_groups = std::min(room / view.local_copies, view.index.capacity);
    return view;
}

uint64_t RecordStore::result_count() const
{
    return sink_.terminal == TERMINAL_TOP_K
               ? std::min(uint64_t{count_}, (uint64_t)sink_.limit + ties_)
               : count_;
}

/*
 * Returns the record numbers in sorted order, or an empty buffer if the records need no sorting. It
 * makes a stable pass for each key word, last to first, over only the bits that vary.
 */
DeviceBuffer RecordStore::sorted_order()
{
    const std::vector<uint32_t> &words = layout_.sort_words;
    cudaStream_t stream = streams_.compute;
    RecordList records = {view_.words, view_.stride, count_};
    DeviceBuffer order;

    if (words.empty() || count_ < 2)
        return order;

    uint32_t examined = *std::max_element(words.begin(), words.end()) + 1;
    DeviceBuffer bits = zeroed_buffer(examined * sizeof(Counter), stream);

    check_cuda(launch_find_varying_bits(records, examined, bits.as<Counter>(), stream), "sorting");

    const Counter *varying = streams_.download(bits.as<Counter>(), examined);
    DeviceBuffer keys(2 * (size_t)count_ * sizeof(uint64_t), stream);
    DeviceBuffer numbers(count_ * sizeof(uint32_t), stream);
    SortPairs from = {keys.as<uint64_t>(), numbers.as<uint32_t>()};

    for (auto word = words.rbegin(); word != words.rend(); word++) {
        if (!varying[*word])
            continue;
        check_cuda(launch_make_pairs(records, order.as<uint32_t>(), *word, from, stream),
                   "sorting");
        if (!order.size())
            order = DeviceBuffer(numbers.size(), stream);

        SortPairs into = {from.keys + count_, order.as<uint32_t>()};
        int first_bit = __builtin_ctzll(varying[*word]);
        int stop_bit = 64 - __builtin_clzll(varying[*word]);
        size_t bytes = 0;

        check_cuda(
            launch_sort_pairs(nullptr, bytes, from, into, count_, first_bit, stop_bit, stream),
            "sorting");

        DeviceBuffer scratch(bytes, stream);

        check_cuda(
            launch_sort_pairs(scratch.as(), bytes, from, into, count_, first_bit, stop_bit, stream),
            "sorting");
    }
    return order;
}

uint32_t RecordStore::count_ties(const DeviceBuffer &order)
{
    if (!sink_.keep_ties || sink_.terminal != TERMINAL_TOP_K || count_ <= sink_.limit)
        return 0;
    if (!order.size())
        return count_ - sink_.limit;

    DeviceBuffer ties = zeroed_buffer(sizeof(Counter), streams_.compute);

    check_cuda(launch_count_ties(unsorted(), order.as<uint32_t>(), sink_.key_words, sink_.limit,
                                 ties.as<Counter>(), streams_.compute),
               "sorting");
    return *streams_.download(ties.as<Counter>(), 1);
}

/* Sorts, cuts to the limit, and keeps `stride` words of each record, with room for `capacity`. */
void RecordStore::rewrite(uint32_t stride, uint64_t capacity)
{
    DeviceBuffer order = sorted_order();
    ties_ = count_ties(order);

    DeviceBuffer rewritten(std::max(capacity, result_count()) * stride * sizeof(int64_t),
                           streams_.compute);
    RecordList into = {rewritten.as<int64_t>(), stride, (uint32_t)result_count()};

    check_cuda(launch_gather({view_.words, view_.stride, count_}, order.as<uint32_t>(), into,
                             streams_.compute),
               "sorting");
    count_ = into.count;
    view_.words = into.words;
    view_.stride = stride;
    words_ = std::move(rewritten);
}

bool RecordStore::grow_if_full(ScanStatus &status, uint64_t budget)
{
    uint64_t capacity = view_.index.capacity;
    bool full = status.records > capacity;

    count_ = std::min<uint64_t>({status.records, status.first_refused_record, capacity});
    if (result_count() * sink_.record_words * sizeof(int64_t) > budget)
        return false;

    /* Until there is a top-k boundary every row is kept, so the first cut comes at once. */
    bool cuts =
        result_count() < count_ && (full || !view_.boundary || count_ >= 2 * result_count());

    if (cuts)
        rewrite(view_.stride, capacity);
    if (full && count_ > capacity / 2)
        resize(grown_capacity(capacity));
    if (cuts || view_.boundary)
        view_.boundary = view_.words + (sink_.limit - 1) * view_.stride;
    status.records = view_.index.stable_count = count_;
    status.first_refused_record = UINT64_MAX;
    return true;
}

RecordList RecordStore::finish()
{
    slots_ = {};
    if (count_ &&
        (!layout_.sort_words.empty() || view_.stride != sink_.record_words || sink_.keep_ties))
        rewrite(sink_.record_words, 0);
    return {view_.words, sink_.record_words, (uint32_t)result_count()};
}

void RecordStore::free_memory()
{
    slots_ = {};
    words_ = {};
    view_.words = nullptr;
    count_ = 0;
}
