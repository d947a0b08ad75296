/*
 * Counts usable cores from the CPU affinity mask and the cgroup (v1 or v2) CPU quota.
 *
 * A container usually sees all of its host's cores and may use few. More threads than its quota
 * allows would only be throttled, all at once.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "host/cores.h"

#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_CPUS 8192
#define NUMBERS_LINE_SIZE 64

/* The file's number at `position`, counted from 0; or 0 if it has none, as for "max". */
static long long read_number(const char *directory, const char *name, int position)
{
    char path[PATH_MAX];
    char line[NUMBERS_LINE_SIZE];
    long long number = 0;

    if (snprintf(path, sizeof path, "%s/%s", directory, name) >= (int)sizeof path)
        return 0;
    FILE *file = fopen(path, "re");

    if (!file)
        return 0;
    char *rest = fgets(line, sizeof line, file);

    for (int i = 0; rest && i <= position; i++)
        number = strtoll(rest, &rest, 10);
    (void)fclose(file);
    return number;
}

static int own_quota(const char *directory, bool unified)
{
    long long quota = read_number(directory, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
    long long period = read_number(directory, unified ? "cpu.max" : "cpu.cfs_period_us", unified);

    if (quota <= 0 || period <= 0 || quota / period >= INT_MAX)
        return INT_MAX;
    return (int)((quota - 1) / period + 1);
}

static int inherited_quota(const char *root, const char *group, bool unified)
{
    char directory[PATH_MAX];
    int least = INT_MAX;

    (void)snprintf(directory, sizeof directory, "%s%s%s/", root, unified ? "" : "/cpu", group);
    for (char *end; (end = strrchr(directory, '/')) && end >= directory + strlen(root);) {
        *end = '\0';
        int quota = own_quota(directory, unified);

        least = quota < least ? quota : least;
    }
    return least;
}

static bool lists_cpu(char *controllers)
{
    for (const char *name; (name = strsep(&controllers, ","));) {
        if (strcmp(name, "cpu") == 0)
            return true;
    }
    return false;
}

int cgroup_core_quota(const char *membership, const char *root)
{
    FILE *file = fopen(membership, "re");
    char line[PATH_MAX];
    int least = INT_MAX;

    if (!file)
        return least;
    /* Lines read "number:controllers:path", with no controllers for the unified hierarchy. */
    while (fgets(line, sizeof line, file)) {
        char *rest = line;

        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        const char *group = strsep(&rest, "\n");
        bool unified = group && !*controllers;

        if (unified || (group && lists_cpu(controllers))) {
            int quota = inherited_quota(root, group, unified);

            least = quota < least ? quota : least;
        }
    }
    (void)fclose(file);
    return least;
}

static int affinity_cores(void)
{
    cpu_set_t cpus[MAX_CPUS / CPU_SETSIZE];

    return sched_getaffinity(0, sizeof cpus, cpus) == 0 ? CPU_COUNT_S(sizeof cpus, cpus) : 1;
}

int usable_cores(void)
{
    static atomic_int known;

    if (!known) {
        int cores = affinity_cores();
        int quota = cgroup_core_quota("/proc/self/cgroup", "/sys/fs/cgroup");

        known = quota < cores ? quota : cores;
    }
    return known;
}
