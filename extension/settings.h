/* The split_exec.* settings, defined in split_exec.c. */
#ifndef SPLIT_EXEC_SETTINGS_H
#define SPLIT_EXEC_SETTINGS_H

typedef enum OnRefusal {
    ON_REFUSAL_FALLBACK,
    ON_REFUSAL_NOTICE,
    ON_REFUSAL_ERROR
} OnRefusal;

typedef struct Settings {
    bool enabled; /* split_exec.enabled is on, and split_exec.suspended is not */
    bool suspended;
    double verify_sample;
    bool force;
    int on_refusal;
    double device_share;
    int device_kernel; /* a KernelMode */
    int threads;
    int max_threads;
    int extra_memory; /* kB, or -1 */
    bool use_cache;
    int cache_size; /* kB, or -1 */
    bool autoprewarm;
    char *device_service;
    int device_memory;  /* kB, or -1 */
    int device_timeout; /* ms of silence after which the service counts as hung */
    int batch_rows;
} Settings;

extern Settings split_settings;

#endif
