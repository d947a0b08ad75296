/* Only a subtransaction's rollback cleans up after an arbitrary error. */
#include "postgres.h"

#include "access/parallel.h"
#include "access/xact.h"
#include "utils/resowner.h"

#include "compat.h"
#include "storage/attempt.h"

/* Cancels, timeouts and conflicts concern the statement, whatever work they interrupt. */
static bool concerns_statement(int sqlstate)
{
    return ERRCODE_TO_CATEGORY(sqlstate) == ERRCODE_OPERATOR_INTERVENTION ||
           ERRCODE_TO_CATEGORY(sqlstate) == ERRCODE_TRANSACTION_ROLLBACK ||
           sqlstate == ERRCODE_LOCK_NOT_AVAILABLE;
}

static bool work_in_subtransaction(void (*work)(void *context), void *context)
{
    MemoryContext memory = CurrentMemoryContext;
    ResourceOwner owner = CurrentResourceOwner;
    ErrorData *volatile error = NULL;

    BeginInternalSubTransaction(NULL);
    MemoryContextSwitchTo(memory);
    PG_TRY();
    {
        work(context);
        ReleaseCurrentSubTransaction();
    }
    PG_CATCH();
    {
        MemoryContextSwitchTo(memory);
        error = CopyErrorData();
        FlushErrorState();
        RollbackAndReleaseCurrentSubTransaction();
    }
    PG_END_TRY();
    MemoryContextSwitchTo(memory);
    CurrentResourceOwner = owner;

    if (!error)
        return true;
    if (concerns_statement(error->sqlerrcode))
        ReThrowError(error);
    FreeErrorData(error);
    return false;
}

/*
 * Before 17, parallel mode forbids subtransactions. A plan is in that mode from its start if it has
 * a Gather anywhere, but until one has workers there is nothing for the mode to protect.
 */
bool attempt(void (*work)(void *context), void *context)
{
    int levels = 0;
    bool succeeded;

    if (may_begin_subtransaction())
        return work_in_subtransaction(work, context);
    if (IsParallelWorker() || ParallelContextActive())
        return false;
    for (; IsInParallelMode(); levels++)
        ExitParallelMode();
    succeeded = work_in_subtransaction(work, context);
    for (; levels > 0; levels--)
        EnterParallelMode();
    return succeeded;
}
