/*
 * Function multiversioning for SIMD: on x86-64 a host loop marked VECTOR_LOOP is compiled for
 * AVX-512, AVX2 and the baseline, and the dynamic loader picks one. Every arm64 CPU has NEON, so
 * one version serves there.
 */
#ifndef PROGRAM_DISPATCH_H
#define PROGRAM_DISPATCH_H

/*
 * Sanitizers prevent vectorization, and TSan is not yet initialized when the loader picks. Clang 14
 * cannot call a cloned function from another file. A clone is never inlined, and so neither is the
 * single version, which test/platforms/check-neon finds by its name.
 */
#if !defined(__x86_64__) || defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__) ||       \
    defined(__clang__)
#define VECTOR_LOOP __attribute__((noinline))
#elif __GNUC__ >= 12
#define VECTOR_LOOP __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
/* GCC 11 picks by a single feature, and no single one brings AVX-512's byte operations. */
#define VECTOR_LOOP __attribute__((target_clones("avx2", "default")))
#endif

#endif
