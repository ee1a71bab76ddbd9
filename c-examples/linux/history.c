#include "history.h"

#include <stdlib.h>

struct aux_record {
    struct perf_event_header header;
    uint64_t offset, size, flags;
};

void history_start(struct history *history)
{
    const ptcorr_ring_config config = {
        .size = sizeof config,
        .mode = history->overwrite ? PTCORR_RING_SNAPSHOT_WRAPPING : PTCORR_RING_NORMAL,
        .ring_size = history->event.page->aux_size,
    };
    check(ptcorr_ring_reader_init(&history->reader, sizeof history->reader, &config));
    event_switch(&history->event, true);
}

/* Copies the trace up to `head` into a new block, and gives the ring's new tail. */
static uint64_t take(struct history *history, uint64_t head)
{
    const uint8_t *ring = history->event.trace;
    size_t ring_size = history->event.page->aux_size;
    ptcorr_ring_window window;
    check(ptcorr_ring_reader_read(&history->reader, ring, ring_size, head, &window, sizeof window));
    history->lost |= (window.flags & PTCORR_WINDOW_GAP) != 0;
    if (window.len == 0)
        return window.tail;

    struct block *block = malloc(sizeof *block + window.len);
    if (!block)
        fail("keeping the trace");
    *block = (struct block){.tsc = cpu_tsc(), .lost_before = history->lost, .len = window.len};
    check(ptcorr_ring_reader_copy(&history->reader, ring, ring_size, block->bytes, block->len));
    *(history->newest ? &history->newest->next : &history->oldest) = block;
    history->newest = block;
    history->lost = false;
    return window.tail;
}

/* Gives the start of the next record, which may lie across the end of its ring. */
static bool next_record(const struct event *event, struct aux_record *record)
{
    struct perf_event_mmap_page *page = event->page;
    uint64_t tail = page->data_tail, unread = __atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE) - tail;
    if (unread == 0)
        return false;
    for (size_t i = 0; i < sizeof *record && i < unread; i++)
        ((uint8_t *)record)[i] = event->records[(tail + i) % page->data_size];
    __atomic_store_n(&page->data_tail, tail + record->header.size, __ATOMIC_RELEASE);
    return true;
}

/*
 * A full ring stops tracing, and its head shows no gap: only an AUX record with TRUNCATED tells. Tracing stays
 * off until we switch it on, so no trace can follow a loss that we have not yet heard of.
 */
static void drain(struct history *history)
{
    struct perf_event_mmap_page *page = history->event.page;
    uint64_t tail = page->aux_tail;
    bool stopped = false;
    for (struct aux_record record = {0}; next_record(&history->event, &record);) {
        if (record.header.type == PERF_RECORD_AUX && record.flags & PERF_AUX_FLAG_TRUNCATED) {
            if (record.offset + record.size > tail)
                tail = take(history, record.offset + record.size);
            history->lost = stopped = true;
        }
    }
    tail = take(history, __atomic_load_n(&page->aux_head, __ATOMIC_ACQUIRE));
    __atomic_store_n(&page->aux_tail, tail, __ATOMIC_RELEASE);
    if (stopped)
        event_switch(&history->event, true);
}

/* The head is valid, and the ring at rest, only while tracing is off. */
static void snapshot(struct history *history)
{
    event_switch(&history->event, false);
    for (struct aux_record record = {0}; next_record(&history->event, &record);)
        continue;
    take(history, __atomic_load_n(&history->event.page->aux_head, __ATOMIC_ACQUIRE));
    event_switch(&history->event, true);
}

void history_update(struct history *history)
{
    (history->overwrite ? snapshot : drain)(history);
}

void history_expire(struct history *history, uint64_t tsc)
{
    /* One block from before that time stays, for its last PSB. */
    while (history->oldest && history->oldest->next && history->oldest->next->tsc < tsc) {
        struct block *expired = history->oldest;
        history->oldest = expired->next;
        free(expired);
    }
}

void history_free(struct history *history)
{
    history_expire(history, UINT64_MAX);
    free(history->oldest);
    history->oldest = history->newest = NULL;
}
