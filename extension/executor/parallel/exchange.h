/*
 * The exchange between a scan's leader and its parallel workers, in dynamic shared memory. Ranges
 * of pages go out through one queue, and decoded morsels come back through each worker's slots.
 * Nothing here blocks: each side sets the other's latch when there is something for it to do.
 */
#ifndef EXECUTOR_PARALLEL_EXCHANGE_H
#define EXECUTOR_PARALLEL_EXCHANGE_H

#include "storage/dsm.h"

#include "split/row_source.h"
#include "storage/scan.h"

/* One process's handle. */
typedef struct Exchange Exchange;

size_t exchange_size(int workers);
Exchange *exchange_create(void *place, dsm_segment *segment, int workers); /* in the leader */
Exchange *exchange_attach(void *place, dsm_segment *segment);              /* in a worker */
void exchange_detach(Exchange *exchange);

/* The leader's side of the queue. Closing it lets the workers exit once it is empty. */
bool exchange_has_room(Exchange *exchange);
void exchange_push(Exchange *exchange, RowSource pages);
void exchange_close(Exchange *exchange);
void exchange_cancel(Exchange *exchange); /* the workers exit without sending what they have */

/* Either side may take a range. It is empty if there is none now. */
RowSource exchange_pop(Exchange *exchange);
bool exchange_is_drained(Exchange *exchange); /* closed and empty */
bool exchange_is_cancelled(const Exchange *exchange);

/*
 * Copies a morsel's present spans. False if the leader must first release some: the unreleased take
 * at most `allowance` bytes, or are one morsel. `other_bytes` is what else the worker holds.
 */
bool exchange_send(Exchange *exchange, const Morsel *morsel, int column_count, size_t allowance,
                   size_t other_bytes);

/* A morsel that a worker has sent. It outlasts the worker, so the threads may always read it. */
typedef struct Delivery {
    Morsel morsel;
    int installment; /* how many copies of the same morsel came before */
    Exchange *exchange;
    int worker;
    int slot;
} Delivery;

bool exchange_has_delivery(const Exchange *exchange);
Delivery *exchange_receive(Exchange *exchange); /* NULL if there is none */
void exchange_release(Morsel *delivered);

/* What the workers hold that counts against the query's budget. */
size_t exchange_worker_bytes(const Exchange *exchange);

/*
 * Waits for the other side, or for a team's descriptor unless that is -1, and checks for
 * interrupts. Returns false after the timeout.
 */
bool exchange_wait(int descriptor, long milliseconds);

#endif
