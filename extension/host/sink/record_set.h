/*
 * A read-only view of a finalized sink, or of some of its partitions, as a sequence of segments.
 * Records that are in memory are cut into runs of a segment's length, and a reader packs only the
 * columns that it needs.
 */
#ifndef HOST_SINK_RECORD_SET_H
#define HOST_SINK_RECORD_SET_H

#include "host/sink/sink_state.h"
#include "split/row_source.h"

typedef struct RecordSet {
    const Sink *layout;
    const SegmentStore *store; /* NULL if the records are in memory */
    TextLookup text;           /* in that case */
    RowSource segments;        /* a batch of StoredSegment, or else of RecordRun */
    Memory *scratch;
} RecordSet;

/* False for want of memory. */
bool record_set_of_sink(RecordSet *set, const SinkState *sink);
RecordSet record_set_of_range(const SegmentStore *store, SegmentRange range);
void record_set_free(RecordSet *set);

/* A record's position is its segment's number, then its row. */
static inline int64_t segment_position(int64_t segment)
{
    return segment << RECORD_SEGMENT_BITS;
}

/* One segment, open for reading on any thread. */
typedef struct OpenSegment {
    const RecordSet *set;
    const StoredSegment *stored;
    const PackedSegment *packed;
    RecordRun run; /* for a stored segment, only its count until segment_records is called */
    TextLookup text;
    const int64_t **list;
} OpenSegment;

/* These return false or NULL after a read error, or for want of memory. */
bool segment_open(OpenSegment *segment, const RecordSet *set, int64_t number);
const int64_t *segment_records(OpenSegment *segment);

/* `made` gets the column too if it is new, and so is the caller's to free from `memory`. */
const Column *segment_column(OpenSegment *segment, int word, Memory *memory, Column **made);

void segment_close(OpenSegment *segment); /* also a zeroed one */

#endif
