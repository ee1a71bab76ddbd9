/* Starts a Cortex-M4 on QEMU's mps2-an386 board. Any fault ends the run as a failure. */

#include <stddef.h>

#include "board.h"
#include "semihosting.h"

#define CPACR (*(volatile uint32_t *)0xe000ed88)

enum { FPU_FULL_ACCESS = 0xf << 20, APPLICATION_EXIT = 0x20026, RUN_TIME_ERROR = 0x20023 };

extern char data_in_flash[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];

void *memcpy(void *to, const void *from, size_t length);
void *memset(void *to, int byte, size_t length);

/* The Arm ABI's names for the same work, which the compiler calls instead. */
void __aeabi_memcpy(void *to, const void *from, size_t length) { memcpy(to, from, length); }
void __aeabi_memclr(void *to, size_t length) { memset(to, 0, length); }
void __aeabi_memcpy4(void *, const void *, size_t) __attribute__((alias("__aeabi_memcpy")));
void __aeabi_memcpy8(void *, const void *, size_t) __attribute__((alias("__aeabi_memcpy")));
void __aeabi_memclr4(void *, size_t) __attribute__((alias("__aeabi_memclr")));
void __aeabi_memclr8(void *, size_t) __attribute__((alias("__aeabi_memclr")));

static void fail(void)
{
    semihosting_call(SYS_EXIT, RUN_TIME_ERROR);
}

void start(void)
{
    /* Hard-float code may move data through the FPU's registers. */
    CPACR |= FPU_FULL_ACCESS;
    __asm__ volatile("dsb; isb" ::: "memory");
    memcpy(data_start, data_in_flash, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    semihosting_call(SYS_EXIT, main() == 0 ? APPLICATION_EXIT : RUN_TIME_ERROR);
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*reset)(void), (*nmi)(void), (*hard_fault)(void);
} vectors = {stack_top, start, fail, fail};
