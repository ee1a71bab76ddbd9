#ifndef SAVE_H
#define SAVE_H

#include <stdio.h>

#include "history.h"

/* Rewrites the histories to host time, and writes them from the last PSB before `from_tsc` as a perf.data. */
ptcorr_summary save(const struct machine *machine, struct history *cpus, size_t cpu_count, uint64_t from_tsc,
                    FILE *out);

#endif
