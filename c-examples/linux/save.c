#include "save.h"

#include <stdlib.h>

static void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    if (!memory)
        fail("saving the trace");
    return memory;
}

#define EACH_BLOCK(block, history) for (struct block *block = (history)->oldest; block; block = block->next)

/* With all CPUs at hand the library learns the offsets, and until now tracing cost only a copy. */
static ptcorr_summary correlate(const ptcorr_config *config, struct history *cpus, size_t cpu_count)
{
    size_t count = 0, size = 0;
    for (size_t cpu = 0; cpu < cpu_count; cpu++)
        EACH_BLOCK(block, &cpus[cpu])
            count++;
    ptcorr_buffer *buffers = allocate(count, sizeof *buffers), *next = buffers;
    for (size_t cpu = 0; cpu < cpu_count; cpu++)
        EACH_BLOCK(block, &cpus[cpu])
            *next++ = (ptcorr_buffer){.size = sizeof *next, .queue = cpu, .bytes = block->bytes, .len = block->len,
                                      .reference = block->tsc,
                                      .flags = block->lost_before ? PTCORR_BUFFER_LOST_BEFORE : 0};

    ptcorr_batch batch;
    ptcorr_status status;
    void *workspace = NULL;
    while ((status = ptcorr_batch_run(&batch, sizeof batch, config, buffers, count, NULL, 0, NULL, NULL, workspace,
                                      size, &size)) == PTCORR_E_TABLE_FULL) {
        free(workspace);
        workspace = allocate(size, 1);
    }
    check(status);
    for (size_t i = 0; i < count; i++)
        check(ptcorr_batch_rewrite(&batch, i, (uint8_t *)buffers[i].bytes, buffers[i].len));
    ptcorr_summary summary;
    check(ptcorr_batch_get_summary(&batch, &summary, sizeof summary));
    free(workspace);
    free(buffers);
    return summary;
}

/* How many bytes lie before the last PSB that is no later than `tsc`. */
static uint64_t bytes_before(const ptcorr_config *config, const struct history *history, uint64_t tsc)
{
    ptcorr_decoder decoder;
    ptcorr_packet packet;
    uint64_t offset = 0, psb = 0, found = 0;
    EACH_BLOCK(block, history) {
        if (block == history->oldest || block->lost_before)
            check(ptcorr_decoder_init(&decoder, sizeof decoder, config, offset));
        for (size_t at = 0, used, count; at < block->len; at += used) {
            ptcorr_status status = ptcorr_decoder_read(&decoder, block->bytes + at, block->len - at, &packet,
                                                       sizeof packet, 1, &used, &count);
            check(status == PTCORR_AGAIN ? PTCORR_OK : status);
            if (count && packet.kind == PTCORR_PACKET_PSB)
                psb = packet.offset;
            if (count && packet.kind == PTCORR_PACKET_PSBEND) {
                if (packet.tsc > tsc)
                    return found;
                found = psb;
            }
        }
        offset += block->len;
    }
    return found;
}

static int32_t send_to_file(void *file, const uint8_t *bytes, size_t len)
{
    return fwrite(bytes, 1, len, file) != len;
}

static void check_sent(ptcorr_status status)
{
    if (status == PTCORR_E_STOPPED)
        fail("writing the recording");
    check(status);
}

ptcorr_summary save(const struct machine *machine, struct history *cpus, size_t cpu_count, uint64_t from_tsc,
                    FILE *out)
{
    ptcorr_summary summary = correlate(&machine->config, cpus, cpu_count);
    ptcorr_writer *writers = allocate(cpu_count, sizeof *writers);
    check_sent(ptcorr_writer_init(writers, sizeof *writers, cpu_count, &machine->config, &machine->setup,
                                  send_to_file, out));
    for (size_t cpu = 0; cpu < cpu_count; cpu++) {
        /* A stamp in guest time could make new trace look old. */
        uint64_t too_old = summary.unsolved ? 0 : bytes_before(&machine->config, &cpus[cpu], from_tsc);
        EACH_BLOCK(block, &cpus[cpu]) {
            size_t skip = too_old < block->len ? too_old : block->len;
            too_old -= skip;
            if (block->lost_before)
                check_sent(ptcorr_writer_mark_loss(&writers[cpu], block->tsc, send_to_file, out));
            check_sent(ptcorr_writer_write(&writers[cpu], block->bytes + skip, block->len - skip, block->tsc,
                                           send_to_file, out));
        }
        if (cpus[cpu].lost)
            check_sent(ptcorr_writer_mark_loss(&writers[cpu], cpu_tsc(), send_to_file, out));
    }
    free(writers);
    return summary;
}
