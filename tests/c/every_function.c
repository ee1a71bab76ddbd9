/* Calls each function of the header with arguments that it must refuse. calls.sed lists the calls. */

#include <stdio.h>
#include <string.h>

#include <ptcorr.h>

static uint64_t memory[1024];
static int failures;

static void report(const char *name, const char *fault, ptcorr_status status)
{
    fprintf(stderr, "%s with %s: %s\n", name, fault, ptcorr_status_string(status));
    failures++;
}

#define CALLBACK NULL
#define INTEGER 1

static void null_pointers(void)
{
    ptcorr_status status;
#define POINTER NULL
#define SIZE 512
#define CALL(name, takes_struct, ...) \
    if ((status = name(__VA_ARGS__)) != PTCORR_E_NULL) report(#name, "null pointers", status);
#include "calls.inc"
#undef CALL
#undef POINTER
}

static void misaligned_pointers(void)
{
    ptcorr_status status;
#define POINTER (void *)((char *)memory + 1)
#define CALL(name, takes_struct, ...) \
    if ((status = name(__VA_ARGS__)) != PTCORR_E_ALIGN) report(#name, "misaligned pointers", status);
#include "calls.inc"
#undef CALL
#undef POINTER
#undef SIZE
}

/* Zeroed memory is no state, and no struct or state fits in one byte. */
static void zeroed_and_undersized(void)
{
    ptcorr_status status;
#define POINTER (void *)memory
#define SIZE 1
#define CALL(name, takes_struct, ...)                                        \
    memset(memory, 0, sizeof memory);                                        \
    status = name(__VA_ARGS__);                                              \
    if (takes_struct && status >= 0)                                         \
        report(#name, "zeroed, undersized memory", status);
#include "calls.inc"
}

int main(void)
{
    null_pointers();
    misaligned_pointers();
    zeroed_and_undersized();
    return failures != 0;
}
