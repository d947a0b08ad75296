/* Counts refusals by statement and reason, in a table of counters (counter_table.h). */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#include "counter_table.h"
#include "planner/refusals.h"
#include "split/split_error.h"

#define REMEMBERED_REFUSALS 512

typedef struct Refusal {
    uint64 query_id;
    Oid user, database;
    char reason[SPLIT_MESSAGE_SIZE];
} Refusal;

static CounterTable counts = {"split_exec refusals", REMEMBERED_REFUSALS, sizeof(Refusal), 1, 1};

void refusals_install(void)
{
    counter_table_install(&counts);
}

void refusals_record(uint64 query_id, const char *reason)
{
    Refusal refusal = {query_id, GetUserId(), MyDatabaseId};

    memcpy(refusal.reason, reason,
           pg_mbcliplen(reason, (int)strlen(reason), sizeof refusal.reason - 1));
    counter_table_add(&counts, &refusal, &(int64){1});
}

void refusals_reset(void)
{
    counter_table_reset(&counts);
}

/* A reason names parts of its query, and is in its database's encoding. */
static bool may_see(const Refusal *refusal)
{
    return refusal->database == MyDatabaseId &&
           (refusal->user == GetUserId() || has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS));
}

PG_FUNCTION_INFO_V1(split_exec_refusals);
Datum split_exec_refusals(PG_FUNCTION_ARGS)
{
    const ReturnSetInfo *result = (ReturnSetInfo *)fcinfo->resultinfo;
    Refusal refusal;
    int64 count;

    InitMaterializedSRF(fcinfo, 0);
    for (int position = 0; counter_table_next(&counts, &position, &refusal, &count);) {
        if (!may_see(&refusal))
            continue;

        Datum values[] = {ObjectIdGetDatum(refusal.user), ObjectIdGetDatum(refusal.database),
                          UInt64GetDatum(refusal.query_id), CStringGetTextDatum(refusal.reason),
                          Int64GetDatum(count)};
        bool nulls[lengthof(values)] = {false, false, refusal.query_id == 0};

        tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
    }
    return (Datum)0;
}
