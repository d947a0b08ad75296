/* A subtransaction as PL/pgSQL's exception blocks use one. */
#include "postgres.h"

#include "access/xact.h"
#include "utils/resowner.h"

#include "planner/trial.h"

ErrorData *try_and_roll_back(void (*work)(void *argument), void *argument)
{
    MemoryContext context = CurrentMemoryContext;
    ResourceOwner owner = CurrentResourceOwner;
    ErrorData *volatile error = NULL;

    BeginInternalSubTransaction(NULL);
    PG_TRY();
    {
        work(argument);
    }
    PG_CATCH();
    {
        MemoryContextSwitchTo(context);
        error = CopyErrorData();
        FlushErrorState();
    }
    PG_END_TRY();
    RollbackAndReleaseCurrentSubTransaction();
    MemoryContextSwitchTo(context);
    CurrentResourceOwner = owner;
    if (error && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
        ReThrowError(error);
    return error;
}
