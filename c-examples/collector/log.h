/* Messages through defmt. They are defined in log/src/lib.rs. */

#ifndef LOG_H
#define LOG_H

#include <ptcorr.h>

void log_loss(uint64_t offset, uint64_t at_least);
void log_vcpu(const ptcorr_vmcs_entry *vcpu);
void log_totals(const ptcorr_live_counts *counts);
void log_failure(uint32_t line, int32_t status);

#endif
