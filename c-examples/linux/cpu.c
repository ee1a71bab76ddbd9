/* The two instructions that the recorder needs. */

#include <cpuid.h>
#include <x86intrin.h>

#include "event.h"

uint64_t cpu_tsc(void)
{
    /* RDTSC must not run before the load of a ring's head. */
    _mm_lfence();
    return __rdtsc();
}

uint32_t cpu_signature(void)
{
    unsigned eax = 0, ebx, ecx, edx;
    __get_cpuid(1, &eax, &ebx, &ecx, &edx);
    return eax;
}
