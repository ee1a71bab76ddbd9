/*
 * Firmware that collects another CPU's Intel PT trace and sends it on as a perf.data in host time:
 *
 *   sink --drain--> ring --a chunk at a time--> window --forward pass--> writer --> uplink
 *
 * All its memory is static.
 */

#include "board.h"
#include "hardware.h"
#include "log.h"

enum { RING_SIZE = 1000, CHUNK_SIZE = 384, MAX_VCPUS = 8 };

#define TRY(call)                          \
    do {                                   \
        ptcorr_status status = (call);     \
        if (status != PTCORR_OK) {         \
            log_failure(__LINE__, status); \
            return false;                  \
        }                                  \
    } while (0)

static ptcorr_sink sink;
static uint8_t ring[RING_SIZE];
static ptcorr_ring_writer ring_writer;
static ptcorr_ring_reader reader;
static uint64_t tail;

static ptcorr_live live;
static ptcorr_vmcs_entry vcpus[MAX_VCPUS];
/* The bytes that a later packet may still change, then the next chunk. */
static uint8_t window[PTCORR_LIVE_HOLD_BACK + CHUNK_SIZE];
static size_t window_length;

static ptcorr_writer recording;

static bool set_up(void)
{
    const ptcorr_sink_config sink_config = {
        .size = sizeof sink_config, .kind = PTCORR_SINK_ETF, .mode = PTCORR_RING_NORMAL, .capacity = SINK_SIZE};
    const ptcorr_ring_config ring_config = {
        .size = sizeof ring_config, .mode = PTCORR_RING_NORMAL, .ring_size = RING_SIZE, .limit = CHUNK_SIZE};

    TRY(ptcorr_sink_init(&sink, sizeof sink, &sink_config));
    TRY(ptcorr_ring_writer_init(&ring_writer, sizeof ring_writer, RING_SIZE, 0));
    TRY(ptcorr_ring_reader_init(&reader, sizeof reader, &ring_config));
    TRY(ptcorr_live_init(&live, sizeof live, &traced_cpu));
    TRY(ptcorr_writer_init(&recording, sizeof recording, 1, &traced_cpu, &traced_machine, uplink_send, NULL));
    for (size_t i = 0; i < known_offset_count; i++)
        TRY(ptcorr_vmcs_table_give(vcpus, MAX_VCPUS, &known_offsets[i]));
    return true;
}

/* Corrects the window, sends the part that is final, and keeps the rest. */
static bool forward(uint32_t flags)
{
    size_t final;
    TRY(ptcorr_live_rewrite(&live, vcpus, MAX_VCPUS, window, window_length, flags, &final));
    TRY(ptcorr_writer_write(&recording, window, final, 0, uplink_send, NULL));
    window_length -= final;
    for (size_t i = 0; i < window_length; i++)
        window[i] = window[final + i];
    return true;
}

static bool empty_ring(void)
{
    uint64_t head;
    TRY(ptcorr_ring_writer_head(&ring_writer, &head));
    while (tail != head) {
        ptcorr_ring_window chunk;
        TRY(ptcorr_ring_reader_read(&reader, NULL, 0, head, &chunk, sizeof chunk));
        TRY(ptcorr_ring_reader_copy(&reader, ring, RING_SIZE, window + window_length, CHUNK_SIZE));
        window_length += chunk.len;
        tail = chunk.tail;
        if (!forward(0))
            return false;
    }
    return true;
}

static bool collect(void)
{
    ptcorr_sink_registers registers;
    while (sink_capture(&registers)) {
        ptcorr_drain drain;
        TRY(ptcorr_sink_drain(&sink, &ring_writer, &registers, sink_memory, SINK_SIZE, tail, ring, RING_SIZE, &drain,
                              sizeof drain));
        /* The ring was empty, so the loss lies just after the window. */
        if (drain.flags & PTCORR_DRAIN_BARRIER) {
            log_loss(tail, drain.lost);
            if (!forward(PTCORR_LIVE_FLUSH))
                return false;
            TRY(ptcorr_writer_mark_loss(&recording, 0, uplink_send, NULL));
        }
        if (!empty_ring())
            return false;
    }
    return forward(PTCORR_LIVE_FLUSH);
}

static bool report(void)
{
    ptcorr_offset vcpu;
    for (size_t i = 0; ptcorr_vmcs_table_get(vcpus, MAX_VCPUS, i, &vcpu, sizeof vcpu) == PTCORR_OK; i++)
        log_vcpu(&vcpus[i]);

    ptcorr_live_counts counts;
    TRY(ptcorr_live_get_counts(&live, &counts, sizeof counts));
    log_totals(&counts);
    return true;
}

int main(void)
{
    return set_up() && collect() && report() ? 0 : 1;
}
