/* A sink that replays a simulated trace in bursts, and an uplink to the file collector.data on QEMU's host. */

#include "hardware.h"
#include "semihosting.h"

/* Defines traced_cpu, traced_machine, known_offsets, trace and bursts. */
#include "collector.inc"

#define COUNT(array) (sizeof(array) / sizeof *(array))

const size_t known_offset_count = COUNT(known_offsets);
uint8_t sink_memory[SINK_SIZE];

bool sink_capture(ptcorr_sink_registers *registers)
{
    static size_t next_burst, written;
    if (next_burst == COUNT(bursts))
        return false;

    size_t start = written, length = bursts[next_burst++];
    for (; written < start + length; written++)
        sink_memory[written % SINK_SIZE] = trace[written];
    *registers = (ptcorr_sink_registers){
        .size = sizeof *registers,
        .flags = length >= SINK_SIZE ? PTCORR_SINK_FULL : 0,
        .read = start % SINK_SIZE,
        .write = written % SINK_SIZE,
    };
    return true;
}

int32_t uplink_send(void *context, const uint8_t *bytes, size_t length)
{
    enum { WRITE_BINARY = 5 };
    static const char name[] = "collector.data";
    static intptr_t file = -1;

    (void)context;
    if (file == -1)
        file = semihosting_call(SYS_OPEN, (uintptr_t)(uintptr_t[]){(uintptr_t)name, WRITE_BINARY, sizeof name - 1});
    return file == -1 ||
           semihosting_call(SYS_WRITE, (uintptr_t)(uintptr_t[]){(uintptr_t)file, (uintptr_t)bytes, length}) != 0;
}
