/* The GPU service's status, which its supervisor publishes for every backend. */
#ifndef DEVICE_STATUS_H
#define DEVICE_STATUS_H

#include "device/protocol.h"

/* Relative to the data directory. Base backups leave this folder's contents out. */
#define SERVICE_SOCKET_PATH "pg_stat_tmp/split_exec_device"

typedef enum ServiceState {
    SERVICE_NONE,
    SERVICE_STARTING,
    SERVICE_READY
} ServiceState;

typedef struct ServiceStatus {
    ServiceState state;
    int pid;
    int64 starts;
    char text[REPLY_TEXT_SIZE]; /* the card's name when ready; otherwise the reason */
} ServiceStatus;

ServiceStatus service_status(void);
void service_status_publish(const ServiceStatus *status);

#endif
