/*
 * Stands in for Linux and the CPU under the flight recorder, through the linker's --wrap. It replays the
 * perf.data that $REPLAY names: each poll puts one more of its buffers into an AUX ring, with its AUX records.
 * It ends the run if the recorder breaks a rule of the ring.
 */

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "../../c-examples/linux/event.h"

#define REQUIRE(condition) \
    (void)((condition) || (fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), exit(9), 0))

enum { MAX_CPUS = 2, FIRST_FD = 1000, PAGE = 4096, PMU_TYPE = 10, LARGEST_RECORDING = 16 << 20 };
/* So that the first record lies across the end of its ring. */
enum { FIRST_RECORD_AT = 4 * PAGE - 8 };

static struct ring {
    struct perf_event_mmap_page *page;
    uint8_t *trace;
    bool is_on, overwrites;
    /* At the next AUX record that it has not been given. */
    ptcorr_perf_reader records;
} rings[MAX_CPUS];

static uint8_t bytes[LARGEST_RECORDING];
static ptcorr_perf_file file;
static ptcorr_perf_pt pt;
static ptcorr_perf_reader buffers;
static uint64_t now;

FILE *__real_fopen(const char *path, const char *mode);

__attribute__((constructor)) static void load(void)
{
    FILE *input = getenv("REPLAY") ? __real_fopen(getenv("REPLAY"), "rb") : NULL;
    REQUIRE(input);
    size_t len = fread(bytes, 1, sizeof bytes, input);
    REQUIRE(feof(input) && fclose(input) == 0);
    check(ptcorr_perf_file_init(&file, sizeof file, bytes, len, NULL));
    check(ptcorr_perf_file_get_pt(&file, &pt, sizeof pt));
    check(ptcorr_perf_reader_init(&buffers, sizeof buffers, &file));
    for (size_t cpu = 0; cpu < MAX_CPUS; cpu++)
        rings[cpu].records = buffers;
}

uint64_t cpu_tsc(void)
{
    return now;
}

uint32_t cpu_signature(void)
{
    return (pt.cpu_model >> 4u) << 16 | (uint32_t)pt.cpu_family << 8 | (pt.cpu_model & 15u) << 4;
}

long __wrap_sysconf(int name)
{
    (void)name;
    return MAX_CPUS;
}

FILE *__wrap_fopen(const char *path, const char *mode)
{
    static char text[32];
    const char *name = strrchr(path, '/') + 1;
    uint32_t value = !strcmp(name, "type")                 ? PMU_TYPE
                     : !strcmp(name, "tsc_art_ratio")      ? pt.tsc_ctc_numerator
                     : !strcmp(name, "max_nonturbo_ratio") ? pt.max_non_turbo_ratio
                     : !strcmp(name, "mtc")                ? pt.flags & PTCORR_PERF_TRACE_MTC
                                                           : pt.flags & PTCORR_PERF_TRACE_CYC;
    snprintf(text, sizeof text, strcmp(name, "tsc_art_ratio") ? "%u\n" : "%u:%u\n", value, pt.tsc_ctc_denominator);
    return fmemopen(text, strlen(text), mode);
}

long __wrap_syscall(long number, const struct perf_event_attr *attr, int pid, int cpu)
{
    REQUIRE(number == SYS_perf_event_open && pid == -1 && cpu < MAX_CPUS);
    REQUIRE(attr->type == PMU_TYPE && (attr->config >> 14 & 15) == pt.mtc_period && !attr->exclude_guest);
    return FIRST_FD + cpu;
}

void *__real_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset);

void *__wrap_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    if (fd < FIRST_FD)
        return __real_mmap(address, size, protection, flags, fd, offset);
    struct ring *ring = &rings[fd - FIRST_FD];
    void *memory = __real_mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (offset == 0) {
        ring->page = memory;
        *ring->page = (struct perf_event_mmap_page){
            .data_offset = PAGE, .data_size = size - PAGE, .data_head = FIRST_RECORD_AT, .data_tail = FIRST_RECORD_AT,
            .cap_user_time_zero = 1, .time_shift = 31, .time_mult = (uint32_t)((10ull << 31) / pt.max_non_turbo_ratio)};
    } else {
        REQUIRE(ring->page->aux_offset == (uint64_t)offset && ring->page->aux_size == size);
        ring->trace = memory;
        ring->overwrites = !(protection & PROT_WRITE);
    }
    return memory;
}

/* A snapshot's ring cannot be read while tracing is on. */
static void switch_ring(struct ring *ring, bool on)
{
    ring->is_on = on;
    if (ring->overwrites)
        REQUIRE(mprotect(ring->trace, ring->page->aux_size, on ? PROT_NONE : PROT_READ | PROT_WRITE) == 0);
}

int __wrap_ioctl(int fd, unsigned long request)
{
    REQUIRE(request == PERF_EVENT_IOC_ENABLE || request == PERF_EVENT_IOC_DISABLE);
    switch_ring(&rings[fd - FIRST_FD], request == PERF_EVENT_IOC_ENABLE);
    return 0;
}

static bool next(ptcorr_perf_reader *reader, uint32_t kind, ptcorr_perf_record *record)
{
    while (ptcorr_perf_reader_next(reader, record, sizeof *record) == PTCORR_OK)
        if (record->kind == kind)
            return true;
    return false;
}

/* Gives the ring the AUX records for the trace up to `end`, and moves its head past them. */
static void announce(struct ring *ring, uint64_t end)
{
    struct perf_event_mmap_page *page = ring->page;
    ptcorr_perf_record aux;
    for (ptcorr_perf_reader ahead = ring->records; next(&ahead, PTCORR_PERF_RECORD_AUX, &aux); ring->records = ahead) {
        if (&rings[aux.cpu] != ring)
            continue;
        if (aux.values[0] + aux.values[1] > end)
            break;
        struct {
            struct perf_event_header header;
            uint64_t offset, size, flags;
        } record = {{PERF_RECORD_AUX, 0, sizeof record}, aux.values[0], aux.values[1], aux.values[2]};
        for (size_t i = 0; i < sizeof record; i++)
            ((uint8_t *)page)[PAGE + page->data_head++ % page->data_size] = ((uint8_t *)&record)[i];
        REQUIRE(page->data_head - page->data_tail <= page->data_size);
        page->aux_head = record.offset + record.size;
        ring->is_on &= !(record.flags & PERF_AUX_FLAG_TRUNCATED);
    }
}

int __wrap_poll(struct pollfd *fds, nfds_t count, int timeout)
{
    (void)timeout;
    ptcorr_perf_record buffer;
    if (!next(&buffers, PTCORR_PERF_RECORD_AUXTRACE, &buffer)) {
        fds[count - 1].revents = POLLIN;
        return 1;
    }
    REQUIRE(buffer.cpu < MAX_CPUS);
    struct ring *ring = &rings[buffer.cpu];
    uint64_t start = buffer.values[0], end = start + buffer.data_length, size = ring->page->aux_size;
    REQUIRE(ring->is_on);
    REQUIRE(ring->overwrites || end - ring->page->aux_tail <= size);
    switch_ring(ring, false);
    for (uint64_t at = start; at < end; at++)
        ring->trace[at % size] = bytes[buffer.data_offset + at - start];
    switch_ring(ring, true);
    if (ring->overwrites)
        ring->page->aux_head = end % size;
    else
        announce(ring, end);
    now = buffer.values[1] > now ? buffer.values[1] : now;
    return 1;
}
