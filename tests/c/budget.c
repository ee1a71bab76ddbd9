/* One of each, for budget.py to measure. */

#include <ptcorr.h>

ptcorr_live state_per_cpu;
ptcorr_vmcs_entry table_entry;
