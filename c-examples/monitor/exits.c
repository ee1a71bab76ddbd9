/* Turns one CPU's raw trace into a timeline in host time, and keeps totals for each vCPU. */

#include "monitor.h"
#include "print.h"

enum { MAX_VCPUS = 16, MAX_EXITS_BETWEEN_FEEDS = 64, EVENTS_AT_ONCE = 4 };

static ptcorr_monitor monitor;
static ptcorr_exit_note notes[MAX_EXITS_BETWEEN_FEEDS];
/* The monitors of all CPUs would share these two, under a lock. */
static ptcorr_vmcs_entry clocks[MAX_VCPUS];
static ptcorr_vcpu_totals totals[MAX_VCPUS];

static void print_reason(const char *label, uint32_t reason)
{
    const char *name;
    if (ptcorr_vmx_value_name(PTCORR_VMX_NAME_EXIT_REASON, reason, &name) == PTCORR_OK) {
        print(label);
        print(name);
    } else {
        print_decimal(label, reason);
    }
}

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
    if (event->flags & PTCORR_VMX_HAS_EXIT_REASON)
        print_reason(" reason=", event->exit_reason);
    print("\n");
}

static void print_totals(const ptcorr_vcpu_totals *vcpu)
{
    print_hex("vCPU ", vcpu->vmcs);
    print_decimal(" ends: exits=", vcpu->exits);
    print_decimal(" guest_ticks=", vcpu->guest_ticks);
    print("\n");
    for (uint32_t reason = 0; reason < PTCORR_EXIT_REASONS; reason++) {
        if (vcpu->exits_by_reason[reason]) {
            print_reason("  ", reason);
            print_decimal(": ", vcpu->exits_by_reason[reason]);
            print("\n");
        }
    }
    for (uint32_t bits = 0; bits < PTCORR_LATENCY_BUCKETS; bits++) {
        if (vcpu->latencies[bits]) {
            print_decimal("  latency from ", (1ull << bits) / 2);
            print_decimal(" ticks: ", vcpu->latencies[bits]);
            print("\n");
        }
    }
}

static bool feed(const uint8_t *bytes, size_t length)
{
    ptcorr_status status;
    size_t taken = 0;
    do {
        ptcorr_vmx_event events[EVENTS_AT_ONCE];
        size_t consumed, count;
        status = ptcorr_monitor_feed(&monitor, length ? bytes + taken : NULL, length - taken, &consumed, events,
                                     sizeof *events, EVENTS_AT_ONCE, &count);
        if (!succeeded(status))
            return false;
        for (size_t i = 0; i < count; i++)
            print_event(&events[i]);
        taken += consumed;
    } while (status == PTCORR_AGAIN);
    return true;
}

bool exits_start(const ptcorr_config *cpu)
{
    const ptcorr_monitor_tables tables = {
        .size = sizeof tables,
        .clocks = clocks,
        .clocks_len = MAX_VCPUS,
        .totals = totals,
        .totals_len = MAX_VCPUS,
        .notes = notes,
        .notes_len = MAX_EXITS_BETWEEN_FEEDS,
    };
    return succeeded(ptcorr_monitor_init(&monitor, sizeof monitor, cpu, &tables));
}

bool exits_set_offset(uint64_t vmcs, uint64_t offset)
{
    const ptcorr_offset clock = {.size = sizeof clock, .vmcs = vmcs, .offset = offset};
    return succeeded(ptcorr_vmcs_table_give(clocks, MAX_VCPUS, &clock));
}

bool exits_note_reason(uint64_t tsc, uint64_t vmcs, uint32_t reason, uint64_t qualification)
{
    return succeeded(ptcorr_monitor_note_exit(&monitor, tsc, vmcs, reason, qualification));
}

bool exits_take_trace(const uint8_t *bytes, size_t length, uint64_t tsc)
{
    return succeeded(ptcorr_monitor_set_reference(&monitor, tsc)) && feed(bytes, length);
}

bool exits_end_vcpu(uint64_t vmcs)
{
    for (size_t i = 0; i < MAX_VCPUS; i++)
        if (totals[i].vmcs == vmcs && totals[i].exits)
            print_totals(&totals[i]);
    return succeeded(ptcorr_monitor_forget(&monitor, vmcs));
}

bool exits_finish(void)
{
    ptcorr_live_counts counts;
    if (!succeeded(ptcorr_monitor_finish(&monitor)) || !feed(NULL, 0) ||
        !succeeded(ptcorr_monitor_get_counts(&monitor, &counts, sizeof counts)))
        return false;
    print_decimal("guest stamps solved=", counts.rewritten + counts.unchanged);
    print_decimal(" unsolved=", counts.unsolved);
    print_decimal(" contradictions=", counts.contradictions);
    print("\n");
    return true;
}
