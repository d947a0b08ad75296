/*
 * The GPU keeps large lookup tables between queries, by a digest of their bytes. So a join's table
 * is built for each query, which the CPU's threads need anyway, but sent only when it has changed.
 */
#ifndef EXECUTOR_KEPT_TABLES_H
#define EXECUTOR_KEPT_TABLES_H

#include "executor/execution.h"

/* One for each of the program's tables, but set only for those that the service keeps. */
const TableDigest *digest_tables(Execution *execution, const Program *program);

/*
 * Threads number a build side's strings as they meet them. This renumbers a few strings in byte
 * order, so that the same rows make the same tables.
 */
void sort_build_strings(Execution *execution, SinkState *build);

#endif
