/* The calls that a hypervisor makes into its monitor, for one CPU. Each returns false on a failure. */

#ifndef MONITOR_H
#define MONITOR_H

#include <stdbool.h>

#include <ptcorr.h>

/* Intel PT: prints each VM entry and exit in host time. */
bool exits_start(const ptcorr_config *cpu);
/* Call it whenever the hypervisor writes a TSC offset, after passing on the trace up to that moment. */
bool exits_set_offset(uint64_t vmcs, uint64_t offset);
bool exits_take_trace(const uint8_t *bytes, size_t length);
bool exits_finish(void);

/* pKVM: prints each stay in the hypervisor. */
bool slices_start(void);
bool slices_take_event(const ptcorr_pkvm_event *event);

/* Prints an error status. */
bool succeeded(ptcorr_status status);

#endif
