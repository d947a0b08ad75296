/* The commonest reasons why queries were not split, for the view split_exec.refusals. */
#ifndef PLANNER_REFUSALS_H
#define PLANNER_REFUSALS_H

void refusals_install(void);
void refusals_record(uint64 query_id, const char *reason);
void refusals_reset(void);

#endif
