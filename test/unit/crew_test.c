/* The thread pool, and the count of usable cores. */
#include "split_fixture.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/cores.h"

#define THREADS 4
#define TASKS 500

static int threads_allowed = INT_MAX;
static pthread_t owner_thread;
static Crew *crew;
static Task tasks[TASKS];
static atomic_int runs[TASKS];
static atomic_int arrived;
static atomic_int left;
static atomic_int wrongs; /* cmocka's assertions are for the main thread only */
static int retired;

/* Stands before the C library's. */
int pthread_create(pthread_t *newthread, const pthread_attr_t *attr, void *(*start_routine)(void *),
                   void *arg)
{
    if (threads_allowed == 0)
        return EAGAIN;
    threads_allowed--;
    return ((__typeof__(&pthread_create))dlsym(RTLD_NEXT, "pthread_create"))(newthread, attr,
                                                                             start_routine, arg);
}

static int begin(void **state)
{
    owner_thread = pthread_self();
    crew = NULL;
    arrived = left = wrongs = retired = 0;
    for (int i = 0; i < TASKS; i++)
        runs[i] = 0;
    return 0;
}

static int end(void **state)
{
    crew_destroy(crew);
    return wrongs;
}

static void count_item(void *context, size_t index, int thread)
{
    wrongs += thread >= crew_size(crew) || (thread == 0) != (pthread_self() == owner_thread);
    runs[index]++;
}

static void assert_each_ran(int times)
{
    for (int i = 0; i < TASKS; i++)
        assert_int_equal(runs[i], times);
}

/* It comes first, while the pool has no thread. */
static void a_crew_makes_do_with_the_threads_that_start(void **state)
{
    for (int allowed = 0; allowed < 2; allowed++) {
        crew_destroy(crew);
        threads_allowed = allowed;
        crew = crew_create(THREADS - 1, patient_owner());
        threads_allowed = INT_MAX;
        assert_int_equal(crew_size(crew), 1 + allowed);
        crew_for_each(crew, TASKS, count_item, NULL);
        assert_each_ran(allowed + 1);
    }
}

static void no_crew_is_made_without_a_descriptor(void **state)
{
    struct rlimit before;

    assert_int_equal(getrlimit(RLIMIT_NOFILE, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, before.rlim_max}), 0);
    crew = crew_create(1, patient_owner());
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &before), 0);
    assert_null(crew);
}

static void meet_the_others(void *context, size_t index, int thread)
{
    sigset_t blocked;

    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    wrongs += sigismember(&blocked, SIGINT) != (thread != 0) || sigismember(&blocked, SIGSEGV);
    runs[thread]++;
    for (arrived++; arrived < THREADS;)
        sched_yield();
}

static void all_threads_work_at_once_and_only_the_owner_takes_signals(void **state)
{
    crew = crew_create(THREADS - 1, patient_owner());
    crew_for_each(crew, THREADS, meet_the_others, NULL);
    for (int thread = 0; thread < THREADS; thread++)
        assert_int_equal(runs[thread], 1);
}

static void crews_of_changing_sizes_run_each_item_once(void **state)
{
    for (int round = 1; round <= 200; round++) {
        crew_destroy(crew);
        crew = crew_create((int)draw_below(THREADS + 2), patient_owner());
        crew_for_each(crew, TASKS, count_item, NULL);
        assert_each_ran(round);
    }
}

static void a_dismissed_pool_ends_and_serves_the_next_crew(void **state)
{
    static atomic_int total;

    crew_pool_count_in(&total);
    for (int round = 1; round <= TASKS; round++) {
        crew = crew_create(THREADS - 1, patient_owner());
        assert_true(total >= THREADS - 1);
        arrived = 0;
        crew_for_each(crew, THREADS, meet_the_others, NULL);
        crew_destroy(crew);
        crew_pool_dismiss();
        /* In the other rounds, the next crew races with the threads that are ending. */
        while (round % 2 == 0 && total > 0)
            sched_yield();
    }
    for (int thread = 0; thread < THREADS; thread++)
        assert_int_equal(runs[thread], TASKS);
    crew = crew_create(THREADS - 1, patient_owner());
    crew_pool_count_in(NULL);
    assert_int_equal(total, 0);
}

static void a_second_crew_works_alone(void **state)
{
    Crew *first = crew_create(1, patient_owner());

    crew = crew_create(1, patient_owner());
    assert_int_equal(crew_size(crew), 1);
    crew_for_each(crew, TASKS, count_item, NULL);
    assert_each_ran(1);
    crew_destroy(first);
}

static void count_task(Task *task, int thread)
{
    count_item(NULL, task - tasks, thread);
}

static void submit_once_more(Task *task)
{
    assert_true(pthread_self() == owner_thread);
    retired++;
    if (runs[task - tasks] == 1)
        crew_submit(crew, task);
}

static void run_tasks(int extra_threads, bool owner_helps)
{
    crew_destroy(crew);
    begin(NULL);
    crew = crew_create(extra_threads, patient_owner());
    for (int i = 0; i < TASKS; i++) {
        tasks[i] = (Task){count_task, submit_once_more};
        crew_submit(crew, &tasks[i]);
    }
    while (retired < 2 * TASKS) {
        if (crew_retire(crew) || (owner_helps && crew_help(crew)))
            continue;
        int descriptor = crew_prepare_wait(crew);

        if (descriptor >= 0)
            patient_owner().wait_readable(descriptor);
    }
    assert_each_ran(2);
    assert_int_equal(wrongs, 0);
    assert_false(crew_retire(crew) || crew_help(crew));
}

static void tasks_run_anywhere_and_retire_on_the_owner(void **state)
{
    run_tasks(0, true);
    run_tasks(THREADS - 1, true);
    run_tasks(THREADS - 1, false);
}

static void work_until_stopped(void *context, size_t index, int thread)
{
    arrived += thread != 0;
    while (!crew_stopping(crew, thread))
        sched_yield();
    left++;
}

static void long_task(Task *task, int thread)
{
    work_until_stopped(NULL, 0, thread);
}

static void destroying_waits_for_running_tasks_and_drops_the_rest(void **state)
{
    crew = crew_create(2, patient_owner());
    for (int i = 0; i < TASKS; i++) {
        tasks[i] = (Task){long_task, submit_once_more};
        crew_submit(crew, &tasks[i]);
    }
    while (arrived < 2)
        sched_yield();
    crew_destroy(crew);
    crew = NULL;
    assert_int_equal(arrived, 2);
    assert_int_equal(left, 2);
    assert_int_equal(retired, 0);
}

static jmp_buf cancel;

static void cancel_once_threads_work(void)
{
    if (arrived > 0)
        longjmp(cancel, 1);
}

static void the_owner_may_leave_a_loop_by_longjmp(void **state)
{
    crew = crew_create(2, (CrewOwner){cancel_once_threads_work, patient_owner().wait_readable});
    if (setjmp(cancel) == 0) {
        crew_for_each(crew, TASKS, work_until_stopped, NULL);
        fail();
    }
    crew_destroy(crew);
    assert_int_equal(left, arrived);
    crew = crew_create(2, patient_owner());
    assert_int_equal(crew_size(crew), 3);
    crew_for_each(crew, TASKS, count_item, NULL);
    assert_each_ran(1);
}

/* Lays out a cgroup tree: a name with no text is a directory. */
static int quota_in(const char *const (*files)[2], size_t count)
{
    char root[] = P_tmpdir "/cgroup-XXXXXX";
    char paths[8][PATH_MAX];

    assert_non_null(mkdtemp(root));
    for (size_t i = 0; i < count; i++) {
        (void)snprintf(paths[i], PATH_MAX, "%s/%s", root, files[i][0]);
        if (!files[i][1]) {
            assert_int_equal(mkdir(paths[i], S_IRWXU), 0);
            continue;
        }
        FILE *file = fopen(paths[i], "w");

        assert_true(fputs(files[i][1], file) >= 0 && fclose(file) == 0);
    }
    int quota = cgroup_core_quota(paths[0], root);

    while (count > 0)
        assert_int_equal(remove(paths[--count]), 0);
    assert_int_equal(remove(root), 0);
    return quota;
}

static void the_tightest_quota_of_a_cgroup_and_its_ancestors_counts(void **state)
{
    const char *const unified[][2] = {{"self", "0::/a/b\n"},
                                      {"a"},
                                      {"a/b"},
                                      {"a/b/cpu.max", "max 100000\n"},
                                      {"cpu.max", "800000 100000\n"},
                                      {"a/cpu.max", "250000 100000\n"}};
    const char *const legacy[][2] = {{"self", "junk\n3:cpuset:/x\n2:cpuacct,cpu:/\n"},
                                     {"cpu"},
                                     {"cpu/cpu.cfs_period_us", "100000\n"},
                                     {"cpu/cpu.cfs_quota_us", "50000\n"}};

    assert_int_equal(quota_in(unified, 4), INT_MAX);
    assert_int_equal(quota_in(unified, 5), 8);
    assert_int_equal(quota_in(unified, 6), 3);
    assert_int_equal(quota_in(legacy, 3), INT_MAX);
    assert_int_equal(quota_in(legacy, 4), 1);
    assert_int_equal(cgroup_core_quota("", ""), INT_MAX);
}

static void usable_cores_follow_the_affinity(void **state)
{
    cpu_set_t before;
    cpu_set_t one;

    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(usable_cores(), 1);
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_crew_makes_do_with_the_threads_that_start, begin, end),
        cmocka_unit_test_setup_teardown(no_crew_is_made_without_a_descriptor, begin, end),
        cmocka_unit_test_setup_teardown(all_threads_work_at_once_and_only_the_owner_takes_signals,
                                        begin, end),
        cmocka_unit_test_setup_teardown(crews_of_changing_sizes_run_each_item_once, begin, end),
        cmocka_unit_test_setup_teardown(a_dismissed_pool_ends_and_serves_the_next_crew, begin, end),
        cmocka_unit_test_setup_teardown(a_second_crew_works_alone, begin, end),
        cmocka_unit_test_setup_teardown(tasks_run_anywhere_and_retire_on_the_owner, begin, end),
        cmocka_unit_test_setup_teardown(destroying_waits_for_running_tasks_and_drops_the_rest,
                                        begin, end),
        cmocka_unit_test_setup_teardown(the_owner_may_leave_a_loop_by_longjmp, begin, end),
        cmocka_unit_test_setup_teardown(the_tightest_quota_of_a_cgroup_and_its_ancestors_counts,
                                        begin, end),
        cmocka_unit_test_setup_teardown(usable_cores_follow_the_affinity, begin, end),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
