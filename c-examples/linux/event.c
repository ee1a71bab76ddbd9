#include "event.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PMU "/sys/bus/event_source/devices/intel_pt/"

/* Fields of attr.config. */
enum { PT = 1 << 0, CYC = 1 << 1, MTC = 1 << 9, TSC = 1 << 10, BRANCH = 1 << 13, MTC_PERIOD_SHIFT = 14 };
/* perf's choice, which every CPU with MTC offers. */
enum { MTC_PERIOD = 3 };
enum { PAGE = 4096, RECORD_PAGES = 4 };

void fail(const char *what)
{
    perror(what);
    exit(1);
}

void check(ptcorr_status status)
{
    if (status != PTCORR_OK) {
        fprintf(stderr, "ptcorr: %s\n", ptcorr_status_string(status));
        exit(1);
    }
}

/* Reads "A" or "A:B". What the kernel does not say is 0. */
static uint32_t read_numbers(const char *path, uint32_t *second)
{
    uint32_t numbers[2] = {0, 0};
    FILE *file = fopen(path, "r");
    if (file) {
        if (fscanf(file, "%u:%u", &numbers[0], &numbers[1]) < 1)
            fail(path);
        fclose(file);
    }
    if (second)
        *second = numbers[1];
    return numbers[0];
}

struct machine machine_describe(void)
{
    struct machine machine = {
        .pmu_type = read_numbers(PMU "type", NULL),
        .config = {.size = sizeof machine.config, .start_tsc = cpu_tsc()},
        .setup = {.size = sizeof machine.setup, .control = PT | TSC | BRANCH, .cpu_signature = cpu_signature()},
    };
    if (!machine.pmu_type) {
        fputs("this machine has no Intel PT: " PMU " is missing\n", stderr);
        exit(1);
    }
    machine.config.tsc_ticks = read_numbers(PMU "tsc_art_ratio", &machine.config.ctc_ticks);
    machine.config.max_non_turbo_ratio = (uint16_t)read_numbers(PMU "max_nonturbo_ratio", NULL);
    if (read_numbers(PMU "caps/mtc", NULL)) {
        machine.config.flags = PTCORR_CONFIG_MTC;
        machine.config.mtc_period = MTC_PERIOD;
        machine.setup.control |= MTC | MTC_PERIOD << MTC_PERIOD_SHIFT;
    }
    if (read_numbers(PMU "caps/psb_cyc", NULL))
        machine.setup.control |= CYC;
    return machine;
}

static void *map(int fd, size_t size, bool writable, size_t offset)
{
    void *memory = mmap(NULL, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, (off_t)offset);
    if (memory == MAP_FAILED)
        fail("mapping a ring, which must be a power of two and within `ulimit -l`");
    return memory;
}

bool event_open(struct event *event, struct machine *machine, int cpu, size_t ring_size, bool overwrite)
{
    struct perf_event_attr attr = {
        .size = sizeof attr,
        .type = machine->pmu_type,
        .config = machine->setup.control,
        .disabled = 1,
        .aux_watermark = overwrite ? 0 : (uint32_t)(ring_size / 4),
    };
    event->fd = (int)syscall(SYS_perf_event_open, &attr, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC);
    if (event->fd < 0 && errno == ENODEV)
        return false;
    if (event->fd < 0)
        fail("perf_event_open, which needs root or CAP_PERFMON");

    struct perf_event_mmap_page *page = event->page = map(event->fd, (1 + RECORD_PAGES) * PAGE, true, 0);
    event->records = (const uint8_t *)page + page->data_offset;
    page->aux_offset = page->data_offset + page->data_size;
    page->aux_size = ring_size;
    /* The kernel overwrites old trace only in a ring that is mapped read-only. */
    event->trace = map(event->fd, ring_size, !overwrite, page->aux_offset);

    if (!page->cap_user_time_zero) {
        fputs("the kernel's clock does not follow the TSC\n", stderr);
        exit(1);
    }
    machine->setup.time_zero = page->time_zero;
    machine->setup.time_mult = page->time_mult;
    machine->setup.time_shift = page->time_shift;
    return true;
}

void event_switch(const struct event *event, bool on)
{
    if (ioctl(event->fd, on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0) != 0)
        fail("switching the event");
}
