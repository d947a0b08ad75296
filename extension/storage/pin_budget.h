/*
 * Limits the buffers that scans keep pinned, since any backend fails if it finds them all pinned.
 */
#ifndef STORAGE_PIN_BUDGET_H
#define STORAGE_PIN_BUDGET_H

void pin_budget_install(void); /* from _PG_init */

/* Takes all the pins from the budget, or none. Neither function locks or raises. */
bool pin_budget_take(int pins);
void pin_budget_return(int pins);

#endif
