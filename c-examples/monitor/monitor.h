/* The calls that a hypervisor makes into its monitor, for one CPU. Each returns false on a failure. */

#ifndef MONITOR_H
#define MONITOR_H

#include <stdbool.h>

#include <ptcorr.h>

/* Intel PT: prints each VM entry and exit in host time, and each vCPU's totals when it ends. */
bool exits_start(const ptcorr_config *cpu);
/* Call it whenever the hypervisor writes a TSC offset, after passing on the trace up to that moment. */
bool exits_set_offset(uint64_t vmcs, uint64_t offset);
/* Call it from the handler of every exit, before passing on the trace of that exit. */
bool exits_note_reason(uint64_t tsc, uint64_t vmcs, uint32_t reason, uint64_t qualification);
/* `tsc` is the time at which the bytes were taken. */
bool exits_take_trace(const uint8_t *bytes, size_t length, uint64_t tsc);
/* Call it when a vCPU is destroyed, after passing on the trace up to that moment. */
bool exits_end_vcpu(uint64_t vmcs);
bool exits_finish(void);

/* Intel PT with the guest's code: prints the guest's last branches before each exit. */
bool branches_start(const ptcorr_config *cpu, const ptcorr_flow_section *guest_code);
bool branches_take_trace(const uint8_t *bytes, size_t length);

/* pKVM: prints each stay in the hypervisor. */
bool slices_start(void);
bool slices_take_event(const ptcorr_pkvm_event *event);

/* Prints an error status. */
bool succeeded(ptcorr_status status);

#endif
