/*
 * A job's groups, held on the card after its scan. The host's groups are merged into them, and
 * follow-up programs read them as columns: HAVING and top-k, or the second level of a DISTINCT.
 * Only the last program's result goes back.
 */
#ifndef SERVICE_HELD_GROUPS_H
#define SERVICE_HELD_GROUPS_H

#include "kernels/results.h"
#include "service/job.h"

class HeldGroups
{
  public:
    explicit HeldGroups(std::unique_ptr<Job> job);

    void add(const ReceivedRecords &records); /* some of the host's groups */
    void follow_up(ReceivedFollowUp follow_up, const JobSetting &setting);
    ResultSummary finish(StagingCursor output, uint64_t budget);

  private:
    void renumber(const ReceivedRecords &from, RecordList records);
    void merge_added();
    PlacedColumn pack_column(int32_t word);
    void keep_picked(Job &picker);

    /* It has the streams, the layout and the strings, so the buffers below must go first. */
    std::unique_ptr<Job> job_;
    RecordList groups_;
    DeviceBuffer words_; /* of `groups_`, unless the job has those */
    DeviceBuffer added_;
    size_t added_count_ = 0;
    ResultSummary summary_ = {}; /* of the jobs that have ended */
};

#endif
