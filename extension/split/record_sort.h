/* Radix sort of fixed-width records on their normalized keys. */
#ifndef SPLIT_RECORD_SORT_H
#define SPLIT_RECORD_SORT_H

#include "split/records.h"
#include "split/workers.h"

/*
 * Sorts stably on the first `key_words` words, on the calling thread, using a temporary copy of the
 * run. If out of memory, or if the workers are stopping, it returns false and may leave the records
 * corrupted.
 */
bool record_sort(RecordRun run, int width, int key_words, const Workers *workers, int thread,
                 Memory *memory);

#endif
