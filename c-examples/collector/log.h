/* Messages through defmt. They are defined in log/src/lib.rs. */

#ifndef LOG_H
#define LOG_H

#include <stdint.h>

void log_loss(uint64_t offset, uint64_t at_least);
void log_vcpu(uint64_t vmcs, uint64_t offset);
void log_totals(uint64_t bytes, uint64_t rewritten, uint64_t unsolved);
void log_failure(uint32_t line, int32_t status);

#endif
