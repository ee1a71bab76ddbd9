/* Usage: exits IN. Prints each VM exit of a perf.data, in host time: CPU PID VMCS TSC LATENCY. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <ptcorr.h>

/* Gives a workspace the size that a call asked for, and says whether to call again. */
static int grow(ptcorr_workspace *workspace, ptcorr_status status, size_t needed)
{
    if (status != PTCORR_E_TABLE_FULL)
        return 0;
    free(workspace->memory);
    workspace->memory = malloc(workspace->len = needed);
    return workspace->memory != NULL;
}

static void print(int is_known, const char *format, uint64_t value, char after)
{
    if (is_known)
        printf(format, value);
    else
        putchar('-');
    putchar(after);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: exits IN\n", stderr);
        return 2;
    }
    struct stat about;
    int fd = open(argv[1], O_RDONLY);
    int is_open = fd >= 0 && fstat(fd, &about) == 0;
    size_t len = is_open ? (size_t)about.st_size : 0, needed = 0, rough = 0;
    const uint8_t *file = len ? mmap(NULL, len, PROT_READ, MAP_PRIVATE, fd, 0) : NULL;
    if (!is_open || file == MAP_FAILED) {
        perror(argv[1]);
        return 1;
    }

    static ptcorr_recording recording;
    static ptcorr_guests guests;
    static ptcorr_workspace first = {.size = sizeof first}, second = {.size = sizeof second};
    ptcorr_status opened, status;
    ptcorr_exit each;
    do
        opened = ptcorr_recording_correlate(&recording, sizeof recording, file, len, NULL, &first, &needed);
    while (grow(&first, opened, needed));
    /* With no timestamps to correlate, there may still be exits without times, or KVM's tracepoints. */
    if ((status = opened) == PTCORR_OK || opened == PTCORR_ABSENT)
        do
            status = ptcorr_guests_read(&guests, sizeof guests, &recording, &second, &needed);
        while (grow(&second, status, needed));
    if (status == PTCORR_OK && ptcorr_guests_next_exit(&guests, &(uint64_t){0}, &each, sizeof each) != PTCORR_OK)
        status = opened;
    if (status != PTCORR_OK) {
        const char *reason = ptcorr_status_string(status);
        if (status == opened)
            ptcorr_recording_get_refusal(&recording, &reason, &(uint64_t){0});
        fprintf(stderr, "%s: %s\n", argv[1], reason);
        return 1;
    }

    for (uint64_t cursor = 0; ptcorr_guests_next_exit(&guests, &cursor, &each, sizeof each) == PTCORR_OK;) {
        print(each.cpu != PTCORR_GUESTS_UNKNOWN, "%" PRIu64, each.cpu, ' ');
        print(each.pid != PTCORR_GUESTS_UNKNOWN, "%" PRIu64, each.pid, ' ');
        print(each.flags & PTCORR_EXIT_HAS_VMCS, "0x%" PRIx64, each.vmcs, ' ');
        print(each.flags & PTCORR_EXIT_HAS_TSC, "0x%" PRIx64, each.time, ' ');
        print(each.flags & PTCORR_EXIT_HAS_LATENCY, "%" PRIu64, each.latency, '\n');
        rough += !!(each.flags & (PTCORR_EXIT_IS_ESTIMATE | PTCORR_EXIT_LATENCY_IS_ESTIMATE | PTCORR_EXIT_IS_LOWER_BOUND));
    }
    if (rough)
        fprintf(stderr, "%s: the times of %zu exits are estimates or lower bounds\n", argv[1], rough);
    return fflush(stdout) != 0;
}
