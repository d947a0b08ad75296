/* Finds the values that can be in a top-k whose key only PostgreSQL can order. */
#ifndef EXECUTOR_CONTENDERS_H
#define EXECUTOR_CONTENDERS_H

#include "utils/sortsupport.h"

#include "executor/execution.h"

/* Their datums, from the records of the ranking's collector. A value may be listed twice. */
List *select_contenders(Execution *execution, const Ranking *ranking, SortSupport order,
                        const SinkState *found);

#endif
