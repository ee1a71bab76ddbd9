/* Solves a mapped perf.data and patches it. Nothing is written until the whole recording is solved. */

#include "in_place.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "recording.h"

struct job {
    uint8_t *file;
    size_t file_length;
    struct recording recording;
    ptcorr_offset *offsets;
    size_t offset_count;
    void *workspace;
    ptcorr_batch batch;
};

static bool parse_offsets(struct job *job, const char *text)
{
    size_t length = strlen(text), count;
    if (ptcorr_offsets_parse(text, length, NULL, sizeof *job->offsets, 0, &count) == PTCORR_E_FORMAT) {
        fprintf(stderr, "ptcorr: expected OFFSET[:VMCS[,VMCS]...] at \"%s\"\n", text + count);
        return false;
    }
    job->offsets = resize_or_exit(NULL, count, sizeof *job->offsets);
    return ptcorr_offsets_parse(text, length, job->offsets, sizeof *job->offsets, count, &job->offset_count) ==
           PTCORR_OK;
}

static int32_t report_damage(void *context, const ptcorr_finding *finding)
{
    const struct job *job = context;
    uint64_t start = (uint64_t)(job->recording.buffers[finding->buffer].bytes - job->file);
    fprintf(stderr, "# Bad packet at file offset %#" PRIx64 "\n", start + finding->offset);
    return 0;
}

static bool solve(struct job *job)
{
    const struct recording *recording = &job->recording;
    ptcorr_stretch shown;
    ptcorr_status status;
    size_t size = 0;

    while ((status = ptcorr_batch_run(&job->batch, sizeof job->batch, &recording->config, recording->buffers,
                                      recording->buffer_count, job->offsets, job->offset_count, report_damage,
                                      job, job->workspace, size, &size)) == PTCORR_E_TABLE_FULL)
        job->workspace = resize_or_exit(job->workspace, size, 1);

    if (status == PTCORR_E_CONTRADICTED &&
        ptcorr_batch_get_contradiction(&job->batch, &shown, sizeof shown) == PTCORR_OK)
        fprintf(stderr,
                "ptcorr: the trace contradicts the offset given for VMCS %#" PRIx64 ", and shows %#" PRIx64
                "; leave the offset out to have it learned\n",
                shown.vmcs, shown.offset);
    else if (status != PTCORR_OK)
        fprintf(stderr, "ptcorr: %s\n", ptcorr_status_string(status));
    return status == PTCORR_OK;
}

/* The lines keep the form of perf's own dry run, which scripts read. Returns the unsolved stamps. */
static uint64_t report(const ptcorr_batch *batch, bool dry_run)
{
    size_t count = 0;
    ptcorr_batch_get_stretches(batch, NULL, sizeof(ptcorr_stretch), 0, &count);
    ptcorr_stretch *stretches = resize_or_exit(NULL, count, sizeof *stretches);
    ptcorr_batch_get_stretches(batch, stretches, sizeof *stretches, count, &count);
    for (const ptcorr_stretch *stretch = stretches; stretch < stretches + count; stretch++) {
        if (stretch->vmcs == PTCORR_ANY_VMCS || !stretch->multiplier)
            continue;
        fprintf(stderr, "VMCS: %#" PRIx64 "  TSC Offset 0x%" PRIx64, stretch->vmcs, stretch->offset);
        if (stretch->multiplier != PTCORR_UNSCALED)
            fprintf(stderr, "  # multiplier %#" PRIx64, stretch->multiplier);
        fputs(stretch->certainty == PTCORR_CLOCK_BOUNDED ? "  # an estimate\n" : "\n", stderr);
    }
    free(stretches);

    ptcorr_summary summary;
    ptcorr_batch_get_summary(batch, &summary, sizeof summary);
    fprintf(stderr, "# ptcorr: %" PRIu64 " guest timestamps %s, %" PRIu64 " unsolved\n", summary.rewritten,
            dry_run ? "to rewrite" : "rewritten", summary.unsolved);
    return summary.unsolved;
}

static bool rewrite(struct job *job)
{
    for (size_t index = 0; index < job->recording.buffer_count; index++) {
        const ptcorr_buffer *buffer = &job->recording.buffers[index];
        ptcorr_batch_rewrite(&job->batch, index, job->file + (buffer->bytes - job->file), buffer->len);
    }
    if (msync(job->file, job->file_length, MS_SYNC) == 0)
        return true;
    perror("ptcorr: cannot write the recording");
    return false;
}

bool correlate_in_place(int fd, const char *offsets, bool dry_run)
{
    struct job job = {.file = MAP_FAILED};
    struct stat about;
    if (fstat(fd, &about) == 0) {
        job.file_length = (size_t)about.st_size;
        job.file = mmap(NULL, job.file_length, PROT_READ | (dry_run ? 0 : PROT_WRITE), MAP_SHARED, fd, 0);
    }
    if (job.file == MAP_FAILED) {
        perror("ptcorr: cannot map the recording");
        return false;
    }

    bool done = parse_offsets(&job, offsets ? offsets : "") &&
                recording_read(job.file, job.file_length, &job.recording) && solve(&job) &&
                (dry_run || rewrite(&job)) && report(&job.batch, dry_run) == 0;

    free(job.workspace);
    free(job.recording.buffers);
    free(job.offsets);
    munmap(job.file, job.file_length);
    return done;
}
