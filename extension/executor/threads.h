/* The cluster-wide limit on worker threads: those beyond each backend's own. */
#ifndef EXECUTOR_THREADS_H
#define EXECUTOR_THREADS_H

void threads_install(void);
int threads_reserve(int wanted); /* returns how many it got */
void threads_release(int count);
void threads_limit_idle(void); /* ends this backend's idle threads if the cluster has too many */

#endif
