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

/* A warp's tiles and join rounds per launch. A launch this long still ends in milliseconds. */
constexpr uint32_t WORK_LIMIT = 1024;
constexpr uint32_t WARP_LIMIT_GROWTH = 16;

Job::Job(int channel, int staging, const Request &request, uint64_t scan_number)
    : channel_(channel), staging_(staging), budget_(request.limit), rank_{scan_number, 0},
      received_(read_program({staging, request.offset}, card.memory_limit)),
      program_(*received_.program), column_shapes_(program_.column_count), streams_(*lease_),
      records_(streams_, program_.sink, lowered_.layout), strings_(streams_),
      kernel_(program_, lowered_, request.kernel_mode, streams_.compute), launch_batches_{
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

/* One copy takes the tables, and one the instructions, which hold the tables' addresses. */
void Job::place_program()
{
    cudaStream_t stream = streams_.compute;
    PinnedBuffer &pinned = streams_.setup;
    std::vector<size_t> offsets(program_.table_count);
    Placement placement;

    for (size_t i = 0; i < offsets.size(); i++)
        offsets[i] = pinned.append(program_.tables[i].data, program_.tables[i].size);

    size_t table_bytes = pinned.size();

    tables_ = DeviceBuffer(table_bytes, stream);
    for (size_t offset : offsets)
        placement.tables.push_back(tables_.as() + offset);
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

        require(header.rows == batch.segments[segment].rows &&
                    (!column_shapes_[i] || header.shape == column_shapes_[i]),
                "segment");
        kernel_.add_column(i, header);
    }
    return is_ruled_out(program_, headers_) ? std::nullopt : std::optional(first_column);
}

void Job::add(const ReceivedBatch &batch)
{
    std::unordered_map<uint32_t, std::optional<size_t>> listed;

    require(batch.column_count == program_.column_count, "batch");
    for (const WireSpan &span : batch.spans) {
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
            filling_->add_span(*first_column, batch.segments[span.segment].position_base,
                               span.start, span.stop);
    }
    batches_added_++;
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
    scan_.work_limit = explores || scan_.warp_limit < blocks_ * BLOCK_WARPS ? 1 : WORK_LIMIT;
    scan_.resuming = resuming;
    scan_.records = records_.view();
    scan_.strings = strings_.view();
    status_.paused = 0;
    pinned.clear();
    pinned.append(&status_, sizeof status_);
    copy_to_device(scan_.status, pinned.at(0), sizeof status_, streams_.compute);
    kernel_.launch(scan_, blocks_);
}

void Job::report_progress()
{
    Reply reply = {};

    if (peer_has_left(channel_))
        throw JobError("the backend has left");
    reply.count = batches_done_;
    send_reply(channel_, REPLY_PROGRESS, reply);
}

/* Waits for the running launch batch, growing tables and relaunching until it is done. */
void Job::finish_launch()
{
    if (!running_)
        return;
    for (;;) {
        status_ = *streams_.download(scan_.status, 1);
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

ResultSummary Job::finish(uint64_t result_offset)
{
    StagingCursor output = {staging_, result_offset};

    if (has_work())
        drain();

    ResultSummary summary =
        write_result(streams_, program_.sink, records_.finish(), strings_.view(), status_, output);

    if (summary.record_count * program_.sink.record_words * sizeof(int64_t) + summary.string_bytes >
        budget_)
        throw PartialFailed{FAILURE_MEMORY};
    for (int i = 0; i < program_.join_count; i++) {
        size_t rows = join_table_of(&program_, i)->rows;

        if (hash_join_marks_matches(program_.joins[i].kind))
            output.write(streams_.download(matched_[i].as(), rows), rows);
    }
    summary.kernel_uses = kernel_.uses();
    return summary;
}
