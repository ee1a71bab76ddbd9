/* What the header's preamble promises about sizes, ranges, state and statuses. */

#include <string.h>

#include <ptcorr.h>

#include "expect.h"

enum { CANARY = 0xa5 };

static const ptcorr_config plain = {.size = sizeof plain};

static int all_are(const uint8_t *bytes, size_t length, uint8_t value)
{
    while (length && bytes[length - 1] == value)
        length--;
    return length == 0;
}

static void each_status_has_its_own_text(void)
{
    for (ptcorr_status a = PTCORR_E_STOPPED; a <= PTCORR_ABSENT; a++)
        for (ptcorr_status b = a + 1; b <= PTCORR_ABSENT + 1; b++)
            EXPECT(strcmp(ptcorr_status_string(a), ptcorr_status_string(b)) != 0);
    EXPECT(strcmp(ptcorr_status_string(INT32_MIN), ptcorr_status_string(INT32_MAX)) == 0);
}

static void a_newer_caller_may_pass_longer_structs(void)
{
    struct {
        ptcorr_config known;
        uint64_t added;
    } config = {.known.size = sizeof config};
    struct {
        ptcorr_live_counts known;
        uint8_t added[16], beyond[16];
    } counts;
    ptcorr_live live;

    memset(&counts, CANARY, sizeof counts);
    EXPECT(ptcorr_live_init(&live, sizeof live, &config.known) == PTCORR_OK);
    EXPECT(ptcorr_live_get_counts(&live, &counts.known, sizeof counts - sizeof counts.beyond) == PTCORR_OK);
    EXPECT(all_are(counts.added, sizeof counts.added, 0));
    EXPECT(all_are(counts.beyond, sizeof counts.beyond, CANARY));
}

static void an_array_is_written_at_the_callers_stride(void)
{
    static const char text[] = "0x10:1,2 -1:3";
    struct {
        ptcorr_offset known;
        uint64_t added;
    } offsets[3];
    size_t count;

    memset(offsets, CANARY, sizeof offsets);
    EXPECT(ptcorr_offsets_parse(text, strlen(text), &offsets->known, sizeof *offsets, 2, &count) == PTCORR_E_SIZE);
    EXPECT(count == 3);
    EXPECT(offsets[1].known.vmcs == 2 && offsets[1].known.offset == 0x10 && offsets[1].added == 0);
    EXPECT(all_are((const uint8_t *)&offsets[2], sizeof *offsets, CANARY));
}

static void values_out_of_range_are_refused(void)
{
    ptcorr_live live;
    ptcorr_vmcs_entry table[1] = {0};
    uint8_t window[1] = {0};
    size_t final;

    EXPECT(ptcorr_live_init(&live, sizeof live - 1, &plain) == PTCORR_E_SIZE);
    EXPECT(ptcorr_live_init(&live, sizeof live, &(ptcorr_config){.size = sizeof plain, .mtc_period = 16}) ==
           PTCORR_E_RANGE);
    EXPECT(ptcorr_live_init(&live, sizeof live, &(ptcorr_config){.size = sizeof plain, .tsc_ticks = 1}) ==
           PTCORR_E_RANGE);
    EXPECT(ptcorr_live_init(&live, sizeof live, &plain) == PTCORR_OK);
    EXPECT(ptcorr_live_rewrite(&live, table, 1, window, 1, 1u << 31, &final) == PTCORR_E_RANGE);
    EXPECT(ptcorr_live_rewrite(&live, table, SIZE_MAX, window, 1, 0, &final) == PTCORR_E_RANGE);
    EXPECT(ptcorr_live_rewrite(&live, table, 1, window, SIZE_MAX, 0, &final) == PTCORR_E_RANGE);
    EXPECT(ptcorr_live_rewrite(&live, NULL, 0, NULL, 0, 0, &final) == PTCORR_OK && final == 0);
}

static void a_full_table_is_reported(void)
{
    ptcorr_vmcs_entry table[1] = {0};
    ptcorr_offset offset = {.size = sizeof offset, .vmcs = 1};

    EXPECT(ptcorr_vmcs_table_give(table, 1, &offset) == PTCORR_OK);
    offset.vmcs = 2;
    EXPECT(ptcorr_vmcs_table_give(table, 1, &offset) == PTCORR_E_TABLE_FULL);
    EXPECT(ptcorr_vmcs_table_get(table, 1, 0, &offset, sizeof offset) == PTCORR_OK && offset.vmcs == 1);
}

static void state_may_move_but_not_change_type(void)
{
    union {
        ptcorr_live live;
        ptcorr_batch batch;
    } first, moved;
    ptcorr_summary summary;

    EXPECT(ptcorr_live_init(&first.live, sizeof first.live, &plain) == PTCORR_OK);
    moved = first;
    memset(&first, CANARY, sizeof first);
    EXPECT(ptcorr_live_set_reference(&moved.live, 1) == PTCORR_OK);
    EXPECT(ptcorr_live_set_reference(&first.live, 1) == PTCORR_E_STATE);
    EXPECT(ptcorr_batch_get_summary(&moved.batch, &summary, sizeof summary) == PTCORR_E_STATE);
}

static void the_library_has_the_headers_version(void)
{
    char text[32];
    snprintf(text, sizeof text, "%d.%d.%d", PTCORR_VERSION_MAJOR, PTCORR_VERSION_MINOR, PTCORR_VERSION_PATCH);
    EXPECT(strcmp(ptcorr_version_string(), text) == 0);
    EXPECT(ptcorr_version() == PTCORR_VERSION);
#if PTCORR_VERSION < 1000
#error the preprocessor cannot compare versions
#endif
}

static void packets_have_names_and_addresses(void)
{
    const uint64_t last = 0xffffffff81234567;
    const char *name;
    uint64_t ip;

    for (uint32_t kind = PTCORR_PACKET_DAMAGE; kind <= PTCORR_PACKET_TRIG; kind++)
        EXPECT(ptcorr_packet_name(kind, &name) == PTCORR_OK);
    EXPECT(ptcorr_packet_name(PTCORR_PACKET_TIP_PGE, &name) == PTCORR_OK && strcmp(name, "TIP.PGE") == 0);
    EXPECT(ptcorr_packet_name(256 + PTCORR_PACKET_TIP, &name) == PTCORR_ABSENT);
    EXPECT(ptcorr_packet_expand_ip(0xbeef, 1, last, &ip) == PTCORR_OK && ip == 0xffffffff8123beef);
    EXPECT(ptcorr_packet_expand_ip(0x800000000010, 3, 0, &ip) == PTCORR_OK && ip == 0xffff800000000010);
    EXPECT(ptcorr_packet_expand_ip(0, 0, last, &ip) == PTCORR_ABSENT);
    EXPECT(ptcorr_packet_expand_ip(0, 5, last, &ip) == PTCORR_E_RANGE);
}

int main(void)
{
    the_library_has_the_headers_version();
    packets_have_names_and_addresses();
    each_status_has_its_own_text();
    a_newer_caller_may_pass_longer_structs();
    an_array_is_written_at_the_callers_stride();
    values_out_of_range_are_refused();
    a_full_table_is_reported();
    state_may_move_but_not_change_type();
    return failures != 0;
}
