/* A follow-up program runs as a job of its own, over one segment that is packed on the card. */
#include "service/held_groups.h"

#include <algorithm>

constexpr size_t MAX_GROUPS = 1 << 28;

static void require_room(bool condition)
{
    if (!condition)
        throw JobError("there are too many groups to finish them on the GPU");
}

HeldGroups::HeldGroups(std::unique_ptr<Job> job)
    : job_(std::move(job)), groups_(job_->unsorted_records())
{
    require(terminal_has_groups(job_->sink().terminal), "request");
}

template <typename Item>
static DeviceBuffer uploaded(StreamSet &streams, const Item *items, size_t count)
{
    DeviceBuffer buffer(count * sizeof(Item), streams.compute);

    streams.upload(buffer.as(), items, count * sizeof(Item));
    return buffer;
}

/* Gives the host's strings the card's numbers. */
void HeldGroups::renumber(const ReceivedRecords &from, RecordList records)
{
    static_assert(sizeof(WireString) == sizeof(StringPlace));

    StreamSet &streams = job_->streams();
    StringStore &store = job_->strings();
    ScanStatus &status = job_->status();
    DeviceBuffer places = uploaded(streams, from.strings.data(), from.strings.size());
    DeviceBuffer bytes = uploaded(streams, from.bytes.data(), from.bytes.size());
    DeviceBuffer numbers(from.strings.size() * sizeof(uint32_t), streams.compute);
    NewStrings strings = {places.as<StringPlace>(), bytes.as(), (uint32_t)from.strings.size(),
                          numbers.as<uint32_t>()};

    if (!store.view().places)
        store.create();
    do {
        DeviceBuffer counts = uploaded(streams, &status, 1);
        Scan scan = {};

        scan.strings = store.view();
        scan.status = counts.as<ScanStatus>();
        check_cuda(launch_intern(scan, strings, streams.compute), "merging groups");
        status = *streams.download(scan.status, 1);
    } while (store.grow_if_full(status));
    for (uint32_t word = 0; word < records.stride; word++) {
        if (job_->sink().interned[word])
            check_cuda(launch_renumber(records, word, strings, streams.compute), "merging groups");
    }
}

void HeldGroups::add(const ReceivedRecords &records)
{
    StreamSet &streams = job_->streams();
    size_t width = job_->sink().record_words;
    size_t bytes = (added_count_ + records.count) * width * sizeof(int64_t);

    require(records.words.size() == records.count * width, "request");
    require_room(groups_.count + added_count_ + records.count <= MAX_GROUPS);
    if (added_.size() < bytes)
        enlarge(added_, std::max(bytes, 2 * added_.size()), streams.compute);

    RecordList placed = {added_.as<int64_t>() + added_count_ * width, (uint32_t)width,
                         (uint32_t)records.count};

    streams.upload(placed.words, records.words.data(), records.words.size() * sizeof(int64_t));
    if (!records.strings.empty())
        renumber(records, placed);
    added_count_ += records.count;
    job_->count_finished_batch();
}

/* Also drops the words that only the scan kernel needs, so that a record is the sink's. */
void HeldGroups::merge_added()
{
    StreamSet &streams = job_->streams();
    cudaStream_t stream = streams.compute;
    const Sink &sink = job_->sink();

    if (added_count_ == 0 && groups_.stride == sink.record_words)
        return;

    DeviceBuffer words((groups_.count + added_count_) * sink.record_words * sizeof(int64_t),
                       stream);
    RecordList merged = {words.as<int64_t>(), sink.record_words, groups_.count};

    check_cuda(launch_gather(groups_, nullptr, merged, stream), "merging groups");
    groups_ = merged;
    words_ = std::move(words);
    job_->free_records();
    if (added_count_ == 0)
        return;

    size_t head_count = size_t{2} << (63 - __builtin_clzll(added_count_));
    DeviceBuffer accumulators = uploaded(streams, sink.accumulators, sink.accumulator_count);
    DeviceBuffer heads = zeroed_buffer(head_count * sizeof(uint32_t), stream);
    DeviceBuffer links(added_count_ * sizeof(uint32_t), stream);
    DeviceBuffer flags = zeroed_buffer(added_count_, stream);
    DeviceBuffer status = zeroed_buffer(sizeof(GroupMerge::Status), stream);
    GroupMerge merge = {groups_,
                        {added_.as<int64_t>(), sink.record_words, (uint32_t)added_count_},
                        sink.key_words,
                        accumulators.as<Accumulator>(),
                        sink.accumulator_count,
                        heads.as<uint32_t>(),
                        (uint32_t)head_count - 1,
                        links.as<uint32_t>(),
                        flags.as(),
                        status.as<GroupMerge::Status>()};

    check_cuda(launch_merge_groups(merge, stream), "merging groups");

    GroupMerge::Status outcome = *streams.download(merge.status, 1);

    if (outcome.faults)
        throw PartialFailed{(unsigned)outcome.faults};
    groups_.count += outcome.new_groups;
    added_ = {};
    added_count_ = 0;
}

PlacedColumn HeldGroups::pack_column(int32_t word)
{
    cudaStream_t stream = job_->streams().compute;
    const ScanStatus &status = job_->status();
    size_t rows = groups_.count;
    size_t size = aligned_size(sizeof(Column));
    auto take = [&](size_t bytes) {
        return (uint32_t)std::exchange(size, size + aligned_size(bytes));
    };
    Column header = {};

    require(word < job_->sink().record_words, "column number");
    header.rows = rows;
    header.shape = word >= 0 && job_->sink().interned[word] ? SHAPE_TEXT : SHAPE_WORD;
    if (header.shape == SHAPE_TEXT) {
        header.entries = std::max<uint32_t>(status.strings, 1);
        header.low = {0, header.entries - 1, take(rows * sizeof(uint32_t)), sizeof(uint32_t)};
        header.nulls = take(rows / 8 + 1);
        header.entry_starts = take((header.entries + size_t{1}) * sizeof(uint32_t));
        header.entry_bytes = take(status.string_bytes + 1);
    } else {
        header.low = {INT64_MIN, INT64_MAX, take(rows * sizeof(int64_t)), sizeof(int64_t)};
    }
    require_room(size <= UINT32_MAX);
    header.size = size;

    PlacedColumn column = {header, zeroed_buffer(size, stream)};
    uint8_t *base = column.buffer.as();
    DeviceBuffer codes, cursor;
    Dictionary dictionary = {};

    if (header.shape == SHAPE_TEXT) {
        codes = DeviceBuffer(status.strings * sizeof(uint32_t), stream);
        cursor = zeroed_buffer(sizeof(Counter), stream);
        dictionary = {nullptr,
                      (uint32_t)status.strings,
                      codes.as<uint32_t>(),
                      reinterpret_cast<uint32_t *>(base + header.entry_starts),
                      base + header.entry_bytes,
                      cursor.as<Counter>()};
        check_cuda(launch_make_dictionary(job_->strings().view(), dictionary, stream), "packing");
    }
    check_cuda(
        launch_pack_column(groups_, word, header, column.buffer.as<Column>(), dictionary, stream),
        "packing");
    return column;
}

void HeldGroups::keep_picked(Job &picker)
{
    StreamSet &streams = job_->streams();
    RecordList picks = picker.sorted_records();

    require(picks.stride > 0 && picks.count <= groups_.count, "follow-up");
    picker.streams().quiesce();

    DeviceBuffer words((size_t)picks.count * groups_.stride * sizeof(int64_t), streams.compute);
    RecordList picked = {words.as<int64_t>(), groups_.stride, picks.count};

    check_cuda(launch_pick(groups_, picks, picked, streams.compute), "picking groups");
    streams.wait_for(streams.compute);
    groups_ = picked;
    words_ = std::move(words);
}

void HeldGroups::follow_up(ReceivedFollowUp follow_up, const JobSetting &setting)
{
    std::vector<PlacedColumn> columns;

    require(follow_up.picks != terminal_has_groups(follow_up.program.program->sink.terminal),
            "follow-up");
    merge_added();
    require_room(groups_.count <= MAX_GROUPS);
    columns.reserve(follow_up.program.program->column_count);
    for (int i = 0; i < follow_up.program.program->column_count; i++)
        columns.push_back(pack_column(follow_up.words[i]));
    job_->streams().quiesce();

    auto next = std::make_unique<Job>(std::move(follow_up.program), setting);

    try {
        next->add_segment(columns, groups_.count);
        next->drain();
    } catch (const PartialFailed &) {
        /* Dropping groups is optional: the nodes above get them all, and raise what they should. */
        if (follow_up.picks)
            return;
        throw;
    }
    summary_.follow_ups++;
    if (follow_up.picks) {
        keep_picked(*next);
    } else {
        groups_ = next->unsorted_records();
        words_ = {};
        std::swap(job_, next);
    }
    next->add_usage(summary_);
}

ResultSummary HeldGroups::finish(StagingCursor output, uint64_t budget)
{
    merge_added();
    job_->write_records(groups_, output, budget, summary_);
    job_->add_usage(summary_);
    return summary_;
}
