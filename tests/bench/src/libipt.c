/* The checksum of decoders.rs, by libipt. */

#include <intel-pt.h>

uint64_t libipt_checksum(uint8_t *trace, size_t len)
{
    struct pt_config config;
    struct pt_packet_decoder *decoder;
    struct pt_packet packet;
    uint64_t sum = 0;

    pt_config_init(&config);
    config.begin = trace;
    config.end = trace + len;
    decoder = pt_pkt_alloc_decoder(&config);
    if (!decoder)
        return 0;
    pt_pkt_sync_set(decoder, 0);
    while (pt_pkt_next(decoder, &packet, sizeof packet) >= 0) {
        switch (packet.type) {
        case ppt_tnt_8:
        case ppt_tnt_64:
            sum += packet.payload.tnt.payload + packet.payload.tnt.bit_size;
            break;
        case ppt_tip:
        case ppt_tip_pge:
        case ppt_tip_pgd:
        case ppt_fup:
            sum += packet.payload.ip.ip;
            break;
        case ppt_cyc:
            sum += packet.payload.cyc.value;
            break;
        case ppt_mtc:
            sum += packet.payload.mtc.ctc;
            break;
        case ppt_tsc:
            sum += packet.payload.tsc.tsc;
            break;
        default:
            break;
        }
    }
    pt_pkt_free_decoder(decoder);
    return sum;
}
