/* Joins runs of spans that are already on the card into the one list that a scan kernel reads. */
#ifndef KERNELS_SPLICE_H
#define KERNELS_SPLICE_H

#include "kernels/launch.h"

struct SpanRun {
    const DeviceSpan *spans;
    uint32_t first_span; /* its place in the joined list */
    uint32_t tile_shift; /* added to its tile numbers, modulo 2^32 */
    int64_t position_shift;
};

cudaError_t launch_splice(const SpanRun *runs, uint32_t run_count, DeviceSpan *into,
                          uint32_t span_count, cudaStream_t stream);

#endif
