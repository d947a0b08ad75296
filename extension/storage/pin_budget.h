/* Bounds the buffers that scans keep pinned, since a pool without a free one fails any backend. */
#ifndef STORAGE_PIN_BUDGET_H
#define STORAGE_PIN_BUDGET_H

void pin_budget_install(void); /* from _PG_init */

/* All or none. Neither locks or raises. */
bool pin_budget_take(int pins);
void pin_budget_return(int pins);

#endif
