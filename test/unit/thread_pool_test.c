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
static pthread_t leader_thread;
static Team *team;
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
    leader_thread = pthread_self();
    team = NULL;
    arrived = left = wrongs = retired = 0;
    for (int i = 0; i < TASKS; i++)
        runs[i] = 0;
    return 0;
}

static int end(void **state)
{
    team_destroy(team);
    return wrongs;
}

static void count_item(void *context, size_t index, int thread)
{
    wrongs += thread >= team_size(team) || (thread == 0) != (pthread_self() == leader_thread);
    runs[index]++;
}

static void assert_each_ran(int times)
{
    for (int i = 0; i < TASKS; i++)
        assert_int_equal(runs[i], times);
}

/* It comes first, while the pool has no thread. */
static void a_team_makes_do_with_the_threads_that_start(void **state)
{
    for (int allowed = 0; allowed < 2; allowed++) {
        team_destroy(team);
        threads_allowed = allowed;
        team = team_create(THREADS - 1, patient_leader());
        threads_allowed = INT_MAX;
        assert_int_equal(team_size(team), 1 + allowed);
        team_for_each(team, TASKS, count_item, NULL);
        assert_each_ran(allowed + 1);
    }
}

static void no_team_is_made_without_a_descriptor(void **state)
{
    struct rlimit before;

    assert_int_equal(getrlimit(RLIMIT_NOFILE, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, before.rlim_max}), 0);
    team = team_create(1, patient_leader());
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &before), 0);
    assert_null(team);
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

static void all_threads_work_at_once_and_only_the_leader_takes_signals(void **state)
{
    team = team_create(THREADS - 1, patient_leader());
    team_for_each(team, THREADS, meet_the_others, NULL);
    for (int thread = 0; thread < THREADS; thread++)
        assert_int_equal(runs[thread], 1);
}

static void count_those_at_work(void *most, size_t index, int thread)
{
    wrongs += ++arrived > *(const int *)most;
    sched_yield();
    runs[index]++;
    arrived--;
}

static void lent_threads_stay_idle_until_they_are_returned(void **state)
{
    static int most;

    team = team_create(THREADS - 1, patient_leader());
    for (int lent = 1; lent < THREADS; lent++) {
        team_lend_threads(team, lent);
        most = THREADS - lent;
        assert_int_equal(team_threads_left(team), most);
        team_for_each(team, TASKS, count_those_at_work, &most);
        assert_each_ran(lent);
    }
    team_lend_threads(team, 0);
    team_for_each(team, THREADS, meet_the_others, NULL);
}

static void teams_of_changing_sizes_run_each_item_once(void **state)
{
    for (int round = 1; round <= 200; round++) {
        team_destroy(team);
        team = team_create((int)draw_below(THREADS + 2), patient_leader());
        team_for_each(team, TASKS, count_item, NULL);
        assert_each_ran(round);
    }
}

static void a_dismissed_pool_ends_and_serves_the_next_team(void **state)
{
    static atomic_int total;

    thread_pool_set_counter(&total);
    for (int round = 1; round <= TASKS; round++) {
        team = team_create(THREADS - 1, patient_leader());
        assert_true(total >= THREADS - 1);
        arrived = 0;
        team_for_each(team, THREADS, meet_the_others, NULL);
        team_destroy(team);
        thread_pool_dismiss();
        /* In the other rounds, the next team races with the threads that are ending. */
        while (round % 2 == 0 && total > 0)
            sched_yield();
    }
    for (int thread = 0; thread < THREADS; thread++)
        assert_int_equal(runs[thread], TASKS);
    team = team_create(THREADS - 1, patient_leader());
    thread_pool_set_counter(NULL);
    assert_int_equal(total, 0);
}

static void a_second_team_works_alone(void **state)
{
    Team *first = team_create(1, patient_leader());

    team = team_create(1, patient_leader());
    assert_int_equal(team_size(team), 1);
    team_for_each(team, TASKS, count_item, NULL);
    assert_each_ran(1);
    team_destroy(first);
}

static void count_task(Task *task, int thread)
{
    count_item(NULL, task - tasks, thread);
}

static void submit_once_more(Task *task)
{
    assert_true(pthread_self() == leader_thread);
    retired++;
    if (runs[task - tasks] == 1)
        team_submit(team, task);
}

static void run_tasks(int extra_threads, bool leader_helps)
{
    team_destroy(team);
    begin(NULL);
    team = team_create(extra_threads, patient_leader());
    for (int i = 0; i < TASKS; i++) {
        tasks[i] = (Task){count_task, submit_once_more};
        team_submit(team, &tasks[i]);
    }
    while (retired < 2 * TASKS) {
        if (team_retire(team) || (leader_helps && team_run_queued_task(team)))
            continue;
        int descriptor = team_prepare_wait(team);

        if (descriptor >= 0)
            patient_leader().wait_readable(descriptor);
    }
    assert_each_ran(2);
    assert_int_equal(wrongs, 0);
    assert_false(team_retire(team) || team_run_queued_task(team));
}

static void tasks_run_anywhere_and_retire_on_the_leader(void **state)
{
    run_tasks(0, true);
    run_tasks(THREADS - 1, true);
    run_tasks(THREADS - 1, false);
}

static void work_until_stopped(void *context, size_t index, int thread)
{
    arrived += thread != 0;
    while (!team_stopping(team, thread))
        sched_yield();
    left++;
}

static void long_task(Task *task, int thread)
{
    work_until_stopped(NULL, 0, thread);
}

static void destroying_waits_for_running_tasks_and_drops_the_rest(void **state)
{
    team = team_create(2, patient_leader());
    for (int i = 0; i < TASKS; i++) {
        tasks[i] = (Task){long_task, submit_once_more};
        team_submit(team, &tasks[i]);
    }
    while (arrived < 2)
        sched_yield();
    team_destroy(team);
    team = NULL;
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

static void the_leader_may_leave_a_loop_by_longjmp(void **state)
{
    team = team_create(2, (TeamLeader){cancel_once_threads_work, patient_leader().wait_readable});
    if (setjmp(cancel) == 0) {
        team_for_each(team, TASKS, work_until_stopped, NULL);
        fail();
    }
    team_destroy(team);
    assert_int_equal(left, arrived);
    team = team_create(2, patient_leader());
    assert_int_equal(team_size(team), 3);
    team_for_each(team, TASKS, count_item, NULL);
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
        cmocka_unit_test_setup_teardown(a_team_makes_do_with_the_threads_that_start, begin, end),
        cmocka_unit_test_setup_teardown(no_team_is_made_without_a_descriptor, begin, end),
        cmocka_unit_test_setup_teardown(all_threads_work_at_once_and_only_the_leader_takes_signals,
                                        begin, end),
        cmocka_unit_test_setup_teardown(lent_threads_stay_idle_until_they_are_returned, begin, end),
        cmocka_unit_test_setup_teardown(teams_of_changing_sizes_run_each_item_once, begin, end),
        cmocka_unit_test_setup_teardown(a_dismissed_pool_ends_and_serves_the_next_team, begin, end),
        cmocka_unit_test_setup_teardown(a_second_team_works_alone, begin, end),
        cmocka_unit_test_setup_teardown(tasks_run_anywhere_and_retire_on_the_leader, begin, end),
        cmocka_unit_test_setup_teardown(destroying_waits_for_running_tasks_and_drops_the_rest,
                                        begin, end),
        cmocka_unit_test_setup_teardown(the_leader_may_leave_a_loop_by_longjmp, begin, end),
        cmocka_unit_test_setup_teardown(the_tightest_quota_of_a_cgroup_and_its_ancestors_counts,
                                        begin, end),
        cmocka_unit_test_setup_teardown(usable_cores_follow_the_affinity, begin, end),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
