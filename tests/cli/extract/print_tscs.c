/* Prints the TSC packets of a raw Intel PT file. Fails unless libipt decodes every byte. */

#include <inttypes.h>
#include <stdio.h>

#include <intel-pt.h>

static uint8_t trace[64 << 20];

int main(int argc, char **argv)
{
    FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
    if (!file)
        return 2;
    size_t size = fread(trace, 1, sizeof(trace), file);
    if (!feof(file))
        return 2;

    struct pt_config config;
    pt_config_init(&config);
    config.begin = trace;
    config.end = trace + size;
    struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(&config);
    if (!decoder)
        return 2;

    struct pt_packet packet;
    int status = pt_pkt_sync_set(decoder, 0);
    while (status >= 0 && (status = pt_pkt_next(decoder, &packet, sizeof(packet))) >= 0) {
        if (packet.type == ppt_tsc)
            printf("%" PRIu64 "\n", packet.payload.tsc.tsc);
    }

    uint64_t offset = 0;
    pt_pkt_get_offset(decoder, &offset);
    if (status == -pte_eos && offset == size)
        return 0;
    fprintf(stderr, "at %#" PRIx64 ": %s\n", offset, pt_errstr(pt_errcode(status)));
    return 1;
}
