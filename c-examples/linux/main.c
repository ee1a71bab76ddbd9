/*
 * A flight recorder for Linux. It traces every CPU, and on SIGINT or SIGTERM writes the last milliseconds as a
 * perf.data in host time.
 *
 *   cc -o flight-recorder *.c $(pkg-config --cflags --libs ptcorr)
 *   sudo ./flight-recorder [-S] [-k RING_KIB] MILLISECONDS OUT
 *
 * With -S the kernel overwrites the ring and nothing is copied until the end, so the ring must hold that time.
 */

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "save.h"

/* A full ring may wake nobody, and a quiet one holds old trace, so look this often in any case. */
enum { LONGEST_WAIT_MS = 100 };

static int usage(void)
{
    fputs("usage: flight-recorder [-S] [-k RING_KIB] MILLISECONDS OUT\n", stderr);
    return 2;
}

/* A number from 1 to a million, or else 0. */
static uint64_t parse_count(const char *text)
{
    char *end;
    uint64_t count = strtoull(text, &end, 10);
    return *end || count > 1000000 ? 0 : count;
}

static uint64_t milliseconds_ago(const ptcorr_writer_setup *setup, uint64_t milliseconds)
{
    uint64_t ticks = (uint64_t)((double)milliseconds * 1e6 * (double)(1ull << setup->time_shift) / setup->time_mult);
    uint64_t now = cpu_tsc();
    return now > ticks ? now - ticks : 0;
}

/* A descriptor that becomes readable when we are told to stop. */
static int catch_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    int fd = signalfd(-1, &signals, 0);
    if (fd < 0 || sigprocmask(SIG_BLOCK, &signals, NULL) != 0)
        fail("catching signals");
    return fd;
}

int main(int argc, char **argv)
{
    bool overwrite = false;
    uint64_t ring_kib = 4096, milliseconds;
    for (int option; (option = getopt(argc, argv, "Sk:")) != -1;) {
        if (option == 'S')
            overwrite = true;
        else if (option != 'k' || !(ring_kib = parse_count(optarg)))
            return usage();
    }
    if (argc != optind + 2 || !(milliseconds = parse_count(argv[optind])))
        return usage();

    struct machine machine = machine_describe();
    size_t cpu_count = (size_t)sysconf(_SC_NPROCESSORS_CONF);
    struct history *cpus = calloc(cpu_count, sizeof *cpus);
    struct pollfd *waiting = calloc(cpu_count + 1, sizeof *waiting);
    if (!cpus || !waiting)
        fail("starting");
    for (size_t cpu = 0; cpu < cpu_count; cpu++) {
        cpus[cpu].overwrite = overwrite;
        if (event_open(&cpus[cpu].event, &machine, (int)cpu, ring_kib * 1024, overwrite))
            history_start(&cpus[cpu]);
        waiting[cpu] = (struct pollfd){.fd = overwrite ? -1 : cpus[cpu].event.fd, .events = POLLIN};
    }
    /* The trace shows what every process and guest ran, so it is for its owner alone. */
    const char *path = argv[optind + 1];
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    FILE *out = fd < 0 ? NULL : fdopen(fd, "wb");
    if (!out)
        fail(path);

    waiting[cpu_count] = (struct pollfd){.fd = catch_signals(), .events = POLLIN};
    uint64_t from_tsc;
    bool interrupted;
    do {
        if (poll(waiting, cpu_count + 1, overwrite ? -1 : LONGEST_WAIT_MS) < 0 && errno != EINTR)
            fail("waiting for trace");
        interrupted = waiting[cpu_count].revents != 0;
        from_tsc = milliseconds_ago(&machine.setup, milliseconds);
        for (size_t cpu = 0; cpu < cpu_count; cpu++) {
            if (cpus[cpu].event.fd < 0)
                continue;
            /* The kernel moves the head over the last of the trace only when it stops. */
            if (interrupted)
                event_switch(&cpus[cpu].event, false);
            history_update(&cpus[cpu]);
            history_expire(&cpus[cpu], from_tsc);
        }
    } while (!interrupted);

    ptcorr_summary summary = save(&machine, cpus, cpu_count, from_tsc, out);
    if (fclose(out) != 0)
        fail(path);
    for (size_t cpu = 0; cpu < cpu_count; cpu++)
        history_free(&cpus[cpu]);
    free(cpus);
    free(waiting);
    printf("%" PRIu64 " host stamps, %" PRIu64 " rewritten, %" PRIu64 " unsolved\n", summary.host,
           summary.rewritten, summary.unsolved);
    return summary.unsolved ? 3 : 0;
}
