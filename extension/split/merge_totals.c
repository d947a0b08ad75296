/* Merges aggregates without GROUP BY ("totals"): every record is folded into the first. */
#include "split/merge_work.h"

bool merge_totals(const Merge *merge, Finalizer finalize, Records *merged, SplitError *error)
{
    int64_t *totals = NULL;
    unsigned status = 0;

    *merged = (Records){.width = merge->width};
    for (size_t i = 0; i < merge->count; i++) {
        const Records *partial = &merge->partials[i];

        for (size_t r = 0; r < partial->run_count; r++) {
            for (size_t index = 0; index < partial->runs[r].count; index++) {
                int64_t *record = run_record(partial->runs[r], index, merge->width);

                if (totals)
                    status |= merge_fold(merge, totals, record);
                else
                    totals = record;
            }
        }
    }
    if (totals && !status && finalize.run)
        status = finalize.run(finalize.context, totals);
    if (totals && !status &&
        (!records_append_run(merged, (RecordRun){totals, 1, NULL}, merge->memory) ||
         !records_flatten(merged, &(Workers){0}, merge->memory)))
        status = MERGE_OUT_OF_MEMORY;
    return merge_conclude(merge, status, merged, error);
}
