/* Corrects one CPU's trace with the offsets that the hypervisor knows, and prints its timeline. */

#include "monitor.h"
#include "print.h"

enum { CHUNK_SIZE = 1024, MAX_VCPUS = 16, EVENTS_AT_ONCE = 8 };

static ptcorr_live live;
static ptcorr_vmcs_entry vcpus[MAX_VCPUS];
static ptcorr_vmx_tracker tracker;
static uint8_t window[PTCORR_LIVE_HOLD_BACK + CHUNK_SIZE];
static size_t window_length;

static void print_event(const ptcorr_vmx_event *event)
{
    const char *name;
    if (event->kind != PTCORR_VMX_ENTRY && event->kind != PTCORR_VMX_EXIT && !(event->flags & PTCORR_VMX_IS_GAP))
        return;
    if (ptcorr_vmx_value_name(PTCORR_VMX_NAME_KIND, event->kind, &name) == PTCORR_OK)
        print(name);
    if (event->flags & PTCORR_VMX_HAS_TSC)
        print_hex(" tsc=", event->tsc);
    if (event->flags & PTCORR_VMX_HAS_VMCS)
        print_hex(" vmcs=", event->vmcs);
    if (event->flags & PTCORR_VMX_HAS_GUEST_IP)
        print_hex(" ip=", event->guest_ip);
    if (event->flags & PTCORR_VMX_HAS_EXIT_REASON &&
        ptcorr_vmx_value_name(PTCORR_VMX_NAME_EXIT_REASON, event->exit_reason, &name) == PTCORR_OK) {
        print(" reason=");
        print(name);
    }
    print("\n");
}

static bool print_timeline(const uint8_t *bytes, size_t length)
{
    ptcorr_status status;
    do {
        ptcorr_vmx_event events[EVENTS_AT_ONCE];
        size_t consumed, count;
        status = ptcorr_vmx_tracker_feed(&tracker, bytes, length, &consumed, events, sizeof *events,
                                         EVENTS_AT_ONCE, &count);
        if (!succeeded(status))
            return false;
        for (size_t i = 0; i < count; i++)
            print_event(&events[i]);
        bytes += consumed;
        length -= consumed;
    } while (status == PTCORR_AGAIN);
    return true;
}

/* Only final bytes go to the tracker, which needs host time. */
static bool correct_window(uint32_t flags)
{
    size_t final;
    if (!succeeded(ptcorr_live_rewrite(&live, vcpus, MAX_VCPUS, window, window_length, flags, &final)) ||
        !print_timeline(window, final))
        return false;
    window_length -= final;
    for (size_t i = 0; i < window_length; i++)
        window[i] = window[final + i];
    return true;
}

bool exits_start(const ptcorr_config *cpu)
{
    const ptcorr_vmx_config timing = {
        .size = sizeof timing,
        .tsc_ticks = cpu->tsc_ticks,
        .ctc_ticks = cpu->ctc_ticks,
        .mtc_period = cpu->mtc_period,
        .max_non_turbo_ratio = cpu->max_non_turbo_ratio,
    };
    return succeeded(ptcorr_live_init(&live, sizeof live, cpu)) &&
           succeeded(ptcorr_vmx_tracker_init(&tracker, sizeof tracker, &timing)) &&
           succeeded(ptcorr_vmx_tracker_set_reference(&tracker, cpu->start_tsc));
}

bool exits_set_offset(uint64_t vmcs, uint64_t offset)
{
    const ptcorr_offset clock = {.size = sizeof clock, .vmcs = vmcs, .offset = offset};
    return succeeded(ptcorr_vmcs_table_give(vcpus, MAX_VCPUS, &clock));
}

bool exits_take_trace(const uint8_t *bytes, size_t length)
{
    for (const uint8_t *end = bytes + length; bytes < end;) {
        while (bytes < end && window_length < sizeof window)
            window[window_length++] = *bytes++;
        if (!correct_window(0))
            return false;
    }
    return true;
}

bool exits_finish(void)
{
    ptcorr_live_counts counts;
    if (!correct_window(PTCORR_LIVE_FLUSH) || !succeeded(ptcorr_vmx_tracker_finish(&tracker)) ||
        !print_timeline(NULL, 0) || !succeeded(ptcorr_live_get_counts(&live, &counts, sizeof counts)))
        return false;
    print_decimal("stamps rewritten=", counts.rewritten);
    print_decimal(" unsolved=", counts.unsolved);
    print_decimal(" contradictions=", counts.contradictions);
    print("\n");
    return true;
}
