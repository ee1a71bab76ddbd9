/* What the collector needs of its board. model.c stands in for it under QEMU. */

#ifndef HARDWARE_H
#define HARDWARE_H

#include <stdbool.h>

#include <ptcorr.h>

enum { SINK_SIZE = 512 };

/* The memory of a sink that works like an ETF: a circular buffer with two pointers and a Full bit. */
extern uint8_t sink_memory[SINK_SIZE];

/* How the traced CPU keeps time, and the guests' offsets that its hypervisor has told us. */
extern const ptcorr_config traced_cpu;
extern const ptcorr_writer_setup traced_machine;
extern const ptcorr_offset known_offsets[];
extern const size_t known_offset_count;

/* Lets the sink capture for a while, then stops it and reads its registers. False when tracing is over. */
bool sink_capture(ptcorr_sink_registers *registers);

/* A ptcorr_send_fn. */
int32_t uplink_send(void *context, const uint8_t *bytes, size_t length);

#endif
