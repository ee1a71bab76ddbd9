#ifndef RECORDING_H
#define RECORDING_H

#include <stdbool.h>

#include <ptcorr.h>

/* The Intel PT trace of a perf.data, in the form that ptcorr_batch_run takes. */
struct recording {
    ptcorr_config config;
    ptcorr_buffer *buffers; /* Free it. The buffers point into the file's bytes. */
    size_t buffer_count;
};

/* Returns false after saying why on stderr. */
bool recording_read(const uint8_t *bytes, size_t length, struct recording *recording);

/* As realloc for an array, but ends the program if there is no memory. */
void *resize_or_exit(void *items, size_t count, size_t item_size);

#endif
