// The CPUs that the process may use, which can be more than the calling thread may.
#pragma once

#include "arch/device.h"
#include "core/locks.h"

// To hold while moving a thread across CPUs, as hwloc does, so that those do not count.
extern vo_mutex vo_affinity_lock;

// The CPUs are those of all the process's threads and of OpenMP's places; all, if the system will
// not tell. It may need the loader's lock.
void vo_read_allowance(vo_allowance *allowed);
