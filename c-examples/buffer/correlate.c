/*
 * Correlates one CPU's raw Intel PT stream in memory. No offsets are needed.
 *
 *   cc -o correlate correlate.c $(pkg-config --cflags --libs ptcorr)
 *   ./correlate IN OUT TSC:CTC MTC_PERIOD
 */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <ptcorr.h>

static void fail(const char *what)
{
    perror(what);
    exit(1);
}

static void check(ptcorr_status status)
{
    if (status != PTCORR_OK) {
        fprintf(stderr, "ptcorr: %s\n", ptcorr_status_string(status));
        exit(1);
    }
}

static uint8_t *read_file(const char *path, size_t *length)
{
    FILE *file = fopen(path, "rb");
    uint8_t *bytes = NULL;
    if (!file)
        fail(path);
    *length = 0;
    for (size_t capacity = 1 << 16; !feof(file); capacity *= 2) {
        if (!(bytes = realloc(bytes, capacity)))
            fail(path);
        *length += fread(bytes + *length, 1, capacity - *length, file);
        if (ferror(file))
            fail(path);
    }
    fclose(file);
    return bytes;
}

static int32_t print_damage(void *context, const ptcorr_finding *finding)
{
    fprintf(context, "bad packet at offset %" PRIu64 "\n", finding->offset);
    return 0;
}

static ptcorr_summary correlate(const ptcorr_config *config, uint8_t *trace, size_t length)
{
    ptcorr_buffer buffer = {.size = sizeof buffer, .bytes = trace, .len = length};
    ptcorr_batch batch;
    ptcorr_status status;
    void *workspace = NULL;
    size_t size = 0;

    /* The library never allocates: it says how much memory to try again with. */
    while ((status = ptcorr_batch_run(&batch, sizeof batch, config, &buffer, 1, NULL, 0, print_damage, stderr,
                                      workspace, size, &size)) == PTCORR_E_TABLE_FULL) {
        free(workspace);
        if (!(workspace = malloc(size)))
            fail("workspace");
    }
    check(status);

    ptcorr_summary summary;
    check(ptcorr_batch_get_summary(&batch, &summary, sizeof summary));
    check(ptcorr_batch_rewrite(&batch, 0, trace, length));
    free(workspace);
    return summary;
}

int main(int argc, char **argv)
{
    ptcorr_config config = {.size = sizeof config, .flags = PTCORR_CONFIG_MTC | PTCORR_CONFIG_VERIFY};
    if (argc != 5 || sscanf(argv[3], "%" SCNu32 ":%" SCNu32, &config.tsc_ticks, &config.ctc_ticks) != 2 ||
        sscanf(argv[4], "%" SCNu16, &config.mtc_period) != 1) {
        fputs("usage: correlate IN OUT TSC:CTC MTC_PERIOD\n", stderr);
        return 2;
    }

    size_t length;
    uint8_t *trace = read_file(argv[1], &length);
    ptcorr_summary summary = correlate(&config, trace, length);

    FILE *out = fopen(argv[2], "wbx");
    if (!out || fwrite(trace, 1, length, out) != length || fclose(out) != 0)
        fail(argv[2]);
    free(trace);

    printf("%" PRIu64 " host stamps, %" PRIu64 " rewritten, %" PRIu64 " unsolved\n", summary.host,
           summary.rewritten, summary.unsolved);
    return summary.unsolved ? 3 : 0;
}
