/* What PostgreSQL's rules allow a heap scan in parallel workers. The planner asks too. */
#ifndef STORAGE_WORKER_LIMIT_H
#define STORAGE_WORKER_LIMIT_H

#include "storage/scan.h"

/* The most workers for a scan of these tables, of a query that has `threads` in all. */
int scan_worker_limit(const ScanMember *members, int member_count, int threads);

bool expression_is_parallel_safe(Expr *expression);

#endif
