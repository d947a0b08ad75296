/*
 * PG_TRY without a subtransaction, and the allow-list of expressions for which that is safe.
 *
 * A subtransaction would make a recovery conflict fatal, and is forbidden in parallel mode.
 * Built-in functions of plain types do not need one: all that they can hold is memory, and catalog
 * references that a resource owner releases.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "storage/lwlock.h"
#include "utils/lsyscache.h"
#include "utils/resowner.h"
#include "utils/syscache.h"

#include "storage/speculate.h"

/*
 * Whether a built-in function can handle this type without running a user's code, which it would
 * for a user's type, even as a record's field. A C string goes to an input function, which may be
 * told to make any type, except by a cast. For an enum, only operators and casts are safe: to_json
 * looks for a user's cast.
 */
static bool is_plain_type(Oid type, const Node *call)
{
    if (IsA(call, ScalarArrayOpExpr) && type_is_enum(get_element_type(type)))
        return true;
    if (type >= FirstUnpinnedObjectId)
        return !IsA(call, FuncExpr) && type_is_enum(type);
    if (type == CSTRINGOID)
        return IsA(call, CoerceViaIO);
    return type != RECORDOID && type != RECORDARRAYOID;
}

static bool has_other_type(Node *operand, Node *call)
{
    if (!operand || IsA(operand, List))
        return expression_tree_walker(operand, has_other_type, call);
    return !is_plain_type(getBaseType(exprType(operand)), call);
}

/*
 * True for a function whose errors must not be caught. One that is not parallel safe may run
 * queries or assign a transaction ID. The system information functions (pg_*) may do the same, or
 * check a domain that they are given by name.
 */
static bool is_other_function(Oid function, void *unused)
{
    HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));

    if (!HeapTupleIsValid(tuple))
        elog(ERROR, "cache lookup failed for function %u", function);

    Form_pg_proc definition = (Form_pg_proc)GETSTRUCT(tuple);
    bool is_plain = function < FirstGenbkiObjectId && definition->prolang == INTERNALlanguageId &&
                    definition->provolatile != PROVOLATILE_VOLATILE &&
                    definition->proparallel == PROPARALLEL_SAFE &&
                    (definition->provolatile == PROVOLATILE_IMMUTABLE ||
                     strncmp(NameStr(definition->proname), "pg_", strlen("pg_")) != 0);

    ReleaseSysCache(tuple);
    return !is_plain;
}

static bool may_run_other_code(Node *node, void *unused)
{
    if (!node)
        return false;
    switch (nodeTag(node)) {
    case T_CoerceViaIO:
    case T_DistinctExpr:
    case T_FuncExpr:
    case T_MinMaxExpr:
    case T_NullIfExpr:
    case T_OpExpr:
    case T_RowCompareExpr:
    case T_ScalarArrayOpExpr:
    case T_SubscriptingRef:
        if (!is_plain_type(exprType(node), node) ||
            expression_tree_walker(node, has_other_type, node) ||
            check_functions_in_node(node, is_other_function, NULL))
            return true;
        break;
    case T_ArrayCoerceExpr:
    case T_ArrayExpr:
    case T_BoolExpr:
    case T_BooleanTest:
    case T_CaseExpr:
    case T_CaseTestExpr:
    case T_CoalesceExpr:
    case T_Const:
    case T_FieldSelect:
    case T_List:
    case T_NullTest:
    case T_Param:
    case T_RelabelType:
    case T_SQLValueFunction:
    case T_Var:
        break;
    default:
        return true;
    }
    return expression_tree_walker(node, may_run_other_code, NULL);
}

bool may_speculate(Expr *expression)
{
    return !may_run_other_code((Node *)expression, NULL);
}

static bool has_parameter(Node *node, void *unused)
{
    return node && (IsA(node, Param) || expression_tree_walker(node, has_parameter, NULL));
}

bool is_self_contained(Expr *expression)
{
    return may_speculate(expression) && !has_parameter((Node *)expression, NULL);
}

/*
 * Data exceptions, and the few other codes by which built-in functions reject an argument: chr(0),
 * JSON that is nested too deeply, an unsupported unit of time, or the name of an object that does
 * not exist.
 */
static bool is_about_a_value(int sqlstate)
{
    int class = ERRCODE_TO_CATEGORY(sqlstate);

    return class == ERRCODE_DATA_EXCEPTION || class == ERRCODE_FEATURE_NOT_SUPPORTED ||
           class == ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION ||
           class == ERRCODE_INVALID_SCHEMA_NAME || class == ERRCODE_PROGRAM_LIMIT_EXCEEDED;
}

static bool is_about_a_plan(int sqlstate)
{
    return is_about_a_value(sqlstate) || sqlstate == ERRCODE_CONFIGURATION_LIMIT_EXCEEDED;
}

/*
 * Any check for interrupts may raise a parallel worker's error, which must not be caught. Such an
 * error bypasses the context callbacks that were added after the worker's launch.
 */
static void note_own_error(void *sqlstate)
{
    *(volatile int *)sqlstate = geterrcode();
}

static bool try_work(void (*work)(void *context), void *context, bool (*is_caught)(int sqlstate))
{
    MemoryContext memory = CurrentMemoryContext;
    ResourceOwner outer = CurrentResourceOwner;
    ResourceOwner own = ResourceOwnerCreate(outer, "split_exec speculation");
    volatile bool succeeded = true;
    volatile int own_error = ERRCODE_SUCCESSFUL_COMPLETION;
    ErrorContextCallback on_error = {error_context_stack, note_own_error, (void *)&own_error};

    CurrentResourceOwner = own;
    PG_TRY();
    {
        error_context_stack = &on_error;
        work(context);
    }
    PG_CATCH();
    {
        CurrentResourceOwner = outer;
        if (geterrcode() != own_error || !is_caught(own_error))
            PG_RE_THROW();
        /* An index calls its operators under a page's lock, which no resource owner knows of. */
        LWLockReleaseAll();
        MemoryContextSwitchTo(memory);
        FlushErrorState();
        succeeded = false;
    }
    PG_END_TRY();
    MemoryContextSwitchTo(memory);
    CurrentResourceOwner = outer;
    ResourceOwnerRelease(own, RESOURCE_RELEASE_BEFORE_LOCKS, succeeded, false);
    ResourceOwnerRelease(own, RESOURCE_RELEASE_LOCKS, succeeded, false);
    ResourceOwnerRelease(own, RESOURCE_RELEASE_AFTER_LOCKS, succeeded, false);
    ResourceOwnerDelete(own);
    return succeeded;
}

bool speculate(void (*work)(void *context), void *context)
{
    return try_work(work, context, is_about_a_value);
}

bool speculate_on_plan(void (*work)(void *context), void *context)
{
    return try_work(work, context, is_about_a_plan);
}
