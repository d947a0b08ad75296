/* A job's state, shared by the files of the GPU service's client. */
#ifndef DEVICE_CLIENT_STATE_H
#define DEVICE_CLIENT_STATE_H

#include "device/client.h"

#define REGION_SPACING ((uint64_t)1 << 40)

typedef enum Region {
    REGION_EVEN,
    REGION_ODD,
    REGION_SETUP,
    REGION_TABLES,
    REGION_RESULT,
    REGION_COUNT
} Region;

struct DeviceJob {
    ServiceAddress address;
    const Program *program;
    size_t budget;
    InterruptCheck *check;
    int channel;
    int staging;
    DeviceJobState state;
    char breakage[REPLY_TEXT_SIZE];

    uint64_t used[REGION_COUNT];
    Region filling;
    int64_t batches_before_filling; /* once these are done, the other region is free */
    int64_t batches_sent;
    int64_t batches_done;

    TableTransfer transfer;
    WireTable *named; /* the tables that the service keeps */
    uint64_t named_count;
    uint64_t named_offset; /* where the service writes what it has of them */
    uint64_t being_sent;   /* the first that is not wholly staged */

    bool holds_groups;
    int64_t groups;
    const Sink *result_sink;
    DeviceUsage usage;

    bool program_sent;
    bool offered;
    bool finishing;
    int resident;
    int64_t quiet_since;

    ResultSummary summary;
    Value *strings;           /* followed by their bytes */
    WireString *wire_strings; /* here, so that a cancel cannot leak them */
};

/* client.c. After a break, the others do nothing. */
void client_break(DeviceJob *job, const char *what, int error);
void client_send(DeviceJob *job, RequestKind kind, uint64_t offset);
/* Appends bytes to a region, with no padding, and returns their offset in the staging memfd. */
uint64_t client_stage(DeviceJob *job, Region region, const void *data, size_t size);
uint64_t client_stage_program(DeviceJob *job, const Program *program);
/* A batch is staged in the region that the first returns, and then sent. */
Region client_begin_batch(DeviceJob *job);
void client_send_batch(DeviceJob *job, RequestKind kind, uint64_t offset);

/* client_tables.c */
bool client_names_table(const DeviceJob *job, int table);
void client_take_table_reply(DeviceJob *job);
void client_end_transfer(DeviceJob *job); /* hands over what has been staged */

#endif
