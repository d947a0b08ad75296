/* Classifies the expression nodes of PostgreSQL 15 to 18: evaluable, strict or volatile. */
#include "postgres.h"

#include "nodes/execnodes.h"
#include "nodes/nodeFuncs.h"
#include "nodes/subscripting.h"
#include "optimizer/optimizer.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "planner/node_kinds.h"

bool has_separable_operands(const Node *node)
{
    switch (nodeTag(node)) {
    case T_Aggref:
    case T_ArrayCoerceExpr:
    case T_ArrayExpr:
    case T_BoolExpr:
    case T_BooleanTest:
    case T_CaseExpr:
    case T_CaseTestExpr:
    case T_CaseWhen:
    case T_CoalesceExpr:
    case T_CoerceToDomain:
    case T_CoerceViaIO:
    case T_Const:
    case T_ConvertRowtypeExpr:
    case T_DistinctExpr:
    case T_FieldSelect:
    case T_FuncExpr:
    case T_List:
    case T_MinMaxExpr:
    case T_NullIfExpr:
    case T_NullTest:
    case T_OpExpr:
    case T_Param:
    case T_RelabelType:
    case T_RowCompareExpr:
    case T_RowExpr:
    case T_SQLValueFunction:
    case T_ScalarArrayOpExpr:
    case T_SortGroupClause:
    case T_SubscriptingRef:
    case T_TargetEntry:
    case T_Var:
    case T_WindowFunc:
    case T_XmlExpr:
        return true;
    default:
        return false;
    }
}

bool is_storage_function(Oid function)
{
    return function == F_PG_COLUMN_SIZE || function == F_PG_COLUMN_COMPRESSION ||
           is_toast_id_function(function);
}

bool needs_only_operand_values(const Node *node)
{
    if (IsA(node, FuncExpr))
        return !is_storage_function(((const FuncExpr *)node)->funcid);
    return IsA(node, OpExpr) || IsA(node, RowExpr) || IsA(node, ArrayExpr) ||
           IsA(node, RelabelType) || IsA(node, CoerceViaIO);
}

bool is_known_node(const Node *node)
{
    if (IsA(node, GroupingFunc) || is_run_condition_node(node))
        return true;
    return has_separable_operands(node) || is_sql_json_node(node);
}

static bool is_not_strict(Oid function, void *unused)
{
    return !func_strict(function);
}

/* Over an empty array, ANY and ALL have an answer even for NULL. */
static bool may_compare_with_nothing(const ScalarArrayOpExpr *comparison)
{
    const Const *array = lsecond(comparison->args);

    if (!IsA(array, Const))
        return !contain_var_clause((Node *)array);
    return !array->constisnull && ARR_NDIM(DatumGetArrayTypeP(array->constvalue)) == 0;
}

static bool passes_on_null(Node *node)
{
    switch (nodeTag(node)) {
    case T_ArrayCoerceExpr:
    case T_CoerceViaIO:
    case T_FieldSelect:
    case T_FuncExpr:
    case T_List:
    case T_OpExpr:
    case T_RelabelType:
    case T_Var:
        return true;
    case T_BoolExpr:
        return is_notclause(node);
    case T_ScalarArrayOpExpr:
        return !may_compare_with_nothing((ScalarArrayOpExpr *)node);
    case T_SubscriptingRef:
        return !((SubscriptingRef *)node)->refassgnexpr &&
               getSubscriptingRoutines(((SubscriptingRef *)node)->refcontainertype, NULL)
                   ->fetch_strict;
    default:
        return false;
    }
}

static bool may_not_be_null(Node *node, void *unused)
{
    return contain_var_clause(node) &&
           (!passes_on_null(node) || check_functions_in_node(node, is_not_strict, NULL) ||
            expression_tree_walker(node, may_not_be_null, NULL));
}

bool is_null_for_null_columns(Expr *expression)
{
    return !may_not_be_null((Node *)expression, NULL);
}

static bool contains_volatile_domain(Node *node, void *unused)
{
    return node && (checks_volatile_domain(node) ||
                    expression_tree_walker(node, contains_volatile_domain, NULL));
}

bool checks_volatile_domain(const Node *node)
{
    ListCell *cell;

    if (!IsA(node, CoerceToDomain))
        return false;

    /* The reference lasts as long as its memory context. */
    DomainConstraintRef *domain = palloc(sizeof *domain);

    InitDomainConstraintRef(((const CoerceToDomain *)node)->resulttype, domain,
                            CurrentMemoryContext, false);
    foreach (cell, domain->constraints) {
        Node *check = (Node *)lfirst_node(DomainConstraintState, cell)->check_expr;

        if (contain_volatile_functions(check) || contains_volatile_domain(check, NULL))
            return true;
    }
    return false;
}
