/*
 * Run-time constant folding: finds the largest subexpressions that are the same for all rows, such
 * as parameters and now(), and has a callback replace them.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "planner/node_kinds.h"
#include "planner/query.h"

typedef struct Binding {
    Expr *(*evaluate)(Expr *expression, void *context);
    void *context;
} Binding;

/* A CaseTestExpr varies, unless the node that gives it its value is part of the expression. */
static bool varies(Node *node, void *placeholder_is_given)
{
    if (!node)
        return false;
    if (IsA(node, Var) || IsA(node, Aggref) || IsA(node, GroupingFunc) || IsA(node, WindowFunc))
        return true;
    if (IsA(node, CaseTestExpr))
        return !placeholder_is_given;
    if (IsA(node, CaseExpr) && ((CaseExpr *)node)->arg) {
        if (varies((Node *)((CaseExpr *)node)->arg, placeholder_is_given))
            return true;
        placeholder_is_given = node;
    } else if (IsA(node, ArrayCoerceExpr)) {
        return varies((Node *)((ArrayCoerceExpr *)node)->arg, placeholder_is_given);
    } else if (!has_separable_operands(node)) {
        placeholder_is_given = node;
    }
    return expression_tree_walker(node, varies, placeholder_is_given);
}

/* Within SQL/JSON's nodes, only a parameter is sure to be an expression in its own right. */
static Node *bind_parameters(Node *node, Binding *binding)
{
    if (node && IsA(node, Param))
        return (Node *)binding->evaluate((Expr *)node, binding->context);
    return expression_tree_mutator(node, bind_parameters, binding);
}

static Node *bind_node(Node *node, Binding *binding)
{
    if (!node || IsA(node, Const) || IsA(node, Var))
        return node;
    if (!IsA(node, List) && !IsA(node, TargetEntry) && !IsA(node, CaseWhen) &&
        !IsA(node, SortGroupClause) && !varies(node, NULL))
        return (Node *)binding->evaluate((Expr *)node, binding->context);
    return expression_tree_mutator(node, has_separable_operands(node) ? bind_node : bind_parameters,
                                   binding);
}

static List *bind_list(List *expressions, void *binding)
{
    return (List *)bind_node((Node *)expressions, binding);
}

SplitPlan *bind_constants(const SplitPlan *plan, Expr *(*evaluate)(Expr *expression, void *context),
                          void *context)
{
    return split_plan_map(plan, bind_list, &(Binding){evaluate, context});
}
