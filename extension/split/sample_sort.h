/* Parallel sample sort of a list of records on their normalized keys. */
#ifndef SPLIT_SAMPLE_SORT_H
#define SPLIT_SAMPLE_SORT_H

#include "split/records.h"
#include "split/workers.h"

/*
 * Sorts stably on the first `key_words` words, and leaves the records as one run. Returns false if
 * out of memory, or if the workers are stopping. Call only from thread 0.
 */
bool sample_sort(Records *records, int key_words, const Workers *workers, Memory *memory);

#endif
