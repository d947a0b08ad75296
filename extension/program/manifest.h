/*
 * A manifest lists the cached rows of one table, for one list of columns. It lies in the cache and
 * never changes, so its generation is a version of the whole table: a scan holds it instead of
 * every column, and the GPU service reads it once.
 *
 *   header | segments | each segment's columns | spans | each entry's first span | backend's part
 *
 * It has an entry for every SEGMENT_PAGES heap pages, whose spans are in the order of the pages.
 */
#ifndef PROGRAM_MANIFEST_H
#define PROGRAM_MANIFEST_H

#include "program/segment.h"

/* Segments, columns and spans without pointers, as manifests and the GPU's batches list them. */
typedef struct WireSegment {
    int64_t position_base;
    uint64_t rows;
} WireSegment;

typedef struct WireColumn {
    uint64_t generation; /* 0 if `offset` is in a job's staging memfd rather than the cache */
    uint64_t offset;
    uint64_t size;
} WireColumn;

typedef struct WireSpan {
    uint32_t segment;
    uint32_t start;
    uint32_t stop;
} WireSpan;

typedef struct Manifest {
    uint64_t generation; /* as in a Column */
    uint32_t size;
    uint32_t entry_count;
    uint32_t segment_count;
    uint32_t column_count;
    uint32_t span_count;
    uint32_t member_count; /* the numbers of the cache's items that it lists, which end it */
} Manifest;

/* Consecutive entries of a manifest. */
typedef struct ManifestRange {
    const Manifest *manifest;
    uint32_t first;
    uint32_t stop;
    int64_t position_base; /* added to those of its segments */
} ManifestRange;

#endif
