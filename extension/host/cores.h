/* How many threads this process can keep busy. */
#ifndef HOST_CORES_H
#define HOST_CORES_H

/* The lesser of the CPU affinity and the cgroup's quota, as they were at the first call. */
int usable_cores(void);

/*
 * The tightest quota in cores, rounded up, of the cgroups listed in the file `membership` and of
 * their ancestors, under the hierarchy mounted at `root`. INT_MAX if there is none.
 */
int cgroup_core_quota(const char *membership, const char *root);

#endif
