/* Intel PT through perf_event_open. Each function exits with a message if it fails. */

#ifndef EVENT_H
#define EVENT_H

#include <linux/perf_event.h>
#include <stdbool.h>

#include <ptcorr.h>

/* One CPU's event. The kernel writes records about the trace to one ring, and the trace to another. */
struct event {
    int fd;
    struct perf_event_mmap_page *page;
    const uint8_t *records, *trace;
};

/* What the kernel says of its Intel PT unit, and what we ask of it. */
struct machine {
    uint32_t pmu_type;
    ptcorr_config config;
    ptcorr_writer_setup setup;
};

struct machine machine_describe(void);
/* Opens an event, switched off, and notes its clock in `machine`. False if the CPU is offline. */
bool event_open(struct event *event, struct machine *machine, int cpu, size_t ring_size, bool overwrite);
void event_switch(const struct event *event, bool on);

/* In cpu.c. */
uint64_t cpu_tsc(void);
uint32_t cpu_signature(void);

void fail(const char *what) __attribute__((noreturn));
void check(ptcorr_status status);

#endif
