/* libipt's block decoder, with its section cache, as its own ptxed uses it. */

#include <intel-pt.h>

struct peer {
    struct pt_image_section_cache *sections;
    /* The host's and the guests', since their modules share addresses. */
    struct pt_image *images[2];
};

void libipt_open(struct peer *peer)
{
    peer->sections = pt_iscache_alloc(NULL);
    pt_iscache_set_limit(peer->sections, UINT64_MAX);
    peer->images[0] = pt_image_alloc(NULL);
    peer->images[1] = pt_image_alloc(NULL);
}

int libipt_add(struct peer *peer, const char *file, uint64_t offset, uint64_t size, uint64_t address,
               int in_guest)
{
    int id = pt_iscache_add_file(peer->sections, file, offset, size, address);
    uint8_t byte;

    /* The read maps the file, so that decoding does not. */
    if (id < 0 || pt_iscache_read(peer->sections, &byte, 1, id, address) < 0)
        return -1;
    return pt_image_add_cached(peer->images[in_guest], peer->sections, id, NULL);
}

void libipt_close(struct peer *peer)
{
    pt_image_free(peer->images[0]);
    pt_image_free(peer->images[1]);
    pt_iscache_free(peer->sections);
}

/* The number of instructions, or 0 after an error. With `branches`, blocks end at each and are given a time. */
uint64_t libipt_count(struct peer *peer, uint8_t *trace, size_t len, const uint32_t timing[4], int branches)
{
    struct pt_config config;
    struct pt_block_decoder *decoder;
    struct pt_block block;
    struct pt_event event;
    uint64_t instructions = 0, tsc;
    int status;

    pt_config_init(&config);
    config.begin = trace;
    config.end = trace + len;
    config.cpuid_0x15_ebx = timing[0];
    config.cpuid_0x15_eax = timing[1];
    config.mtc_freq = (uint8_t)timing[2];
    config.nom_freq = (uint8_t)timing[3];
    config.flags.variant.block.end_on_call = config.flags.variant.block.end_on_jump = branches != 0;
    decoder = pt_blk_alloc_decoder(&config);
    if (!decoder || pt_blk_set_image(decoder, peer->images[0]) < 0)
        return 0;
    for (status = pt_blk_sync_forward(decoder); status >= 0;) {
        if (status & pts_event_pending) {
            status = pt_blk_event(decoder, &event, sizeof event);
            if (status >= 0 && event.type == ptev_paging)
                pt_blk_set_image(decoder, peer->images[event.variant.paging.non_root]);
            if (status >= 0 && event.type == ptev_async_paging)
                pt_blk_set_image(decoder, peer->images[event.variant.async_paging.non_root]);
            continue;
        }
        block.ninsn = 0;
        status = pt_blk_next(decoder, &block, sizeof block);
        instructions += block.ninsn;
        if (branches)
            pt_blk_time(decoder, &tsc, NULL, NULL);
    }
    pt_blk_free_decoder(decoder);
    return status == -pte_eos ? instructions : 0;
}
