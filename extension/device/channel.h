/*
 * The system calls that start the GPU service and exchange messages with it. Nothing here blocks or
 * calls PostgreSQL, so the device's tests use it too. A failure returns -1 or false and sets errno.
 */
#ifndef DEVICE_CHANNEL_H
#define DEVICE_CHANNEL_H

#include <sys/types.h>

#include "device/protocol.h"

typedef enum Receipt {
    RECEIPT_NOTHING_YET,
    RECEIPT_REPLY,
    RECEIPT_END /* the reply's text says why */
} Receipt;

/* Returns a listening socket that only this user may connect to. It replaces what is at `path`. */
int channel_listen(const char *path);
int channel_connect(const char *path);

/* Runs the service with its standard input joined to `*control`. */
pid_t channel_spawn(const char *executable, int *control);

/* Fills in the version. Descriptors from the first negative one on are left out. */
bool channel_send(int channel, Request request, int first_descriptor, int second_descriptor);
Receipt channel_receive(int channel, Reply *reply);

int64_t channel_clock_ms(void);

#endif
