/* The latest trace of one CPU, taken from its AUX ring. */

#ifndef HISTORY_H
#define HISTORY_H

#include "event.h"

struct block {
    struct block *next;
    /* A host TSC from after its last byte. */
    uint64_t tsc;
    bool lost_before;
    size_t len;
    uint8_t bytes[];
};

struct history {
    struct event event;
    bool overwrite;
    ptcorr_ring_reader reader;
    /* Trace was lost after the newest block. */
    bool lost;
    struct block *oldest, *newest;
};

/* Call it with `event` open and `overwrite` set. It starts tracing. */
void history_start(struct history *history);
/* Takes the new trace out of the ring, and leaves tracing on. */
void history_update(struct history *history);
/* Frees the blocks that a decoder does not need for the trace from this time on. */
void history_expire(struct history *history, uint64_t tsc);
void history_free(struct history *history);

#endif
