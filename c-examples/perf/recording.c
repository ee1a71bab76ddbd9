/* Lists the trace buffers of a perf.data, with libptcorr's reader. */

#include "recording.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { AUX_TRUNCATED = 1, AUX_OVERWRITE = 2, MAX_PADDING = 7 };

/* Trace from one CPU or thread. With no bytes, it marks a loss at its AUX offset instead. */
struct piece {
    uint32_t owner;
    bool is_sample;
    uint64_t aux_offset;
    ptcorr_buffer buffer;
};

struct survey {
    const uint8_t *bytes;
    ptcorr_perf_file file;
    ptcorr_perf_pt pt;
    struct piece *pieces;
    size_t count, capacity;
};

void *resize_or_exit(void *items, size_t count, size_t item_size)
{
    if (count >= SIZE_MAX / item_size || !(items = realloc(items, (count + 1) * item_size))) {
        fputs("ptcorr: out of memory\n", stderr);
        exit(1);
    }
    return items;
}

static void add_piece(struct survey *survey, const ptcorr_perf_record *record, struct piece piece)
{
    bool per_cpu = survey->pt.flags & PTCORR_PERF_TRACE_PER_CPU;
    bool snapshot = piece.is_sample || survey->pt.flags & PTCORR_PERF_TRACE_SNAPSHOT;
    piece.owner = per_cpu ? record->cpu : record->tid;
    piece.buffer.size = sizeof piece.buffer;
    piece.buffer.flags = (snapshot ? PTCORR_BUFFER_SNAPSHOT : 0) | (per_cpu ? 0 : PTCORR_BUFFER_PER_THREAD);
    if (survey->count == survey->capacity) {
        survey->capacity = 2 * survey->capacity + 64;
        survey->pieces = resize_or_exit(survey->pieces, survey->capacity, sizeof piece);
    }
    survey->pieces[survey->count++] = piece;
}

static void note_record(struct survey *survey, const ptcorr_perf_reader *reader, const ptcorr_perf_record *record)
{
    struct piece piece = {0};
    ptcorr_perf_sample sample;

    if (record->kind == PTCORR_PERF_RECORD_AUXTRACE && record->data_length) {
        piece.aux_offset = record->values[0];
        piece.buffer.reference = record->values[1];
        piece.buffer.bytes = survey->bytes + record->data_offset;
        piece.buffer.len = record->data_length;
    } else if (record->kind == PTCORR_PERF_RECORD_AUX && !(survey->pt.flags & PTCORR_PERF_TRACE_SNAPSHOT) &&
               (record->values[2] & (AUX_TRUNCATED | AUX_OVERWRITE)) == AUX_TRUNCATED) {
        piece.aux_offset = record->values[0] + record->values[1];
    } else if (record->kind == PTCORR_PERF_RECORD_SAMPLE &&
               ptcorr_perf_reader_get_sample(reader, &sample, sizeof sample) == PTCORR_OK && sample.aux_length) {
        piece.is_sample = true;
        piece.buffer.bytes = survey->bytes + sample.aux_offset;
        piece.buffer.len = sample.aux_length;
        if (record->time_ns)
            ptcorr_perf_file_ns_to_tsc(&survey->file, record->time_ns, &piece.buffer.reference);
    } else {
        return;
    }
    add_piece(survey, record, piece);
}

static bool walk(struct survey *survey, uint64_t *start_tsc)
{
    ptcorr_perf_reader reader;
    ptcorr_perf_record record;
    ptcorr_status status;
    uint64_t earliest_ns = UINT64_MAX;

    ptcorr_perf_reader_init(&reader, sizeof reader, &survey->file);
    while ((status = ptcorr_perf_reader_next(&reader, &record, sizeof record)) == PTCORR_OK) {
        if (record.flags & PTCORR_PERF_IS_COMPRESSED) {
            fputs("ptcorr: the recording is compressed; expand it with `perf inject -i IN -o OUT`\n", stderr);
            return false;
        }
        if (record.time_ns && record.time_ns < earliest_ns)
            earliest_ns = record.time_ns;
        note_record(survey, &reader, &record);
    }
    if (status < 0) {
        fprintf(stderr, "ptcorr: the record at file offset %#" PRIx64 " is malformed\n", record.offset);
        return false;
    }
    if (earliest_ns != UINT64_MAX)
        ptcorr_perf_file_ns_to_tsc(&survey->file, earliest_ns, start_tsc);
    return true;
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_queues(const struct piece *a, const struct piece *b)
{
    return a->owner != b->owner ? COMPARE(a->owner, b->owner) : COMPARE(a->is_sample, b->is_sample);
}

/* Each queue's losses come first, then its trace in file order; samples go by time. */
static int compare_pieces(const void *left, const void *right)
{
    const struct piece *a = left, *b = right;
    if (compare_queues(a, b))
        return compare_queues(a, b);
    if (a->is_sample && a->buffer.reference != b->buffer.reference)
        return COMPARE(a->buffer.reference, b->buffer.reference);
    if (a->buffer.bytes != b->buffer.bytes)
        return COMPARE((uintptr_t)a->buffer.bytes, (uintptr_t)b->buffer.bytes);
    return COMPARE(a->aux_offset, b->aux_offset);
}

/* perf pads a buffer to 8 bytes, even in the middle of a packet. The next buffer's offset shows by how much. */
static void trim_padding(struct piece *piece, uint64_t next_aux_offset)
{
    uint64_t excess = piece->aux_offset + piece->buffer.len - next_aux_offset;
    if (excess <= MAX_PADDING && excess < piece->buffer.len)
        piece->buffer.len -= excess;
}

/* Appends the buffers of one queue, cutting them where trace was lost. */
static void add_queue(struct recording *recording, struct piece *first, struct piece *end, uint64_t queue)
{
    struct piece *loss = first;
    while (first < end && !first->buffer.bytes)
        first++;
    for (struct piece *piece = first; piece < end; piece++) {
        bool continuous = !(piece->buffer.flags & PTCORR_BUFFER_SNAPSHOT);
        if (continuous && piece + 1 < end)
            trim_padding(piece, piece[1].aux_offset);

        ptcorr_buffer rest = piece->buffer;
        uint64_t at = piece->aux_offset;
        rest.queue = queue;
        if (continuous && piece > first && piece[-1].aux_offset + piece[-1].buffer.len != at)
            rest.flags |= PTCORR_BUFFER_LOST_BEFORE;
        for (; loss < first && loss->aux_offset < at + rest.len; loss++) {
            if (loss->aux_offset > at) {
                ptcorr_buffer *head = &recording->buffers[recording->buffer_count++];
                *head = rest;
                head->len = loss->aux_offset - at;
                rest.bytes += head->len;
                rest.len -= head->len;
                at = loss->aux_offset;
            }
            rest.flags |= PTCORR_BUFFER_LOST_BEFORE;
        }
        recording->buffers[recording->buffer_count++] = rest;
    }
}

static void add_queues(struct recording *recording, struct piece *pieces, size_t count)
{
    qsort(pieces, count, sizeof *pieces, compare_pieces);
    recording->buffers = resize_or_exit(NULL, count, sizeof *recording->buffers);
    for (size_t first = 0, end = 0, queue = 0; first < count; first = end) {
        while (end < count && !compare_queues(&pieces[first], &pieces[end]))
            end++;
        add_queue(recording, pieces + first, pieces + end, queue++);
    }
}

bool recording_read(const uint8_t *bytes, size_t length, struct recording *recording)
{
    struct survey survey = {.bytes = bytes};
    ptcorr_status status = ptcorr_perf_file_init(&survey.file, sizeof survey.file, bytes, length, NULL);
    if (status != PTCORR_OK) {
        fprintf(stderr, "ptcorr: cannot read the recording's header: %s\n", ptcorr_status_string(status));
        return false;
    }
    if (ptcorr_perf_file_get_pt(&survey.file, &survey.pt, sizeof survey.pt) != PTCORR_OK ||
        !(survey.pt.flags & PTCORR_PERF_TRACE_TSC)) {
        fputs("ptcorr: the recording has no Intel PT timestamps; record with -e intel_pt/tsc=1/\n", stderr);
        return false;
    }

    ptcorr_config config = {
        .size = sizeof config,
        .flags = PTCORR_CONFIG_VERIFY | (survey.pt.flags & PTCORR_PERF_TRACE_MTC ? PTCORR_CONFIG_MTC : 0),
        .tsc_ticks = survey.pt.tsc_ctc_numerator,
        .ctc_ticks = survey.pt.tsc_ctc_denominator,
        .mtc_period = (uint16_t)survey.pt.mtc_period,
        .max_non_turbo_ratio = (uint16_t)survey.pt.max_non_turbo_ratio,
        .max_clocks = 1 << 14,
    };
    bool walked = walk(&survey, &config.start_tsc);
    *recording = (struct recording){.config = config};
    if (walked && survey.count)
        add_queues(recording, survey.pieces, survey.count);
    free(survey.pieces);
    return walked;
}
