/* Small structures that all backends share. */
#ifndef SPLIT_EXEC_SHARED_STATE_H
#define SPLIT_EXEC_SHARED_STATE_H

typedef struct SharedState {
    const char *name;
    size_t size;
    void (*initialize)(void *address); /* it comes zeroed */
    void *address;
    struct SharedState *next;
} SharedState;

/* From _PG_init. Without preloading, the state is the process's own. */
void shared_state_request(SharedState *state);

#endif
