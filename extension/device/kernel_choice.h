/* The GPU runs a pipeline with the interpreter, or with a kernel that was generated for it. */
#ifndef DEVICE_KERNEL_CHOICE_H
#define DEVICE_KERNEL_CHOICE_H

/* The values of split_exec.device_kernel. */
typedef enum KernelMode {
    KERNEL_AUTO,
    KERNEL_INTERPRETED,
    KERNEL_GENERATED /* waits for the compiler */
} KernelMode;

/* What a launch ran and, if it was the interpreter, why. A job reports a bit for each. */
typedef enum KernelUse {
    RAN_GENERATED,
    INTERPRETED_ON_REQUEST,
    INTERPRETED_FEW_ROWS,
    INTERPRETED_WHILE_COMPILING,
    INTERPRETED_WITHOUT_NVRTC,
    INTERPRETED_AFTER_FAILURE,
    INTERPRETED_MANY_STEPS,
    KERNEL_USE_COUNT
} KernelUse;

#endif
