/* Small fixed-size structures in shared memory. */
#ifndef SPLIT_EXEC_SHARED_STATE_H
#define SPLIT_EXEC_SHARED_STATE_H

typedef struct SharedState {
    const char *name;
    size_t size;
    void (*initialize)(void *address); /* the memory is already zeroed */
    void *address;
    struct SharedState *next;
} SharedState;

/*
 * Call from _PG_init. `address` is set when shared memory is created; without preloading it is set
 * at once, to memory private to the process.
 */
void shared_state_request(SharedState *state);

#endif
