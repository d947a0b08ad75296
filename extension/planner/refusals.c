/*
 * Counts refusals in a fixed-size, set-associative table in shared memory. A new one evicts the
 * least frequent in its bucket.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "common/hashfn.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/spin.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#include "planner/refusals.h"
#include "shared_state.h"
#include "split/split_error.h"

#define BUCKETS 128
#define BUCKET_ENTRIES 4

typedef struct Refusal {
    uint64 query_id;
    Oid user, database;
    char reason[SPLIT_MESSAGE_SIZE];
} Refusal;

typedef struct Bucket {
    slock_t lock;
    int64 counts[BUCKET_ENTRIES];
    Refusal refusals[BUCKET_ENTRIES];
} Bucket;

static void initialize_buckets(void *buckets)
{
    for (int i = 0; i < BUCKETS; i++)
        SpinLockInit(&((Bucket *)buckets)[i].lock);
}

static SharedState table = {"split_exec refusals", BUCKETS * sizeof(Bucket), initialize_buckets};

static Bucket *lock_bucket(uint32 number)
{
    Bucket *bucket = (Bucket *)table.address + number;

    SpinLockAcquire(&bucket->lock);
    return bucket;
}

void refusals_install(void)
{
    shared_state_request(&table);
}

void refusals_record(uint64 query_id, const char *reason)
{
    Refusal refusal = {query_id, GetUserId(), MyDatabaseId};
    int place = 0;

    memcpy(refusal.reason, reason,
           pg_mbcliplen(reason, (int)strlen(reason), sizeof refusal.reason - 1));

    Bucket *bucket = lock_bucket(hash_bytes((unsigned char *)&refusal, sizeof refusal) % BUCKETS);

    while (place < BUCKET_ENTRIES &&
           memcmp(&bucket->refusals[place], &refusal, sizeof refusal) != 0)
        place++;
    if (place == BUCKET_ENTRIES) {
        place = 0;
        for (int i = 1; i < BUCKET_ENTRIES; i++)
            place = bucket->counts[i] < bucket->counts[place] ? i : place;
        bucket->refusals[place] = refusal;
        bucket->counts[place] = 0;
    }
    bucket->counts[place]++;
    SpinLockRelease(&bucket->lock);
}

void refusals_reset(void)
{
    for (int i = 0; i < BUCKETS; i++) {
        Bucket *bucket = lock_bucket(i);

        memset(bucket->counts, 0, sizeof bucket->counts);
        SpinLockRelease(&bucket->lock);
    }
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

    InitMaterializedSRF(fcinfo, 0);
    for (int i = 0; i < BUCKETS; i++) {
        Bucket *bucket = lock_bucket(i);
        Bucket copy = *bucket;

        SpinLockRelease(&bucket->lock);
        for (int entry = 0; entry < BUCKET_ENTRIES; entry++) {
            const Refusal *refusal = &copy.refusals[entry];

            if (!copy.counts[entry] || !may_see(refusal))
                continue;

            Datum values[] = {ObjectIdGetDatum(refusal->user), ObjectIdGetDatum(refusal->database),
                              UInt64GetDatum(refusal->query_id),
                              CStringGetTextDatum(refusal->reason),
                              Int64GetDatum(copy.counts[entry])};
            bool nulls[lengthof(values)] = {false, false, refusal->query_id == 0};

            tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
        }
    }
    return (Datum)0;
}
