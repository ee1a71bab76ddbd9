/* Pairs one CPU's pKVM events into slices, and prints each with its cause. */

#include "monitor.h"
#include "print.h"

static ptcorr_pkvm_tracker tracker;

static void print_name(uint32_t what, uint64_t value)
{
    const char *name;
    if (ptcorr_pkvm_value_name(what, value, &name) == PTCORR_OK) {
        print(" ");
        print(name);
    }
}

static void print_cause(const ptcorr_pkvm_body *cause)
{
    const char *name;
    print_name(PTCORR_PKVM_NAME_KIND, cause->kind);
    for (uint32_t i = 0; ptcorr_pkvm_argument_name(cause->kind, i, &name) == PTCORR_OK; i++) {
        print(" ");
        print(name);
        print_hex("=", cause->arguments[i]);
    }
    if (cause->kind == PTCORR_PKVM_HOST_SMC)
        print_name(PTCORR_PKVM_NAME_SMCCC_CALL, cause->arguments[0]);
    if (cause->kind == PTCORR_PKVM_HOST_MEM_ABORT)
        print_name(PTCORR_PKVM_NAME_ESR_CLASS, cause->arguments[0]);
}

bool slices_start(void)
{
    return succeeded(ptcorr_pkvm_tracker_init(&tracker, sizeof tracker));
}

bool slices_take_event(const ptcorr_pkvm_event *event)
{
    ptcorr_pkvm_slice slice;
    ptcorr_status status = ptcorr_pkvm_tracker_feed(&tracker, event, &slice, sizeof slice);
    if (status == PTCORR_OK) {
        print_decimal("hyp start_ns=", slice.start_ns);
        print_decimal(" duration_ns=", slice.end_ns - slice.start_ns);
        if (slice.detail_count)
            print_cause(&slice.details[slice.detail_count - 1]);
        print("\n");
    }
    return succeeded(status);
}
