/*
 * Spilling from a thread's sink. The first thread to find memory short makes the job's spill
 * active. From then on every thread gathers a small buffer, with a string pool of its own, and
 * writes it out whenever it is full. No row is read twice.
 */
#ifndef HOST_SINK_OVERFLOW_H
#define HOST_SINK_OVERFLOW_H

#include "host/sink/collector.h"

/* Makes a new collector check its memory after each batch. Only for a job that has a spill. */
void overflow_watch(Collector *collector);

/* Writes out all that it holds, but for a perfect-hash table whose keys need no string pool. */
void overflow_flush(Collector *collector);

#endif
