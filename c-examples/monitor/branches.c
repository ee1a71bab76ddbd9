/* Follows the guest's instructions, and prints its last branches before each exit. It needs no host code. */

#include "monitor.h"
#include "print.h"

enum { BRANCHES_KEPT = 4, CACHE_SIZE = 4096 };

static ptcorr_flow_code code;
static uint64_t cache[CACHE_SIZE / sizeof(uint64_t)];
static ptcorr_flow_decoder decoder;
static ptcorr_flow_record latest[BRANCHES_KEPT];
static size_t branch_count;

static void print_branch(const ptcorr_flow_record *branch)
{
    print_hex("  ", branch->from);
    print_hex(" -> ", branch->to);
    print(branch->branch_flags & PTCORR_IP_FLAG_CALL     ? " call\n"
          : branch->branch_flags & PTCORR_IP_FLAG_RETURN ? " return\n"
                                                         : " jump\n");
}

static void take_record(const ptcorr_flow_record *record)
{
    if (record->branch_flags & PTCORR_IP_FLAG_VMEXIT) {
        print_hex("last branches before the exit at ", record->from);
        print("\n");
        for (size_t i = branch_count < BRANCHES_KEPT ? 0 : branch_count - BRANCHES_KEPT; i < branch_count; i++)
            print_branch(&latest[i % BRANCHES_KEPT]);
        branch_count = 0;
    } else if (record->flags & PTCORR_FLOW_IS_GAP) {
        branch_count = 0;
    } else if (record->kind == PTCORR_FLOW_BRANCH && record->flags & PTCORR_FLOW_IN_GUEST) {
        latest[branch_count++ % BRANCHES_KEPT] = *record;
    }
}

bool branches_start(const ptcorr_config *cpu, const ptcorr_flow_section *guest_code)
{
    return succeeded(ptcorr_flow_code_from_sections(&code, sizeof code, guest_code, 1, cache, sizeof cache)) &&
           succeeded(ptcorr_flow_init(&decoder, sizeof decoder, cpu, NULL));
}

bool branches_take_trace(const uint8_t *bytes, size_t length)
{
    ptcorr_status status;
    do {
        ptcorr_flow_record record;
        size_t consumed, count;
        status = ptcorr_flow_feed(&decoder, &code, bytes, length, &consumed, &record, sizeof record, 1, &count);
        if (!succeeded(status))
            return false;
        if (count)
            take_record(&record);
        bytes += consumed;
        length -= consumed;
    } while (status == PTCORR_AGAIN);
    return true;
}
