/*
 * Function multiversioning for SIMD: a host loop marked VECTOR_LOOP is compiled for AVX-512, AVX2
 * and plain x86-64, and the dynamic loader picks one.
 */
#ifndef PROGRAM_DISPATCH_H
#define PROGRAM_DISPATCH_H

/* Sanitizers prevent vectorization, and TSan is not yet initialized when the loader picks. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__) &&      \
    !defined(__clang__)
#define VECTOR_LOOP __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define VECTOR_LOOP
#endif

#endif
