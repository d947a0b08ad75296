#ifndef SPLIT_RECORD_SORT_H
#define SPLIT_RECORD_SORT_H

#include "split/records.h"
#include "split/workers.h"

/*
 * A stable sort on the leading words, by the calling thread, with as much memory again. For want of
 * that, or if the workers are stopping, it returns false and may have spoilt the records.
 */
bool record_sort(RecordRun run, int width, int key_words, const Workers *workers, int thread,
                 Memory *memory);

#endif
