/*
 * The queue is a ring under a spinlock. A slot is a buffer in a dynamic shared area, which its
 * worker fills and enlarges while its bit in `full` is clear, and the leader reads while it is set.
 * Slots are reused, because mapping new shared memory costs more than filling it.
 */
#include "postgres.h"

#include <assert.h>
#include <stdatomic.h>

#include "access/parallel.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "storage/spin.h"
#include "utils/dsa.h"

#include "compat.h"
#include "executor/parallel/exchange.h"
#include "storage/morsel_copy.h"

#define SLOTS 16
#define ALL_SLOTS ((1U << SLOTS) - 1)
/* Enough that no worker runs dry while the leader works on a morsel itself. */
#define RANGES_PER_PROCESS 6
/* This much of a worker's slots is within what the budget sets aside for each thread. */
#define UNCOUNTED_SLOT_BYTES ((size_t)1 << 20)

typedef struct Slot {
    dsa_pointer buffer;
    size_t capacity;
    size_t size;
    int installment;
} Slot;

typedef struct Outbox {
    atomic_uint full; /* a bit for each slot */
    atomic_size_t counted_bytes;
    Latch *_Atomic latch; /* NULL until the worker has started */
    Slot slots[SLOTS];
} Outbox;

typedef struct PageRange {
    int64 start;
    int64 stop;
} PageRange;

/* Followed by the ring, and the start of the shared area. */
typedef struct SharedExchange {
    int workers;
    Latch *leader;
    atomic_bool is_cancelled;
    slock_t lock; /* for the next three, and the ring */
    bool is_closed;
    int64 pushed;
    int64 popped;
    Outbox outboxes[FLEXIBLE_ARRAY_MEMBER];
} SharedExchange;

struct Exchange {
    SharedExchange *shared;
    dsa_area *area;
    int installment;               /* a worker's: of the next copy */
    unsigned *received;            /* the leader's: for each worker, the full slots that it has */
    Delivery (*deliveries)[SLOTS]; /* the leader's */
};

static int ring_length(int workers)
{
    return RANGES_PER_PROCESS * (workers + 1);
}

static size_t area_offset(int workers)
{
    return sizeof(SharedExchange) + workers * sizeof(Outbox) +
           ring_length(workers) * sizeof(PageRange);
}

static PageRange *ring_entry(SharedExchange *shared, int64 number)
{
    return (PageRange *)(shared->outboxes + shared->workers) +
           number % ring_length(shared->workers);
}

size_t exchange_size(int workers)
{
    return area_offset(workers) + dsa_minimum_size();
}

Exchange *exchange_create(void *place, dsm_segment *segment, int workers)
{
    SharedExchange *shared = memset(place, 0, area_offset(workers));
    Exchange *exchange = palloc(sizeof *exchange);

    shared->workers = workers;
    shared->leader = MyLatch;
    SpinLockInit(&shared->lock);
    *exchange =
        (Exchange){shared,
                   dsa_create_in_place((char *)place + area_offset(workers), dsa_minimum_size(),
                                       LWTRANCHE_PARALLEL_QUERY_DSA, segment),
                   .received = palloc0(workers * sizeof *exchange->received),
                   .deliveries = palloc(workers * sizeof *exchange->deliveries)};
    return exchange;
}

Exchange *exchange_attach(void *place, dsm_segment *segment)
{
    SharedExchange *shared = place;
    Exchange *exchange = palloc(sizeof *exchange);

    *exchange = (Exchange){
        shared, dsa_attach_in_place((char *)place + area_offset(shared->workers), segment)};
    shared->outboxes[ParallelWorkerNumber].latch = MyLatch;
    return exchange;
}

void exchange_detach(Exchange *exchange)
{
    dsa_detach(exchange->area);
}

static void wake_worker(const Outbox *outbox)
{
    Latch *latch = outbox->latch;

    if (latch)
        SetLatch(latch);
}

static void wake_workers(const SharedExchange *shared)
{
    for (int worker = 0; worker < shared->workers; worker++)
        wake_worker(&shared->outboxes[worker]);
}

bool exchange_has_room(Exchange *exchange)
{
    SharedExchange *shared = exchange->shared;

    SpinLockAcquire(&shared->lock);
    int64 queued = shared->pushed - shared->popped;
    SpinLockRelease(&shared->lock);
    return queued < ring_length(shared->workers);
}

void exchange_push(Exchange *exchange, RowSource pages)
{
    SharedExchange *shared = exchange->shared;

    assert(!shared->is_closed && exchange_has_room(exchange));
    SpinLockAcquire(&shared->lock);
    bool was_empty = shared->pushed == shared->popped;
    *ring_entry(shared, shared->pushed++) = (PageRange){pages.start, pages.stop};
    SpinLockRelease(&shared->lock);
    if (was_empty)
        wake_workers(shared);
}

void exchange_close(Exchange *exchange)
{
    SharedExchange *shared = exchange->shared;

    if (shared->is_closed)
        return;
    SpinLockAcquire(&shared->lock);
    shared->is_closed = true;
    SpinLockRelease(&shared->lock);
    wake_workers(shared);
}

void exchange_cancel(Exchange *exchange)
{
    exchange->shared->is_cancelled = true;
    wake_workers(exchange->shared);
}

RowSource exchange_pop(Exchange *exchange)
{
    SharedExchange *shared = exchange->shared;
    PageRange range = {0};

    SpinLockAcquire(&shared->lock);
    if (shared->popped < shared->pushed)
        range = *ring_entry(shared, shared->popped++);
    SpinLockRelease(&shared->lock);
    return row_range(range.start, range.stop);
}

bool exchange_is_drained(Exchange *exchange)
{
    SharedExchange *shared = exchange->shared;

    SpinLockAcquire(&shared->lock);
    bool is_drained = shared->is_closed && shared->popped == shared->pushed;
    SpinLockRelease(&shared->lock);
    return is_drained;
}

bool exchange_is_cancelled(const Exchange *exchange)
{
    return exchange->shared->is_cancelled;
}

/* Segments are mapped at whole pages, so this is the same byte in every process. */
static void *contents_of(const Exchange *exchange, const Slot *slot)
{
    return (void *)TYPEALIGN(COLUMN_ALIGNMENT, dsa_get_address(exchange->area, slot->buffer));
}

static void enlarge(const Exchange *exchange, Slot *slot, size_t size)
{
    if (DsaPointerIsValid(slot->buffer))
        dsa_free(exchange->area, slot->buffer);
    /* The next morsel may be a little larger. */
    slot->capacity = size + size / 8;
    slot->buffer =
        dsa_allocate_extended(exchange->area, slot->capacity + COLUMN_ALIGNMENT, DSA_ALLOC_HUGE);
}

bool exchange_send(Exchange *exchange, const Morsel *morsel, int column_count, size_t allowance,
                   size_t other_bytes)
{
    Outbox *outbox = &exchange->shared->outboxes[ParallelWorkerNumber];
    unsigned full = outbox->full;
    size_t size = morsel_copy_size(morsel, column_count);
    size_t unreleased = size;
    size_t capacity = 0;

    for (int number = 0; number < SLOTS; number++)
        unreleased += full >> number & 1 ? outbox->slots[number].size : 0;
    if (full == ALL_SLOTS || (full && unreleased > UNCOUNTED_SLOT_BYTES + allowance))
        return false;

    int chosen = pg_rightmost_one_pos32(~full);
    Slot *slot = &outbox->slots[chosen];

    if (slot->capacity < size)
        enlarge(exchange, slot, size);
    morsel_copy_write(contents_of(exchange, slot), morsel, column_count);
    slot->size = size;
    slot->installment = exchange->installment;
    exchange->installment = morsel->has_more ? exchange->installment + 1 : 0;
    for (int number = 0; number < SLOTS; number++)
        capacity += outbox->slots[number].capacity;
    outbox->counted_bytes = other_bytes + capacity - Min(capacity, UNCOUNTED_SLOT_BYTES);
    outbox->full |= 1U << chosen;
    SetLatch(exchange->shared->leader);
    return true;
}

static unsigned new_slots(const Exchange *exchange, int worker)
{
    return exchange->shared->outboxes[worker].full & ~exchange->received[worker];
}

/* -1 if there is none. */
static int worker_with_delivery(const Exchange *exchange)
{
    for (int worker = 0; worker < exchange->shared->workers; worker++) {
        if (new_slots(exchange, worker))
            return worker;
    }
    return -1;
}

bool exchange_has_delivery(const Exchange *exchange)
{
    return worker_with_delivery(exchange) >= 0;
}

Delivery *exchange_receive(Exchange *exchange)
{
    int worker = worker_with_delivery(exchange);

    if (worker < 0)
        return NULL;

    int number = pg_rightmost_one_pos32(new_slots(exchange, worker));
    const Slot *slot = &exchange->shared->outboxes[worker].slots[number];
    Delivery *delivery = &exchange->deliveries[worker][number];

    exchange->received[worker] |= 1U << number;
    *delivery = (Delivery){*morsel_copy_open(contents_of(exchange, slot)), slot->installment,
                           exchange, worker, number};
    return delivery;
}

void exchange_release(Morsel *delivered)
{
    const Delivery *delivery = (Delivery *)delivered;
    Outbox *outbox = &delivery->exchange->shared->outboxes[delivery->worker];

    delivery->exchange->received[delivery->worker] &= ~(1U << delivery->slot);
    outbox->full &= ~(1U << delivery->slot);
    wake_worker(outbox);
}

size_t exchange_worker_bytes(const Exchange *exchange)
{
    size_t bytes = 0;

    for (int worker = 0; worker < exchange->shared->workers; worker++)
        bytes += exchange->shared->outboxes[worker].counted_bytes;
    return bytes;
}

bool exchange_wait(int descriptor, long milliseconds)
{
    static uint32 event;
    int events = WaitLatchOrSocket(
        MyLatch,
        WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH | (descriptor < 0 ? 0 : WL_SOCKET_READABLE),
        descriptor, milliseconds, named_wait_event(&event, "SplitExecExchange"));

    ResetLatch(MyLatch);
    CHECK_FOR_INTERRUPTS();
    return !(events & WL_TIMEOUT);
}
