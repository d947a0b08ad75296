/* Runs backend work that stock PostgreSQL might never have reached, without raising its errors. */
#ifndef STORAGE_ATTEMPT_H
#define STORAGE_ATTEMPT_H

/*
 * Returns false if the work raised an error. A cancel or a recovery conflict is raised on. Before
 * PostgreSQL 17 it also returns false, without trying, while a parallel plan runs.
 */
bool attempt(void (*work)(void *context), void *context);

#endif
