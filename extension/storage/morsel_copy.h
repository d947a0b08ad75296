/* A decoded morsel's spans and columns as one block, which another process can read. */
#ifndef STORAGE_MORSEL_COPY_H
#define STORAGE_MORSEL_COPY_H

#include "storage/scan.h"

typedef struct MorselCopy MorselCopy;

size_t morsel_copy_size(const Morsel *morsel, int column_count);

/*
 * `place` is aligned to COLUMN_ALIGNMENT. A morsel that `has_more` is copied as one of no pages and
 * no rows, so that the copies of its installments add up to it.
 */
void morsel_copy_write(void *place, const Morsel *morsel, int column_count);

/* Call once, in the reader's process. The result lies in the block. */
const Morsel *morsel_copy_open(MorselCopy *copy);

#endif
