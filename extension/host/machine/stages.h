/* Takes a machine's frame through a program's filters and joins, and on to its sink. */
#ifndef HOST_MACHINE_STAGES_H
#define HOST_MACHINE_STAGES_H

#include "host/machine/machine.h"

void run_stages(Machine *machine, int first);

/*
 * True if the frame, joined in place, has rows for the next stage. A join that makes frames of its
 * own runs the later stages itself.
 */
bool run_join(Machine *machine, int stage);

#endif
