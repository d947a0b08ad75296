/*
 * Drives the scan kernel, with double buffering: while the card runs one launch batch, the thread
 * fills the other and the copy stream uploads it. All the backend's batches that are waiting share
 * a launch, so resident columns need very few launches.
 *
 * After each launch the thread grows any table that filled, and launches again until no warp is
 * paused.
 */
#include "service/job.h"

#include <algorithm>

#include "program/tables.h"

constexpr uint32_t WARP_LIMIT_GROWTH = 16;

Job::Job(ReceivedProgram received, const JobSetting &setting)
    : channel_(setting.channel), staging_(setting.staging),
      budget_(setting.request.limit), rank_{setting.scan_number, 0}, received_(std::move(received)),
      program_(*received_.program), column_shapes_(program_.column_count), streams_(*lease_),
      records_(streams_, program_.sink, lowered_.layout), strings_(streams_),
      kernel_(program_, lowered_, setting.request.kernel_mode, streams_.compute), launch_batches_{
                                                                                      {streams_, 0},
                                                                                      {streams_, 1}}
{
    for (int i = 0; i < program_.step_count; i++) {
        const Step &step = program_.steps[i];

        if (step.operation != OP_COLUMN && step.operation != OP_POSITION)
            continue;
        require(!column_shapes_[step.x] || column_shapes_[step.x] == step.shape, "program");
        column_shapes_[step.x] = step.shape;
    }
    place_program();
}

template <typename Item>
static size_t append_all(PinnedBuffer &pinned, const std::vector<Item> &items)
{
    return pinned.append(items.data(), items.size() * sizeof(Item));
}

/* One copy takes the small tables, and one the instructions, which hold the tables' addresses. */
void Job::place_program()
{
    cudaStream_t stream = streams_.compute;
    PinnedBuffer &pinned = streams_.setup;
    std::vector<size_t> offsets(program_.table_count);
    Placement placement;

    for (size_t i = 0; i < offsets.size(); i++) {
        if (!received_.tables[i]->is_kept)
            offsets[i] = pinned.append(program_.tables[i].data, program_.tables[i].size);
    }

    size_t table_bytes = pinned.size();

    tables_ = DeviceBuffer(table_bytes, stream);
    for (size_t i = 0; i < offsets.size(); i++) {
        LookupTable &table = *received_.tables[i];

        placement.tables.push_back(table.is_kept ? table.on_card(streams_)
                                                 : tables_.as() + offsets[i]);
    }
    for (int i = 0; i < program_.join_count; i++) {
        if (hash_join_marks_matches(program_.joins[i].kind))
            matched_[i] = zeroed_buffer(join_table_of(&program_, i)->rows, stream);
        placement.matched[i] = matched_[i].as();
    }
    lowered_ = lower(program_, placement);

    size_t instructions = append_all(pinned, lowered_.instructions);
    size_t lists = append_all(pinned, lowered_.lists);
    size_t empty_record = append_all(pinned, lowered_.layout.empty_record);
    size_t accumulators = append_all(pinned, lowered_.layout.accumulators);
    size_t status = pinned.append(&status_, sizeof status_);
    auto placed = [&](size_t offset) -> void * { return code_.as() + (offset - table_bytes); };

    code_ = DeviceBuffer(pinned.size() - table_bytes, stream);
    copy_to_device(tables_.as(), pinned.at(0), table_bytes, stream);
    copy_to_device(code_.as(), pinned.at(table_bytes), code_.size(), stream);
    scan_.instructions = static_cast<const Instruction *>(placed(instructions));
    scan_.instruction_count = lowered_.instructions.size();
    scan_.lists = static_cast<const SlotOperand *>(placed(lists));
    scan_.status = static_cast<ScanStatus *>(placed(status));
    records_.create(static_cast<const int64_t *>(placed(empty_record)),
                    static_cast<const Accumulator *>(placed(accumulators)), status_);
    if (lowered_.interns)
        strings_.create();
}

/* Zone map pruning: whether the leading range filters on columns exclude the whole segment. */
static bool is_ruled_out(const Program &program, const std::vector<Column> &headers)
{
    for (int i = 0; i < program.stage_count && program.stages[i].kind == STAGE_RANGE; i++) {
        const Stage &range = program.stages[i];
        const Step &step = program.steps[range.value];

        if (step.operation != OP_COLUMN || headers[step.x].faults)
            break;
        if (range.low > headers[step.x].low.max || range.high < headers[step.x].low.min)
            return true;
    }
    return false;
}

void Job::check_shape(size_t column, uint32_t shape) const
{
    require(!column_shapes_[column] || shape == column_shapes_[column], "segment");
}

/*
 * Adds a segment's columns to the launch batch. Returns the first's index, or nullopt if the
 * segment is pruned.
 */
std::optional<size_t> Job::list_segment(const ReceivedBatch &batch, uint32_t segment)
{
    size_t first_column = filling_->listed_columns();

    headers_.clear();
    rank_.segment++;
    for (size_t i = 0; i < column_shapes_.size(); i++) {
        const Column &header =
            headers_.emplace_back(filling_->add_column(batch.column(segment, i), staging_, rank_));

        require(header.rows == batch.segments[segment].rows, "segment");
        check_shape(i, header.shape);
        kernel_.add_column(i, header);
    }
    return is_ruled_out(program_, headers_) ? std::nullopt : std::optional(first_column);
}

void Job::add_spans(const ReceivedBatch &batch, SpanRange range, int64_t position_base)
{
    std::unordered_map<uint32_t, std::optional<size_t>> listed;

    for (uint32_t i = range.first; i < range.stop; i++) {
        const WireSpan &span = batch.spans[i];
        if (span.start == span.stop)
            continue;
        /* Keep a segment's spans in one launch if possible: a flush drops its listed columns. */
        if (filling_->is_full() && (!listed.count(span.segment) || filling_->has_max_spans())) {
            flush();
            listed.clear();
        }

        auto [entry, is_new] = listed.try_emplace(span.segment);
        std::optional<size_t> &first_column = entry->second;

        if (is_new)
            first_column = list_segment(batch, span.segment);
        if (first_column)
            filling_->add_span(
                *first_column,
                (int64_t)((uint64_t)position_base + batch.segments[span.segment].position_base),
                span.start, span.stop);
    }
}

/* The resident entries cost nothing each. The others are uploaded as a batch's segments are. */
void Job::add_range(const WireRange &range)
{
    auto [listing, resident] = residency.find_manifest(
        range.manifest,
        {rank_.scan, rank_.segment - std::min<uint64_t>(rank_.segment, range.first)});

    require(range.stop <= listing->entry_count() &&
                listing->batch.column_count == program_.column_count,
            "range");

    uint32_t boundary = std::clamp(resident->entry_count, range.first, range.stop);
    SpanRange leading = {listing->first_spans[range.first], listing->first_spans[boundary]};

    if (leading.first < leading.stop) {
        if (filling_->is_full())
            flush();
        for (size_t i = 0; i < column_shapes_.size(); i++) {
            check_shape(i, resident->columns[i].shape);
            kernel_.add_column(i, resident->columns[i].profile);
        }
        for (SpanRange kept : resident->prune(program_, leading))
            filling_->add_resident_spans(resident, kept, range.position_base);
    }
    rank_.segment += boundary - range.first;
    add_spans(listing->batch, {leading.stop, listing->first_spans[range.stop]},
              range.position_base);
}

void Job::add(const ReceivedBatch &batch)
{
    require(batch.column_count == program_.column_count, "batch");
    for (const WireRange &range : batch.ranges)
        add_range(range);
    add_spans(batch, {0, (uint32_t)batch.spans.size()}, 0);
    batches_added_++;
}

void Job::add_segment(const std::vector<PlacedColumn> &columns, uint32_t rows)
{
    size_t first_column = filling_->listed_columns();

    for (size_t i = 0; i < columns.size(); i++) {
        check_shape(i, columns[i].header.shape);
        kernel_.add_column(i, columns[i].header);
        filling_->add_placed_column(columns[i].buffer.as<Column>());
    }
    if (rows > 0)
        filling_->add_span(first_column, 0, 0, rows);
}

void Job::count_finished_batch()
{
    batches_done_ = ++batches_added_;
    report_progress();
}

void Job::launch(bool resuming)
{
    PinnedBuffer &pinned = streams_.status;
    /* The number of groups decides the layout of shared memory, so the first launch is short. */
    bool explores = !resuming && status_.records == 0 && records_.max_local_bytes() > 0;

    /* Until the top-k boundary is tight, every row computes its payload, so start few warps. */
    scan_.warp_limit = program_.sink.terminal != TERMINAL_TOP_K
                           ? max_blocks_ * BLOCK_WARPS
                           : std::clamp(scan_.warp_limit * WARP_LIMIT_GROWTH, 1U * BLOCK_WARPS,
                                        max_blocks_ * BLOCK_WARPS);
    scan_.work_limit =
        explores || scan_.warp_limit < blocks_ * BLOCK_WARPS ? 1 : turns_.work_limit();
    scan_.resuming = resuming;
    scan_.records = records_.view();
    scan_.strings = strings_.view();
    status_.paused = 0;
    pinned.clear();
    pinned.append(&status_, sizeof status_);
    copy_to_device(scan_.status, pinned.at(0), sizeof status_, streams_.compute);
    turns_.take();
    check_cuda(cudaEventRecord(streams_.kernel_started, streams_.compute), "launching a kernel");
    kernel_.launch(scan_, blocks_);
    check_cuda(cudaEventRecord(streams_.kernel_ended, streams_.compute), "launching a kernel");
}

void Job::await_launch()
{
    float milliseconds = 0;

    status_ = *streams_.download(scan_.status, 1);
    check_cuda(cudaEventElapsedTime(&milliseconds, streams_.kernel_started, streams_.kernel_ended),
               "timing a kernel");
    turns_.give_back(scan_.work_limit, status_.paused,
                     std::chrono::duration_cast<std::chrono::nanoseconds>(
                         std::chrono::duration<float, std::milli>(milliseconds)));
}

void Job::report_progress()
{
    Reply reply = {};

    if (peer_has_left(channel_))
        throw JobError("the backend has left");
    /* A mere sign of life is not worth blocking for, with a turn that others wait for. */
    if (batches_done_ == batches_reported_ && !peer_is_reading(channel_))
        return;
    reply.count = batches_reported_ = batches_done_;
    reply.result.record_count = status_.records;
    send_reply(channel_, REPLY_PROGRESS, reply);
}

/* Waits for the running launch batch, growing tables and relaunching until it is done. */
void Job::finish_launch()
{
    if (!running_)
        return;
    for (;;) {
        await_launch();
        if (status_.faults)
            throw PartialFailed{(unsigned)status_.faults};
        if (status_.runaway)
            throw JobError("a join has too many matches a row for the GPU");
        if (!records_.grow_if_full(status_, budget_))
            throw PartialFailed{FAILURE_MEMORY};
        strings_.grow_if_full(status_);
        if (!status_.paused)
            break;
        launch(true);
        report_progress();
    }
    scan_.earlier_tiles += scan_.tile_count;
    std::exchange(running_, nullptr)->clear();
    batches_done_ = batches_in_running_;
}

/* Starts uploading the filled launch batch, finishes the running one, and launches the new one. */
void Job::flush()
{
    if (filling_->has_spans()) {
        filling_->send();
        finish_launch();
        running_ = std::exchange(filling_, launch_batches_ + (filling_ == launch_batches_));
        batches_in_running_ = batches_added_;
        running_->bind_to(scan_);
        max_blocks_ = kernel_.choose(scan_, records_.max_local_bytes(), [&] { report_progress(); });
        blocks_ = std::min(max_blocks_, (scan_.tile_count + BLOCK_WARPS - 1) / BLOCK_WARPS);
        launch(false);
    } else {
        filling_->send_and_wait();
        finish_launch();
        batches_done_ = batches_added_;
    }
    report_progress();
}

void Job::drain()
{
    flush();
    if (running_) {
        finish_launch();
        report_progress();
    }
}

RecordList Job::unsorted_records()
{
    if (has_work())
        drain();
    return records_.unsorted();
}

RecordList Job::sorted_records()
{
    if (has_work())
        drain();
    return records_.finish();
}

void Job::add_usage(ResultSummary &summary) const
{
    summary.kernel_uses |= kernel_.uses();
    summary.kernel_nanoseconds += turns_.attained().count();
}

ResultSummary Job::finish(StagingCursor output, uint64_t budget)
{
    ResultSummary summary = {};

    write_records(sorted_records(), output, budget, summary);
    for (int i = 0; i < program_.join_count; i++) {
        size_t rows = join_table_of(&program_, i)->rows;

        if (hash_join_marks_matches(program_.joins[i].kind))
            output.write(streams_.download(matched_[i].as(), rows), rows);
    }
    add_usage(summary);
    return summary;
}
