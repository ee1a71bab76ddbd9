/* Usage: correlate IN OUT. Writes a copy of a perf.data with its guests' timestamps in host time. */

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ptcorr.h>

static int fail(const char *name)
{
    perror(name);
    return 1;
}

/* OUT must be new, so that no recording is overwritten. */
static int write_new(const char *name, const uint8_t *bytes, size_t len)
{
    int fd = open(name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (fd < 0)
        return fail(name);
    for (ssize_t written; len > 0 && (written = write(fd, bytes, len)) > 0; len -= (size_t)written)
        bytes += written;
    if (len == 0 && close(fd) == 0)
        return 0;
    perror(name);
    unlink(name);
    return 1;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: correlate IN OUT\n", stderr);
        return 2;
    }
    struct stat about;
    int fd = open(argv[1], O_RDONLY);
    if (fd < 0 || fstat(fd, &about) != 0)
        return fail(argv[1]);
    /* The mapping is private, so rewriting it leaves IN as it is. */
    size_t len = (size_t)about.st_size, needed = 0;
    uint8_t *file = len ? mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0) : NULL;
    if (file == MAP_FAILED)
        return fail(argv[1]);

    static ptcorr_recording recording;
    static ptcorr_workspace workspace = {.size = sizeof workspace};
    ptcorr_status status =
        ptcorr_recording_correlate(&recording, sizeof recording, file, len, NULL, &workspace, &needed);
    if (status == PTCORR_E_TABLE_FULL) {
        if (!(workspace.memory = malloc(workspace.len = needed)))
            return fail("malloc");
        status = ptcorr_recording_correlate(&recording, sizeof recording, file, len, NULL, &workspace, &needed);
    }
    if (status != PTCORR_OK) {
        const char *reason = ptcorr_status_string(status);
        uint64_t offset;
        ptcorr_recording_get_refusal(&recording, &reason, &offset);
        fprintf(stderr, "%s: %s\n", argv[1], reason);
        return 1;
    }

    ptcorr_recording_summary summary;
    ptcorr_recording_get_summary(&recording, &summary, sizeof summary);
    ptcorr_recording_rewrite(&recording, file, len);
    if (write_new(argv[2], file, len) != 0)
        return 1;
    printf("%" PRIu64 " timestamps rewritten, %" PRIu64 " unsolved\n", summary.rewritten, summary.unsolved);
    return summary.unsolved ? 3 : 0;
}
