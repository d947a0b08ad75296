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
#define PROTOCOL_REVISION 5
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
    REQUEST_OPEN,    /* with the staging memfd */
    REQUEST_OFFER,   /* a batch without spans */
    REQUEST_PROGRAM, /* a Program, then its tables end to end */
    REQUEST_BATCH,
    REQUEST_FINISH /* the result goes to `offset` */
} RequestKind;

typedef struct Request {
    uint64_t version;
    uint64_t kind;
    uint64_t offset; /* in the staging memfd */
    /* Bytes: the result's budget or, from the supervisor, the device memory to use (-1: choose). */
    int64_t limit;
    uint64_t kernel_mode; /* a KernelMode, for a program */
} Request;

/* Followed by its segments, then each segment's columns, then its spans. */
typedef struct WireBatch {
    uint32_t segment_count;
    uint32_t column_count;
    uint32_t span_count;
} WireBatch;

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
    REPLY_RESIDENT, /* the offer's first `count` segments are in GPU memory */
    REPLY_PROGRESS, /* `count` batches are done */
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
