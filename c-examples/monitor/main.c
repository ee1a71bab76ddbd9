/* Stands in for a hypervisor: it replays a simulated run to the monitor. */

#include "board.h"
#include "monitor.h"
#include "print.h"

/* The hypervisor wrote this TSC offset when the trace was this long. */
struct offset_write {
    size_t trace_length;
    uint64_t vmcs, offset;
};

/* Defines traced_cpu, trace, offset_writes and pkvm_events. */
#include "monitor.inc"

#define COUNT(array) (sizeof(array) / sizeof *(array))

bool succeeded(ptcorr_status status)
{
    if (status < 0) {
        print(ptcorr_status_string(status));
        print("\n");
    }
    return status >= 0;
}

static bool replay_trace(void)
{
    size_t taken = 0;
    for (const struct offset_write *write = offset_writes; write < offset_writes + COUNT(offset_writes); write++) {
        if (!exits_take_trace(trace + taken, write->trace_length - taken) ||
            !exits_set_offset(write->vmcs, write->offset))
            return false;
        taken = write->trace_length;
    }
    return exits_take_trace(trace + taken, sizeof trace - taken);
}

static bool replay_pkvm_events(void)
{
    for (size_t i = 0; i < COUNT(pkvm_events); i++)
        if (!slices_take_event(&pkvm_events[i]))
            return false;
    return true;
}

int main(void)
{
    print("monitor at ");
    print(board_privilege());
    print("\n");
    bool done = exits_start(&traced_cpu) && replay_trace() && exits_finish() && slices_start() && replay_pkvm_events();
    return done ? 0 : 1;
}
