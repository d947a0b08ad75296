/* Stored segments, read back as records with a string pool of their own. */
#ifndef HOST_SPILL_RECORD_BUFFER_H
#define HOST_SPILL_RECORD_BUFFER_H

#include "host/spill/segment_store.h"

typedef struct RecordBuffer {
    Deduplication deduplication;
    Memory *budget;
    Records records;
    size_t rows;
    Memory *text_memory;
    StringPool *strings;
} RecordBuffer;

/* Empties the buffer, which may be new: zeroed but for `deduplication`. Returns a failure, or 0. */
unsigned buffer_reset(RecordBuffer *buffer, const SegmentStore *store);
unsigned buffer_read(RecordBuffer *buffer, const SegmentStore *store, const StoredSegment *segment);
/* Resets it, and reads the segments on all of a team's threads. */
unsigned buffer_read_range(RecordBuffer *buffer, const SegmentStore *store, SegmentRange range,
                           Team *team);

unsigned buffer_drop_unused_strings(RecordBuffer *buffer, const Sink *layout);

size_t buffer_bytes(const RecordBuffer *buffer);
void buffer_free(RecordBuffer *buffer);

#endif
