/* Only a subtransaction's rollback cleans up after an arbitrary error. */
#include "postgres.h"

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

bool attempt(void (*work)(void *context), void *context)
{
    MemoryContext memory = CurrentMemoryContext;
    ResourceOwner owner = CurrentResourceOwner;
    ErrorData *volatile error = NULL;

    if (!may_begin_subtransaction())
        return false;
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
