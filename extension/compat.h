/* Everything that differs between PostgreSQL 15, 16, 17 and 18. Include it after postgres.h. */
#ifndef SPLIT_EXEC_COMPAT_H
#define SPLIT_EXEC_COMPAT_H

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

/* Storage */

/* Device */

/* Planner and executor */

#endif
