/* The backend's InterruptCheck, for code that cannot call PostgreSQL itself. */
#ifndef SPLIT_EXEC_INTERRUPTS_H
#define SPLIT_EXEC_INTERRUPTS_H

#include "miscadmin.h"

static inline void check_for_interrupts(void)
{
    CHECK_FOR_INTERRUPTS();
}

#endif
