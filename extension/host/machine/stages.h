/* Takes a machine's frame through a program's filters and joins, and on to its sink. */
#ifndef HOST_MACHINE_STAGES_H
#define HOST_MACHINE_STAGES_H

#include "host/machine/machine.h"

/* The rows in a batch: as many as were asked for, or a default for 0, within the machine's limits.
 */
size_t choose_batch_rows(const Program *program, int asked);

/* Runs consecutive rows of the machine's segment, a batch at a time. */
void run_rows(Machine *machine, size_t start, size_t stop);

void run_stages(Machine *machine, int first);

/*
 * True if the frame, joined in place, has rows for the next stage. A join that makes frames of its
 * own runs the later stages itself.
 */
bool run_join(Machine *machine, int stage);

#endif
