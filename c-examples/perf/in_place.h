#ifndef IN_PLACE_H
#define IN_PLACE_H

#include <stdbool.h>

/*
 * Rewrites the guest timestamps of an open perf.data, and reports on stderr as perf does. `offsets`
 * is in perf's syntax, or null. Returns false after saying what failed or was left unsolved.
 */
bool correlate_in_place(int fd, const char *offsets, bool dry_run);

#endif
