/* programs_test SERVICE COUNT [FIRST_SEED]: random programs, against the reference. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "served.h"

#include <cmocka.h>

/* This limit makes launch batches small, so that most jobs take several. */
#define SMALL_MEMORY ((int64_t)6 << 20)
#define JOBS_FOR_A_SERVICE 100

static uint64_t first_seed, seed, job_count;

static void random_programs_match_the_reference(void **state)
{
    uint64_t with_records = 0, out_of_memory = 0;

    for (seed = first_seed; seed < first_seed + job_count;) {
        Served served = served_start(DEFAULT_MEMORY);

        for (int i = 0; i < JOBS_FOR_A_SERVICE && seed < first_seed + job_count; i++, seed++) {
            Memory *memory = memory_create(SIZE_MAX);
            RandomJob job = random_job(seed, memory);

            served.memory_limit = seed % 3 ? DEFAULT_MEMORY : SMALL_MEMORY;
            served_report(&served);
            for (int segment = 0; segment < job.segment_count; segment++) {
                if ((seed >> segment) % 2)
                    served_cache(&served, &job.segments[segment], job.program->column_count);
            }

            DeviceJob *device = served_run(&served, job, SIZE_MAX);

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
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_programs_match_the_reference)};

    served_set_up(arguments[1]);
    job_count = count > 2 ? strtoull(arguments[2], NULL, 0) : 1;
    first_seed = count > 3 ? strtoull(arguments[3], NULL, 0) : 0;

    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    if (failed)
        fprintf(stderr, "The last seed was %llu.\n", (unsigned long long)seed);
    served_tear_down();
    return failed;
}
