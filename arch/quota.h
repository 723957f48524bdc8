// How many threads the host wants busy at once, apart from the CPUs that it binds them to.
#pragma once

// The least of OMP_NUM_THREADS, OMP_THREAD_LIMIT and VO_MAX_THREADS.
int vo_openmp_limit(void);

// The CPU quota in CPUs, rounded up: the least of the process's cgroups and their ancestors, in
// either version. VO_MAX_THREADS if there is none.
int vo_cgroup_quota(void);

// The process's files in /proc, unless a test has replaced them.
extern const char *vo_cgroup_file, *vo_mountinfo_file;
