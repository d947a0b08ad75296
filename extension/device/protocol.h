/*
 * The wire protocol between the GPU service and its clients: the backends and the supervisor.
 *
 * Every message has a fixed size and is one packet on a Unix socket. Anything larger lies in the
 * job's staging memfd, which both sides read and write by offset and neither maps: so either may
 * exit at any moment, and what the service has validated cannot change under it. A connection
 * carries one job, and closing it cancels the job.
 */
#ifndef DEVICE_PROTOCOL_H
#define DEVICE_PROTOCOL_H

#include "device/kernel_choice.h"
#include "program/manifest.h"
#include "program/program.h"

/* Raise this when a message, a table's layout or an operation's meaning changes. */
#define PROTOCOL_REVISION 6
#define PROTOCOL_VERSION                                                                           \
    ((uint64_t)PROTOCOL_REVISION << 48 | (uint64_t)OPERATION_COUNT << 32 | sizeof(Program))

#define OTHER_VERSION_REASON                                                                       \
    "the GPU service is of another version: install the one built with this extension and "        \
    "restart the server"

#define REPLY_TEXT_SIZE 200
#define MAX_PASSED_DESCRIPTORS 2

typedef enum RequestKind {
    /* On the service's standard input, with the listening socket and the cache's memfd, if any. */
    REQUEST_START,
    REQUEST_REPORT,
    REQUEST_OPEN,        /* with the staging memfd */
    REQUEST_OFFER,       /* a batch without spans */
    REQUEST_FIND_TABLES, /* WireTables: the service writes to each `start` how much it has */
    REQUEST_ADD_TABLES,  /* WireTables, with more of their bytes */
    REQUEST_PROGRAM,     /* a Program, then end to end those of its tables that were not named */
    REQUEST_BATCH,
    REQUEST_RECORDS,   /* WireRecords, to merge into the job's groups; it counts as a batch */
    REQUEST_FOLLOW_UP, /* a WireFollowUp, then a Program and its tables */
    REQUEST_FINISH     /* the result goes to `offset` */
} RequestKind;

typedef struct Request {
    uint64_t version;
    uint64_t kind;
    uint64_t offset; /* in the staging memfd */
    /* Bytes: the result's budget or, from the supervisor, the device memory to use (-1: choose). */
    int64_t limit;
    uint64_t kernel_mode; /* a KernelMode, for a program */
} Request;

/* Followed by its segments, then each segment's columns, then its spans, then its ranges. */
typedef struct WireBatch {
    uint32_t segment_count;
    uint32_t column_count;
    uint32_t span_count;
    uint32_t range_count;
} WireBatch;

/* Entries of a manifest, which the service reads from the cache. Their rows precede the spans'. */
typedef struct WireRange {
    WireColumn manifest;
    int64_t position_base;
    uint32_t first;
    uint32_t stop;
    uint64_t segments_before; /* in an offer: its place among the batch's own segments */
} WireRange;

typedef struct TableDigest {
    uint64_t low, high;
} TableDigest;

/* A lookup table that the service keeps between jobs. A list of them follows its uint64 length. */
typedef struct WireTable {
    TableDigest digest;
    uint64_t size;
    uint64_t number; /* in the program */
    uint64_t start;  /* `length` bytes of it from here on lie at `offset` in the staging memfd */
    uint64_t length;
    uint64_t offset;
} WireTable;

/* Followed by the records, their WireStrings and those strings' bytes. */
typedef struct WireRecords {
    uint32_t count;
    uint32_t width;
    uint32_t string_count;
    uint32_t string_bytes;
} WireRecords;

/* A program that reads the job's groups on the card, once all their rows are in. */
typedef struct WireFollowUp {
    /* If set, its records end in the numbers of the groups to keep. Otherwise they replace those.
     */
    int32_t picks;
    int32_t words[MAX_COLUMNS]; /* each column's word in a group, or -1 for the group's number */
} WireFollowUp;

typedef struct WireString {
    uint64_t start;
    uint64_t length;
} WireString;

/*
 * The result is its records, its WireStrings, their bytes, and then a byte for each build row of
 * each right or full join.
 */
typedef struct ResultSummary {
    uint64_t failure;
    uint64_t record_count;
    uint64_t string_count;
    uint64_t string_bytes;
    uint64_t kernel_uses; /* a bit for each KernelUse */
    uint64_t kernel_nanoseconds;
    uint64_t follow_ups; /* how many have run to their end */
} ResultSummary;

typedef struct ServiceReport {
    int64_t memory_total;
    int64_t memory_limit;
    int64_t memory_used;
    int64_t resident_bytes;
    int64_t resident_columns;
    int64_t uploaded_bytes; /* of columns */
    int64_t running_jobs;
    int64_t finished_jobs;
    int64_t stalled_ms; /* the longest that any job has now been waiting for the card */
} ServiceReport;

typedef enum ReplyKind {
    REPLY_BROKEN,   /* `text` says why; nothing follows */
    REPLY_REPORT,   /* `text` is the card's name */
    REPLY_RESIDENT, /* the offer's first `count` segments and entries are in GPU memory */
    REPLY_TABLES,
    REPLY_PROGRESS, /* `count` batches are done, and have made `result.record_count` records */
    REPLY_RESULT
} ReplyKind;

typedef struct Reply {
    uint64_t version;
    uint64_t kind;
    int64_t count;
    ResultSummary result;
    ServiceReport report;
    char text[REPLY_TEXT_SIZE];
} Reply;

#endif
