/*
 * Hands `perf inject --vm-time-correlation` to libptcorr. The linker's --wrap sends perf's call here.
 *
 * This is the last place that sees the recording whole: further down, perf has already refused
 * mtc=0 and zeroed the bytes that snapshots repeat.
 */

#include <errno.h>
#include <stdio.h>

#include "util/auxtrace.h"
#include "util/data.h"
#include "util/session.h"

#include "in_place.h"

int __real_perf_session__process_events(struct perf_session *session);
int __wrap_perf_session__process_events(struct perf_session *session);

int __wrap_perf_session__process_events(struct perf_session *session)
{
    const struct itrace_synth_opts *options = session->itrace_synth_opts;
    if (!options || !options->vm_time_correlation)
        return __real_perf_session__process_events(session);

    struct perf_data *data = session->data;
    if (perf_data__is_pipe(data) || (perf_data__is_dir(data) && !perf_data__is_single_file(data))) {
        fputs("ptcorr: this perf correlates a single file; use `ptcorr correlate` for a pipe or a "
              "--threads folder\n",
              stderr);
        return -EINVAL;
    }
    bool done = correlate_in_place(perf_data__fd(data), options->vm_tm_corr_args, options->vm_tm_corr_dry_run);
    return done ? 0 : -EINVAL;
}
