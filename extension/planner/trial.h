/* Runs code in a subtransaction that is always rolled back, and catches its error. */
#ifndef PLANNER_TRIAL_H
#define PLANNER_TRIAL_H

/*
 * Returns the error, or NULL. A cancel is raised again. What `work` allocates is freed, unless it
 * switches to another memory context.
 */
ErrorData *try_and_roll_back(void (*work)(void *argument), void *argument);

#endif
