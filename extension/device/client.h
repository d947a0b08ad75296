/* How a job reaches a service. With this, client.c implements job.h without calling PostgreSQL. */
#ifndef DEVICE_CLIENT_H
#define DEVICE_CLIENT_H

#include "device/job.h"
#include "split/polling.h"

typedef struct ServiceAddress {
    const char *socket_path;
    const char *cache_base;
    int timeout_ms;
} ServiceAddress;

/* Returns NULL for want of memory. */
DeviceJob *device_job_connect(ServiceAddress address, const Program *program, size_t budget,
                              InterruptCheck *check);

#endif
