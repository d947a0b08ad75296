/* A job: one program's run on the GPU, over the batches of rows that a backend sends. */
#ifndef SERVICE_JOB_H
#define SERVICE_JOB_H

#include <optional>

#include "service/launch_batch.h"
#include "service/scan_kernel.h"
#include "service/tables.h"

/*
 * Thrown when a fault in the data, or the memory budget, fails the job's partial result. The
 * backend gets that as a result, not as an error of the service.
 */
struct PartialFailed {
    unsigned failure;
};

class Job
{
  public:
    /* Reads the program from `staging`. Progress is reported on `channel`. */
    Job(int channel, int staging, const Request &request, uint64_t scan_number);
    Job(const Job &) = delete;
    Job &operator=(const Job &) = delete;

    /* The backend's batches gather until a launch batch is full or `drain` is called. */
    void add(const ReceivedBatch &batch);
    bool has_work() const
    {
        return batches_done_ < batches_added_;
    }
    void drain();
    ResultSummary finish(uint64_t result_offset);

  private:
    void place_program();
    std::optional<size_t> list_segment(const ReceivedBatch &batch, uint32_t segment);
    void flush();
    void launch(bool resuming);
    void finish_launch();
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
};

/* Writes the records, and the strings that they refer to, renumbered from 0. */
ResultSummary write_result(StreamSet &streams, const Sink &sink, RecordList records,
                           const StringView &strings, const ScanStatus &status,
                           StagingCursor &output);

#endif
