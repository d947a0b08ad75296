/*
 * Connects a job to the GPU service at a given address, without calling PostgreSQL, so that tests
 * can use client.c too. The rest of the interface is in job.h.
 */
#ifndef DEVICE_CLIENT_H
#define DEVICE_CLIENT_H

#include "device/job.h"
#include "split/polling.h"

typedef struct ServiceAddress {
    const char *socket_path;
    const char *cache_base;
    int timeout_ms;
    int kernel_mode; /* a KernelMode */
} ServiceAddress;

/* Returns NULL for want of memory. */
DeviceJob *device_job_connect(ServiceAddress address, const Program *program, size_t budget,
                              InterruptCheck *check);

#endif
