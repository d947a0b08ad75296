/*
 * programs_test SERVICE COUNT [FIRST_SEED [GENERATED]]: random programs, against the reference. The
 * first GENERATED of them run on generated kernels, and the others on the interpreter.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "served.h"

#include <cmocka.h>

/* This limit makes launch batches small, so that most jobs take several. */
#define SMALL_MEMORY ((int64_t)6 << 20)
#define JOBS_FOR_A_SERVICE 100

static uint64_t first_seed, seed, job_count, generated_count;

static void random_programs_match_the_reference(void **state)
{
    uint64_t with_records = 0, out_of_memory = 0, generated = 0;

    for (seed = first_seed; seed < first_seed + job_count;) {
        Served served = served_start(DEFAULT_MEMORY);

        for (int i = 0; i < JOBS_FOR_A_SERVICE && seed < first_seed + job_count; i++, seed++) {
            Memory *memory = memory_create(SIZE_MAX);
            RandomJob job = random_job(seed, memory);

            served.memory_limit = seed % 3 ? DEFAULT_MEMORY : SMALL_MEMORY;
            served.kernel_mode =
                seed - first_seed < generated_count ? KERNEL_GENERATED : KERNEL_INTERPRETED;
            served_report(&served);
            for (int segment = 0; segment < job.segment_count; segment++) {
                if ((seed >> segment) % 2)
                    served_cache(&served, &job.segments[segment], job.program->column_count);
            }

            DeviceJob *device = served_run(&served, job, SIZE_MAX);
            unsigned uses = (unsigned)device_job_summary(device).kernel_uses;
            KernelUse asked =
                served.kernel_mode == KERNEL_GENERATED ? RAN_GENERATED : INTERPRETED_ON_REQUEST;

            /* A job without rows launches nothing. */
            assert_int_equal(uses & ~(1U << asked), 0);
            generated += uses >> RAN_GENERATED & 1;
            if (served.memory_limit == SMALL_MEMORY &&
                strstr(device_job_error(device), "out of memory")) {
                out_of_memory++;
                device_job_close(device);
            } else if (!expect_reference_outcome(device, job, memory)) {
                with_records++;
            }
            memory_destroy(memory);
        }
        served_stop(&served);
    }
    assert_true(with_records >= job_count * 3 / 4);
    assert_true(out_of_memory <= job_count / 20);
    assert_true(generated >= generated_count / 2);
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_programs_match_the_reference)};

    served_set_up(arguments[1]);
    job_count = count > 2 ? strtoull(arguments[2], NULL, 0) : 1;
    first_seed = count > 3 ? strtoull(arguments[3], NULL, 0) : 0;
    generated_count = count > 4 ? strtoull(arguments[4], NULL, 0) : 0;

    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    if (failed)
        fprintf(stderr, "The last seed was %llu.\n", (unsigned long long)seed);
    served_tear_down();
    return failed;
}
