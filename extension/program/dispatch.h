/* Host loops marked VECTOR_LOOP are compiled for several CPU levels; the loader picks one. */
#ifndef PROGRAM_DISPATCH_H
#define PROGRAM_DISPATCH_H

/* A sanitizer stops vectorizing, and the thread one is not ready when the loader picks. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__) &&      \
    !defined(__clang__)
#define VECTOR_LOOP __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define VECTOR_LOOP
#endif

#endif
