/*
 * A description of the leader's heap scan as one block of bytes, from which a parallel worker
 * begins a scan of the same pages and columns.
 */
#ifndef EXECUTOR_PARALLEL_DESCRIPTION_H
#define EXECUTOR_PARALLEL_DESCRIPTION_H

#include "storage/scan.h"

typedef struct ScanDescription ScanDescription;

/* NULL as long as a column has a parameter that only the leader could evaluate. */
ScanDescription *describe_scan(PageScan *scan);
size_t description_size(const ScanDescription *description);
void description_write(const ScanDescription *description, void *place);

/* The bytes of the join tables and other look-up tables that a description would have. */
size_t guard_table_bytes(const ColumnSet *columns);

/* It lacks the snapshot and the resources, and the members lack their relations. */
typedef struct DescribedScan {
    ScanRequest request;
    ScanMember *members; /* the request's */
    const Oid *tables;   /* for each */
} DescribedScan;

/* The result points into the block. */
DescribedScan description_read(const void *place);

#endif
