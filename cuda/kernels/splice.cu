/* Each thread finds its span's run by binary search. */
#include "kernels/grid_stride.cuh"
#include "kernels/splice.h"

static __global__ void splice(const SpanRun *runs, uint32_t run_count, DeviceSpan *into,
                              uint32_t span_count)
{
    FOR_EACH_ITEM(i, span_count)
    {
        uint32_t low = 0;

        for (uint32_t high = run_count - 1; low < high;) {
            uint32_t middle = (low + high + 1) / 2;

            if (runs[middle].first_span <= i)
                low = middle;
            else
                high = middle - 1;
        }

        SpanRun run = runs[low];
        DeviceSpan span = run.spans[i - run.first_span];

        span.position_base = (int64_t)((uint64_t)span.position_base + run.position_shift);
        span.first_tile += run.tile_shift;
        span.stop_tile += run.tile_shift;
        into[i] = span;
    }
}

/* A scan waits for this, so each thread takes only one span. */
cudaError_t launch_splice(const SpanRun *runs, uint32_t run_count, DeviceSpan *into,
                          uint32_t span_count, cudaStream_t stream)
{
    return LAUNCH(splice, span_count / BLOCK_THREADS + 1, 0, stream, runs, run_count, into,
                  span_count);
}
