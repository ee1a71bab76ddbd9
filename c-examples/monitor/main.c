/* Stands in for a hypervisor: it replays a simulated run to the monitor. */

#include "board.h"
#include "monitor.h"
#include "print.h"

/* What the hypervisor did at some time, when the trace had some length. */
struct deed {
    enum { WRITES_OFFSET, HANDLES_EXIT, ENDS_VCPU } kind;
    size_t trace_length;
    uint64_t tsc, vmcs, offset_or_reason;
};

/* Defines traced_cpu, trace, deeds, guest_code, guest_run and pkvm_events. */
#include "monitor.inc"

/* The most stack that the monitor and the library may take together. */
enum { STACK_BUDGET = 4096, PAINT = 0xa5 };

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
    for (const struct deed *deed = deeds; deed < deeds + COUNT(deeds); deed++) {
        if (deed->kind == HANDLES_EXIT && !exits_note_reason(deed->tsc, deed->vmcs, (uint32_t)deed->offset_or_reason, 0))
            return false;
        if (!exits_take_trace(trace + taken, deed->trace_length - taken, deed->tsc))
            return false;
        taken = deed->trace_length;
        if (deed->kind == WRITES_OFFSET && !exits_set_offset(deed->vmcs, deed->offset_or_reason))
            return false;
        if (deed->kind == ENDS_VCPU && !exits_end_vcpu(deed->vmcs))
            return false;
    }
    return true;
}

static bool replay_pkvm_events(void)
{
    for (size_t i = 0; i < COUNT(pkvm_events); i++)
        if (!slices_take_event(&pkvm_events[i]))
            return false;
    return true;
}

__attribute__((noinline)) static bool replay(void)
{
    return exits_start(&traced_cpu) && replay_trace() && exits_finish() &&
           branches_start(&traced_cpu, &guest_code) && branches_take_trace(guest_run, sizeof guest_run) &&
           slices_start() && replay_pkvm_events();
}

int main(void)
{
    print("monitor at ");
    print(board_privilege());
    print("\n");

    /* Paint the stack that lies beyond the budget, and see whether the paint lasts. */
    volatile uint8_t *beyond = (uint8_t *)__builtin_frame_address(0) - 2 * STACK_BUDGET;
    for (size_t i = 0; i < STACK_BUDGET; i++)
        beyond[i] = PAINT;
    bool done = replay();
    for (size_t i = 0; i < STACK_BUDGET; i++) {
        if (beyond[i] != PAINT) {
            print_decimal("over the stack budget by ", STACK_BUDGET - i);
            print(" bytes\n");
            return 1;
        }
    }
    return done ? 0 : 1;
}
