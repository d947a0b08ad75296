/* Runs a service as the supervisor would, and jobs on it as a backend would. */
#ifndef EMULATOR_SERVED_H
#define EMULATOR_SERVED_H

#include "../unit/random_job.h"
#include "device/channel.h"
#include "device/client.h"

#define DEFAULT_MEMORY (-1)
#define PATIENCE_MS 120000
#define FAULT_FILE "split_exec_emulator.fault"

#define eventually(condition)                                                                      \
    for (int64_t deadline = channel_clock_ms() + PATIENCE_MS; !(condition); usleep(1000))          \
    assert_true(channel_clock_ms() < deadline)

typedef struct Served {
    pid_t pid;
    int control;
    int64_t memory_limit;
    char *cache;
    size_t cache_used;
    uint64_t generations;
    KernelMode kernel_mode; /* for the jobs that open next */
} Served;

/* Moves into a new folder, where the service's socket and fault file will lie. */
void served_set_up(const char *executable);
void served_tear_down(void);
void inject(const char *fault); /* until FAULT_FILE is removed */

Served served_start(int64_t memory_limit);
/* Asserts that the service is still well, and that it ends cleanly. */
void served_stop(Served *served);
ServiceReport served_report(Served *served); /* also tells it the memory limit */
Reply await_reply(int channel, Receipt expected);
int served_connect(void);

/* Moves a segment's columns to the cache. */
void served_cache(Served *served, Segment *segment, int column_count);

DeviceJob *served_open(Served *served, const Program *program, size_t budget);
DeviceJobState served_wait(DeviceJob *job);
/* Submits the spans a few at a time, and waits for the end. */
DeviceJob *served_run(Served *served, RandomJob job, size_t budget);
/* Closes the finished job. Returns the failure on which it and the reference agree. */
unsigned expect_reference_outcome(DeviceJob *device, RandomJob job, Memory *memory);

#endif
