/*
 * Usage: speed RECORDED TRUE
 * Times the forward pass and the monitor beside libipt's packet decoder, and checks their answers.
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <ptcorr.h>

#include "expect.h"

enum { ROUNDS = 15, CHUNK_SIZE = 64 << 10, MAX_VCPUS = 16, EVENTS_AT_ONCE = 32, LARGEST_STREAM = 8 << 20 };

uint64_t libipt_checksum(uint8_t *trace, size_t len);

/* The simulator's clocks. */
static const ptcorr_config config = {.size = sizeof config, .flags = PTCORR_CONFIG_MTC, .tsc_ticks = 200,
                                     .ctc_ticks = 2, .mtc_period = 3, .max_non_turbo_ratio = 24};

static uint8_t recorded[LARGEST_STREAM], truth[LARGEST_STREAM], trace[LARGEST_STREAM];
static size_t len;
static ptcorr_vmcs_entry clocks[MAX_VCPUS];

static size_t chunk_end(size_t start)
{
    return len - start < CHUNK_SIZE ? len : start + CHUNK_SIZE;
}

static uint64_t decode(void)
{
    return libipt_checksum(trace, len);
}

static uint64_t rewrite(void)
{
    ptcorr_live live;
    size_t done = 0;
    EXPECT(ptcorr_live_init(&live, sizeof live, &config) == PTCORR_OK);
    for (size_t final; done < len && !failures; done += final) {
        size_t end = chunk_end(done);
        EXPECT(ptcorr_live_rewrite(&live, clocks, MAX_VCPUS, trace + done, end - done,
                                   end == len ? PTCORR_LIVE_FLUSH : 0, &final) == PTCORR_OK);
    }
    return done;
}

/* Gives the sum of the exits' times. */
static uint64_t watch(void)
{
    static ptcorr_vcpu_totals totals[MAX_VCPUS];
    const ptcorr_monitor_tables tables = {
        .size = sizeof tables, .clocks = clocks, .clocks_len = MAX_VCPUS, .totals = totals, .totals_len = MAX_VCPUS};
    ptcorr_monitor monitor;
    ptcorr_vmx_event events[EVENTS_AT_ONCE];
    uint64_t sum = 0;
    EXPECT(ptcorr_monitor_init(&monitor, sizeof monitor, &config, &tables) == PTCORR_OK);
    for (size_t done = 0, consumed, count; done < len && !failures; done += consumed) {
        EXPECT(ptcorr_monitor_feed(&monitor, trace + done, chunk_end(done) - done, &consumed, events, sizeof *events,
                                   EVENTS_AT_ONCE, &count) >= 0);
        for (size_t i = 0; i < count; i++)
            sum += events[i].kind == PTCORR_VMX_EXIT ? events[i].tsc : 0;
    }
    return sum;
}

/* Runs it on a fresh copy, and keeps the least CPU time. */
static uint64_t timed(uint64_t (*run)(void), double *least)
{
    memcpy(trace, recorded, len);
    clock_t start = clock();
    uint64_t answer = run();
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    *least = *least == 0 || seconds < *least ? seconds : *least;
    return answer;
}

static size_t read_file(const char *path, uint8_t *bytes)
{
    FILE *file = fopen(path, "rb");
    if (!file) {
        perror(path);
        exit(1);
    }
    size_t size = fread(bytes, 1, LARGEST_STREAM, file);
    fclose(file);
    return size;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    len = read_file(argv[1], recorded);
    EXPECT(read_file(argv[2], truth) == len);
    /* A first pass learns the offsets, so that later ones solve every stamp. */
    memcpy(trace, truth, len);
    watch();
    uint64_t exit_times = watch();
    memset(clocks, 0, sizeof clocks);
    memcpy(trace, recorded, len);
    rewrite();

    double libipt = 0, forward = 0, monitor = 0;
    for (int round = 0; round < ROUNDS && !failures; round++) {
        EXPECT(timed(decode, &libipt) != 0);
        EXPECT(timed(rewrite, &forward) == len && memcmp(trace, truth, len) == 0);
        EXPECT(timed(watch, &monitor) == exit_times && exit_times != 0);
    }
    if (failures)
        return 1;
    double megabytes = (double)len / 1e6;
    printf("%-13s libipt %4.0f MB/s, forward pass %5.0f MB/s (%4.1f times), monitor %5.0f MB/s (%4.1f times)\n",
           strrchr(argv[1], '/') + 1, megabytes / libipt, megabytes / forward, libipt / forward, megabytes / monitor,
           libipt / monitor);
    return 0;
}
