/* Chooses between a statement's plan as it was written and its plan once it is decorrelated. */
#include "postgres.h"

#include "optimizer/cost.h"

#include "compat.h"
#include "planner/candidate.h"
#include "planner/subqueries/decorrelate.h"
#include "settings.h"

/* A cursor may want only its first rows, and a subplan gives those at once. */
bool is_worth_decorrelating(const PlannedStmt *written, int cursor_options)
{
    return split_settings.force || (written->planTree->total_cost > SPLIT_STARTUP_COST &&
                                    !(cursor_options & CURSOR_OPT_FAST_PLAN));
}

static int count_refusals(const List *eligibilities)
{
    int refusals = 0;
    ListCell *cell;

    foreach (cell, eligibilities)
        refusals += ((const Eligibility *)lfirst(cell))->refusal != NULL;
    return refusals;
}

static bool is_split(const List *eligibilities)
{
    ListCell *cell;

    foreach (cell, eligibilities) {
        if (((const Eligibility *)lfirst(cell))->chosen)
            return true;
    }
    return false;
}

bool prefers_decorrelated(const PlannedStmt *written, const List *written_eligibilities,
                          const PlannedStmt *rewritten, const List *rewritten_eligibilities)
{
    if (!is_split(rewritten_eligibilities) ||
        count_refusals(rewritten_eligibilities) > count_refusals(written_eligibilities))
        return false;
    return split_settings.force ||
           (!path_is_disabled(rewritten->planTree) &&
            rewritten->planTree->total_cost < written->planTree->total_cost);
}
