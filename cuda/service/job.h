/* A job: one program's run on the GPU, over the batches of rows that a backend sends. */
#ifndef SERVICE_JOB_H
#define SERVICE_JOB_H

#include <optional>

#include "service/launch_batch.h"
#include "service/scan_kernel.h"
#include "service/tables.h"
#include "service/turns.h"

/*
 * Thrown when a fault in the data, or the memory budget, fails the job's partial result. The
 * backend gets that as a result, not as an error of the service.
 */
struct PartialFailed {
    unsigned failure;
};

struct JobSetting {
    int channel; /* progress is reported here */
    int staging;
    Request request;
    uint64_t scan_number;
};

/* A column that was made on the card. */
struct PlacedColumn {
    Column header;
    DeviceBuffer buffer;
};

class Job
{
  public:
    Job(ReceivedProgram received, const JobSetting &setting);
    Job(const Job &) = delete;
    Job &operator=(const Job &) = delete;

    /* The backend's batches gather until a launch batch is full or `drain` is called. */
    void add(const ReceivedBatch &batch);
    bool has_work() const
    {
        return batches_done_ < batches_added_;
    }
    void drain();
    ResultSummary finish(StagingCursor output, uint64_t budget);

    /* The rest is for results that stay on the card: see held_groups.h. */
    void add_segment(const std::vector<PlacedColumn> &columns, uint32_t rows);
    void count_finished_batch();
    RecordList unsorted_records();
    RecordList sorted_records();
    void free_records()
    {
        records_.free_memory();
    }
    /* Writes the records, and the strings that they refer to, renumbered from 0. */
    void write_records(RecordList records, StagingCursor &output, uint64_t budget,
                       ResultSummary &summary);
    void add_usage(ResultSummary &summary) const;

    const Sink &sink() const
    {
        return program_.sink;
    }
    StreamSet &streams()
    {
        return streams_;
    }
    StringStore &strings()
    {
        return strings_;
    }
    ScanStatus &status()
    {
        return status_;
    }

  private:
    void place_program();
    void check_shape(size_t column, uint32_t shape) const;
    void add_spans(const ReceivedBatch &batch, SpanRange range, int64_t position_base);
    void add_range(const WireRange &range);
    std::optional<size_t> list_segment(const ReceivedBatch &batch, uint32_t segment);
    void flush();
    void launch(bool resuming);
    void finish_launch();
    void await_launch();
    void report_progress();

    int channel_;
    int staging_;
    uint64_t budget_;
    Rank rank_;
    ReceivedProgram received_;
    const Program &program_;
    std::vector<uint8_t> column_shapes_;
    std::vector<Column> headers_; /* of the segment being listed */

    StreamSetLease lease_;
    StreamSet &streams_;
    DeviceBuffer tables_, code_;
    DeviceBuffer matched_[MAX_JOINS];
    Lowered lowered_;
    RecordStore records_;
    StringStore strings_;
    ScanKernel kernel_;
    Turns turns_;
    Scan scan_ = {};
    ScanStatus status_ = {};
    unsigned max_blocks_ = 0;
    unsigned blocks_ = 0;

    LaunchBatch launch_batches_[LAUNCH_BATCHES];
    LaunchBatch *filling_ = launch_batches_;
    LaunchBatch *running_ = nullptr;
    int64_t batches_added_ = 0;
    int64_t batches_in_running_ = 0;
    int64_t batches_done_ = 0;
    int64_t batches_reported_ = 0;
};

#endif
