/* Reads a finalized sink's records on the backend's thread, and writes records to another sink. */
#ifndef EXECUTOR_RECORD_CURSOR_H
#define EXECUTOR_RECORD_CURSOR_H

#include "executor/child.h"
#include "host/sink/record_set.h"
#include "host/spill/run_merger.h"

#define MAX_PREFETCHED_WORDS 8

/* A record lasts until the cursor moves, and `text` has its strings. */
typedef struct RecordCursor {
    const Execution *execution;
    TextLookup text;
    RecordSet set;
    OpenSegment segment;
    int64 next_segment;
    size_t next_row;
    RunMerger *merger; /* for a sort that has spilled */
    const StringPool *strings;
    int prefetched[MAX_PREFETCHED_WORDS]; /* words that number those */
    int prefetched_count;
} RecordCursor;

void cursor_open(RecordCursor *cursor, const Execution *execution, const SinkState *sink);
const int64 *cursor_next(RecordCursor *cursor); /* NULL at the end */
const int64 *cursor_seek(RecordCursor *cursor, int64 position);
void cursor_close(RecordCursor *cursor); /* also a zeroed one */

/* Gathers records in a fork of the sink. */
typedef struct RecordWriter {
    const Execution *execution;
    SinkState *sink;
    bool repeats_keys; /* if not, the groups that it is given must have distinct keys */
    SinkState *fork;
    RecordRun run;
    size_t capacity;
} RecordWriter;

/* Room for a record. Its strings are to be numbered by writer_intern, before the next call. */
int64 *writer_add(RecordWriter *writer);
int64 writer_intern(RecordWriter *writer, Value text);

/* Copies words, of which those that are strings get new numbers. */
void writer_copy(RecordWriter *writer, int first, const int64 *words, int count, TextLookup text);
void writer_flush(RecordWriter *writer);

#endif
