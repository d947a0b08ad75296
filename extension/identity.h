/*
 * Permission checks under the right user ID. PostgreSQL's own nodes check EXECUTE on their
 * functions when the executor starts. We prepare expressions later, perhaps in another user's
 * FETCH, so we switch to the user who started the executor while we do.
 */
#ifndef SPLIT_EXEC_IDENTITY_H
#define SPLIT_EXEC_IDENTITY_H

#include "executor/executor.h"
#include "miscadmin.h"

typedef struct Identity {
    Oid user;
    int security_context;
} Identity;

static inline Identity current_identity(void)
{
    Identity identity;

    GetUserIdAndSecContext(&identity.user, &identity.security_context);
    return identity;
}

/* Returns the previous identity. After an error, the transaction's abort restores it. */
static inline Identity switch_identity(Identity identity)
{
    Identity before = current_identity();

    SetUserIdAndSecContext(identity.user, identity.security_context);
    return before;
}

static inline ExprState *prepare_expression_as(Identity identity, Expr *expression,
                                               ParamListInfo parameters)
{
    Identity before = switch_identity(identity);
    ExprState *state = ExecInitExprWithParams(expression, parameters);

    switch_identity(before);
    return state;
}

#endif
