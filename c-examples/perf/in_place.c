/* Solves a mapped perf.data and patches it. Nothing is written until the whole recording is solved. */

#include "in_place.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <ptcorr.h>

static void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory) {
        perror("ptcorr");
        exit(1);
    }
    return memory;
}

static bool parse_offsets(const char *text, ptcorr_offset **offsets, size_t *count)
{
    size_t length = strlen(text);
    if (ptcorr_offsets_parse(text, length, NULL, sizeof **offsets, 0, count) == PTCORR_E_FORMAT) {
        fprintf(stderr, "ptcorr: expected OFFSET[:VMCS[,VMCS]...] at \"%s\"\n", text + *count);
        return false;
    }
    *offsets = allocate(*count, sizeof **offsets);
    return ptcorr_offsets_parse(text, length, *offsets, sizeof **offsets, *count, count) == PTCORR_OK;
}

static void explain(const ptcorr_recording *recording, ptcorr_status status)
{
    const char *reason = ptcorr_status_string(status);
    uint64_t offset = 0;
    ptcorr_stretch shown;
    ptcorr_recording_get_refusal(recording, &reason, &offset);
    fprintf(stderr, "ptcorr: %s", reason);
    if (offset)
        fprintf(stderr, " at offset %#" PRIx64, offset);
    if (ptcorr_recording_get_contradiction(recording, &shown, sizeof shown) == PTCORR_OK)
        fprintf(stderr,
                ": VMCS %#" PRIx64 " shows %#" PRIx64 "; leave the offset out to have it learned, or use "
                "`ptcorr correlate FILE --offsets OFFSETS --trust-offsets -o OUT`\n",
                shown.vmcs, shown.offset);
    else if (status == PTCORR_E_UNSUPPORTED)
        fputs("; use `ptcorr correlate FILE -o OUT`, which also reads folders and compressed records\n", stderr);
    else if (status == PTCORR_E_FORMAT)
        fputs("; `ptcorr dump --records FILE` lists what can be read\n", stderr);
    else
        fputs("; `ptcorr info FILE` says what the file holds\n", stderr);
}

static bool solve(ptcorr_recording *recording, const uint8_t *file, size_t len,
                  const ptcorr_recording_options *options, ptcorr_workspace *workspace)
{
    size_t needed;
    ptcorr_status status =
        ptcorr_recording_correlate(recording, sizeof *recording, file, len, options, workspace, &needed);
    if (status == PTCORR_E_TABLE_FULL) {
        workspace->memory = allocate(workspace->len = needed, 1);
        status = ptcorr_recording_correlate(recording, sizeof *recording, file, len, options, workspace, &needed);
    }
    if (status != PTCORR_OK)
        explain(recording, status);
    return status == PTCORR_OK;
}

static int32_t report_damage(void *context, const ptcorr_finding *finding)
{
    if (finding->kind == PTCORR_FINDING_DAMAGE)
        fprintf(context, "# Bad packet at file offset %#" PRIx64 "\n", finding->offset);
    return 0;
}

/* The lines keep the form of perf's own dry run, which scripts read. Returns the unsolved stamps. */
static uint64_t report(const ptcorr_recording *recording, bool dry_run)
{
    ptcorr_recording_visit(recording, report_damage, stderr);

    size_t count = 0;
    ptcorr_recording_get_stretches(recording, NULL, sizeof(ptcorr_stretch), 0, &count);
    ptcorr_stretch *stretches = allocate(count, sizeof *stretches);
    ptcorr_recording_get_stretches(recording, stretches, sizeof *stretches, count, &count);
    for (const ptcorr_stretch *stretch = stretches; stretch < stretches + count; stretch++) {
        if (stretch->vmcs == PTCORR_ANY_VMCS || !stretch->multiplier)
            continue;
        fprintf(stderr, "VMCS: %#" PRIx64 "  TSC Offset 0x%" PRIx64, stretch->vmcs, stretch->offset);
        if (stretch->multiplier != PTCORR_UNSCALED)
            fprintf(stderr, "  # multiplier %#" PRIx64, stretch->multiplier);
        bool proven = stretch->certainty != PTCORR_CLOCK_BOUNDED && stretch->certainty != PTCORR_CLOCK_ESTIMATED &&
                      stretch->flags & PTCORR_STRETCH_RATE_PROVEN;
        fputs(proven ? "\n" : "  # an estimate\n", stderr);
    }
    free(stretches);

    ptcorr_recording_summary summary;
    ptcorr_recording_get_summary(recording, &summary, sizeof summary);
    if (summary.flags & PTCORR_RECORDING_INCOMPLETE)
        fputs("# ptcorr: the file is cut short; `ptcorr info FILE` says what it lacks\n", stderr);
    if (summary.flags & PTCORR_RECORDING_ABSENT_VMCS)
        fputs("# ptcorr: a given VMCS is not in the trace; `ptcorr correlate FILE --offsets OFFSETS` names it\n",
              stderr);
    fprintf(stderr, "# ptcorr: %" PRIu64 " guest timestamps %s, %" PRIu64 " unsolved%s\n", summary.rewritten,
            dry_run ? "to rewrite" : "rewritten", summary.unsolved,
            summary.unsolved ? "; `ptcorr correlate FILE` says whose" : "");
    return summary.unsolved;
}

static bool rewrite(const ptcorr_recording *recording, uint8_t *file, size_t len)
{
    if (ptcorr_recording_rewrite(recording, file, len) == PTCORR_OK && msync(file, len, MS_SYNC) == 0)
        return true;
    perror("ptcorr: cannot write the recording");
    return false;
}

bool correlate_in_place(int fd, const char *offsets, bool dry_run)
{
    struct stat about;
    size_t len = fstat(fd, &about) == 0 ? (size_t)about.st_size : 0;
    uint8_t *file = mmap(NULL, len, PROT_READ | (dry_run ? 0 : PROT_WRITE), MAP_SHARED, fd, 0);
    if (file == MAP_FAILED) {
        perror("ptcorr: cannot map the recording (`ptcorr correlate FILE -o OUT` writes a copy)");
        return false;
    }

    ptcorr_recording recording;
    ptcorr_recording_options options = {.size = sizeof options};
    ptcorr_workspace workspace = {.size = sizeof workspace};
    ptcorr_offset *given = NULL;
    bool done = parse_offsets(offsets ? offsets : "", &given, &options.offset_count);
    options.offsets = given;
    done = done && solve(&recording, file, len, &options, &workspace) &&
           (dry_run || rewrite(&recording, file, len)) && report(&recording, dry_run) == 0;

    free(workspace.memory);
    free(given);
    munmap(file, len);
    return done;
}
