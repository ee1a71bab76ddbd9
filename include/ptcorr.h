/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* Generated from ffi/src and ffi/cbindgen.toml by `make header`. */

/*
 * libptcorr: host time for Intel PT traces that ran through virtual machines.
 *
 * These rules hold for every function, unless its own comment says otherwise.
 *
 * Results
 *   A function returns PTCORR_OK, a positive status that asks the caller to act, or a negative error.
 *   Any function may return PTCORR_E_NULL, PTCORR_E_ALIGN, PTCORR_E_SIZE, PTCORR_E_RANGE or
 *   PTCORR_E_STATE for a bad argument. Do not read its outputs after an error. Later releases may add
 *   statuses, kinds and output flags.
 *
 * Pointers
 *   A pointer must be aligned for its type, and valid for the length that goes with it. An input array
 *   of length 0 may be null. Outputs need no initial value, and may overlap no other argument. Memory
 *   is borrowed only until the call returns, and nothing else may change it in that time. Strings
 *   that the library returns are static.
 *
 * State
 *   A struct whose only field is `opaque` is state. The caller owns it, and may put it on the stack, in
 *   static storage or on the heap. Pass it with its sizeof to its _init function before any other use;
 *   calling that again starts afresh. There is nothing to free. Never write to it yourself, and do not
 *   carry it to another process or another build of the library.
 *
 * Sizes
 *   Structs grow only at their end, so a program keeps working with a newer library. Zero an input
 *   struct, set its `size` to its sizeof, then set the fields that you need: zero is each field's
 *   default. Pass an output struct with its sizeof, which for an array is that of one element. The
 *   library writes no more than that, and zeroes any part that it does not know.
 *
 * Threads
 *   The library does not allocate, lock, block, make system calls or abort. Its only global state is
 *   an atomic note of the CPU's features, so any thread or interrupt handler may call it. A call that
 *   takes state through a const pointer may share it with other such calls; any other call needs sole
 *   use of its state. A callback runs on the caller's thread; it must return, and must not use the
 *   state of the call that runs it. Hosted builds use vector registers: in a kernel or hypervisor, link
 *   the build for x86_64-unknown-none or aarch64-unknown-none-softfloat.
 *
 * Topics
 *    1. Status codes.
 *    2. The library's version.
 *    3. What the decoder and both kinds of correlation take: the configuration and known offsets.
 *    4. What correlation says about places in a trace.
 *    5. Correlating whole buffers of trace, from any container.
 *    6. The short way in: a whole perf.data in memory.
 *    7. VM transitions.
 *    8. VMs, vCPUs and exits of a recording.
 *    9. The instructions that ran, through host and guest.
 *   10. The single forward pass.
 *   11. A hypervisor's monitor: from raw trace to VM events in host time, with running totals.
 *   12. perf's flags for a branch.
 *   13. Reading and filling AUX rings.
 *   14. Arm CoreSight: sinks, frames and sync points.
 *   15. Decoding and encoding packets, with their time.
 *   16. The perf.data container.
 *   17. The pKVM tracker.
 *   18. Overlap between consecutive snapshots.
 *   19. KVM's and the scheduler's tracepoints.
 *   20. Writing perf.data.
 */

#ifndef PTCORR_H
#define PTCORR_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/* ========================================================================================================
 * 1. Status codes.
 * ======================================================================================================== */

/**
 * Zero is success, a positive value asks the caller to act, and a negative value is an error.
 */
typedef int32_t ptcorr_status;

/**
 * Success.
 */
#define PTCORR_OK 0

/**
 * Nothing is left to read.
 */
#define PTCORR_END 1

/**
 * The input ends inside an item: supply more bytes.
 */
#define PTCORR_NEED_MORE 2

/**
 * The output array is full: take its contents and call again.
 */
#define PTCORR_AGAIN 3

/**
 * What was asked for is not there.
 */
#define PTCORR_ABSENT 4

/**
 * A required pointer is null.
 */
#define PTCORR_E_NULL -1

/**
 * A pointer is not aligned for its type.
 */
#define PTCORR_E_ALIGN -2

/**
 * A struct, state or buffer is too small.
 */
#define PTCORR_E_SIZE -3

/**
 * An argument is out of range.
 */
#define PTCORR_E_RANGE -4

/**
 * The state was not initialised, or the call is out of turn.
 */
#define PTCORR_E_STATE -5

/**
 * The bytes are not valid trace.
 */
#define PTCORR_E_TRACE -6

/**
 * The container or text is malformed.
 */
#define PTCORR_E_FORMAT -7

/**
 * The input is valid but of a kind that the library cannot handle.
 */
#define PTCORR_E_UNSUPPORTED -8

/**
 * A caller-supplied table has no free entry.
 */
#define PTCORR_E_TABLE_FULL -9

/**
 * The trace contradicts a given offset.
 */
#define PTCORR_E_CONTRADICTED -10

/**
 * A callback asked to stop.
 */
#define PTCORR_E_STOPPED -11

/**
 * Describes any status in a static string. Borrows nothing; any thread may call it.
 */
const char *ptcorr_status_string(ptcorr_status status);

/* ========================================================================================================
 * 2. The library's version.
 * ======================================================================================================== */

/**
 * The first part of this header's version.
 */
#define PTCORR_VERSION_MAJOR 0

/**
 * The second part of this header's version.
 */
#define PTCORR_VERSION_MINOR 1

/**
 * The third part of this header's version.
 */
#define PTCORR_VERSION_PATCH 0

/**
 * This header's version as one number, which `#if` can compare: 1.2.3 is 1002003.
 */
#define PTCORR_VERSION (((PTCORR_VERSION_MAJOR * 1000000) + (PTCORR_VERSION_MINOR * 1000)) + PTCORR_VERSION_PATCH)

/**
 * The `PTCORR_VERSION` of the library that is linked. It offers all of any header that is no newer.
 */
uint32_t ptcorr_version(void);

/**
 * The same version as a static string, such as "1.2.3".
 */
const char *ptcorr_version_string(void);

/* ========================================================================================================
 * 3. What the decoder and both kinds of correlation take: the configuration and known offsets.
 * ======================================================================================================== */

/**
 * MTC was enabled: a TMA follows each TSC, and `mtc_period` is valid.
 */
#define PTCORR_CONFIG_MTC (1 << 0)

/**
 * Walk every packet. This finds all damage, but is slower. The forward pass always does.
 */
#define PTCORR_CONFIG_VERIFY (1 << 1)

/**
 * Apply given offsets even where the trace contradicts them or cannot check them.
 */
#define PTCORR_CONFIG_TRUST_OFFSETS (1 << 2)

/**
 * Scan with the reference walk, one packet at a time.
 */
#define PTCORR_CONFIG_PLAIN (1 << 3)

/**
 * As a `vmcs`: no vCPU in particular.
 */
#define PTCORR_ANY_VMCS 18446744073709551615ull

/**
 * The multiplier of a guest whose TSC runs at the host's rate.
 */
#define PTCORR_UNSCALED 281474976710656

/**
 * The clock is not known.
 */
#define PTCORR_CLOCK_UNKNOWN 0

/**
 * TMA packets fix each time to the tick; to within one where TSC:CTC is not whole.
 */
#define PTCORR_CLOCK_EXACT 1

/**
 * It was given, and TMA packets confirm it.
 */
#define PTCORR_CLOCK_CONFIRMED 2

/**
 * It was given, and no TMA packet could confirm it.
 */
#define PTCORR_CLOCK_GIVEN 3

/**
 * It is a choice within an interval.
 */
#define PTCORR_CLOCK_BOUNDED 4

/**
 * The times are likely right, but the trace does not prove them.
 */
#define PTCORR_CLOCK_ESTIMATED 5

/**
 * What is known about a trace. Zero means unknown, or the default.
 */
typedef struct ptcorr_config {
    /**
     * `sizeof(ptcorr_config)`.
     */
    uint32_t size;
    /**
     * `PTCORR_CONFIG_*`.
     */
    uint32_t flags;
    /**
     * TSC ticks in `ctc_ticks` ticks of the crystal clock: EBX of CPUID leaf 15h.
     */
    uint32_t tsc_ticks;
    /**
     * EAX of CPUID leaf 15h.
     */
    uint32_t ctc_ticks;
    /**
     * An MTC is sent every 2^mtc_period crystal ticks; at most 15.
     */
    uint16_t mtc_period;
    /**
     * The core:bus ratio at which a cycle is a TSC tick; at most 255.
     */
    uint16_t max_non_turbo_ratio;
    /**
     * For `ptcorr_batch_run`: how many distinct guest clocks to make room for. The default is 1024.
     */
    uint32_t max_clocks;
    /**
     * A host TSC from before the trace began, such as that of the first sideband record.
     */
    uint64_t start_tsc;
} ptcorr_config;

/**
 * A vCPU's clock: guest TSC = (host TSC x multiplier >> 48) + offset.
 */
typedef struct ptcorr_offset {
    /**
     * `sizeof(ptcorr_offset)`. In an array, the first one's is the stride.
     */
    uint32_t size;
    /**
     * Set by the library to a `PTCORR_CLOCK_*`; ignored in input.
     */
    uint32_t certainty;
    /**
     * The VMCS's address divided by 4096, or `PTCORR_ANY_VMCS` for each one that has no entry.
     */
    uint64_t vmcs;
    /**
     * Only its low 56 bits matter.
     */
    uint64_t offset;
    /**
     * From 1/16 to 16 times `PTCORR_UNSCALED`; 0 means that too.
     */
    uint64_t multiplier;
} ptcorr_offset;

/**
 * Reads `OFFSET[*MULTIPLIER][:VMCS[,VMCS]...] ...`, and the lines that perf's dry run prints.
 *
 * `count` gets the number of entries in the text; if that exceeds `capacity`, the result is
 * `PTCORR_E_SIZE`. With `PTCORR_E_FORMAT`, it gets the offset of the word at fault instead.
 * `offsets` may be null if `capacity` is 0. Borrows nothing after it returns; any thread may call it.
 */
ptcorr_status ptcorr_offsets_parse(const char *text,
                                   size_t len,
                                   struct ptcorr_offset *offsets,
                                   size_t stride,
                                   size_t capacity,
                                   size_t *count);

/* ========================================================================================================
 * 4. What correlation says about places in a trace.
 * ======================================================================================================== */

/**
 * `len` bytes at `offset` are to be replaced by `bytes`.
 */
#define PTCORR_FINDING_PATCH 1

/**
 * The timestamp at `offset` may be in guest time, and is left so. `len` is a `PTCORR_STAMP_*`.
 */
#define PTCORR_FINDING_UNSOLVED 2

/**
 * The bytes at `offset` are no packet, for the reason in `fault`. Decoding resumes at the next PSB.
 */
#define PTCORR_FINDING_DAMAGE 3

/**
 * The 7 bytes of a TSC packet's payload. Decoders take their time from it.
 */
#define PTCORR_STAMP_TSC 7

/**
 * The 8 bytes of a PEBS timestamp, which no decoder's clock follows.
 */
#define PTCORR_STAMP_PEBS 8

/**
 * No packet starts with these bytes.
 */
#define PTCORR_FAULT_OPCODE 1

/**
 * A known packet holds a reserved value.
 */
#define PTCORR_FAULT_PAYLOAD 2

/**
 * A PSB is incomplete.
 */
#define PTCORR_FAULT_PSB 3

/**
 * A patch or a diagnostic.
 */
typedef struct ptcorr_finding {
    /**
     * A `PTCORR_FINDING_*`. Later releases may add kinds.
     */
    uint32_t kind;
    /**
     * For a patch: at most 8. For an unsolved stamp: a `PTCORR_STAMP_*`.
     */
    uint16_t len;
    /**
     * For damage: a `PTCORR_FAULT_*`.
     */
    uint16_t fault;
    /**
     * In a batch, the index of the buffer.
     */
    uint64_t buffer;
    /**
     * From the start of that buffer, or of a live stream.
     */
    uint64_t offset;
    /**
     * For a patch.
     */
    uint8_t bytes[8];
} ptcorr_finding;

/**
 * Hears of a finding, which is valid during the call. It returns nonzero to hear of no more.
 *
 * It may be null. It must not unwind, nor call the library on the same state.
 */
typedef int32_t (*ptcorr_finding_fn)(void *context, const struct ptcorr_finding *finding);

/* ========================================================================================================
 * 5. Correlating whole buffers of trace, from any container.
 * ======================================================================================================== */

/**
 * Data was lost between the buffer before and this one.
 */
#define PTCORR_BUFFER_LOST_BEFORE (1 << 0)

/**
 * The buffer is a snapshot: it may repeat the end of the one before, or follow it after a gap.
 */
#define PTCORR_BUFFER_SNAPSHOT (1 << 1)

/**
 * The buffer's queue follows a thread from CPU to CPU.
 */
#define PTCORR_BUFFER_PER_THREAD (1 << 2)

/**
 * Some trace from one CPU or thread. Queues may be mixed, but each one's buffers must be in order.
 *
 * With no flags it continues the one before in its queue, even inside a packet, so leave perf's padding out.
 */
typedef struct ptcorr_buffer {
    /**
     * `sizeof(ptcorr_buffer)`. In an array, the first one's is the stride.
     */
    uint32_t size;
    /**
     * `PTCORR_BUFFER_*`.
     */
    uint32_t flags;
    /**
     * The trace.
     */
    const uint8_t *bytes;
    /**
     * Its length.
     */
    size_t len;
    /**
     * The host's TSC when it was copied, or 0 if that is unknown.
     */
    uint64_t reference;
    /**
     * A number that tells its queue from the next, such as the CPU's; below 2^32.
     */
    uint64_t queue;
    /**
     * For a snapshot, the AUX offset of its first byte, or 0. It joins snapshots that only touch.
     */
    uint64_t aux_offset;
} ptcorr_buffer;

/**
 * The result of `ptcorr_batch_run`. It borrows the workspace, and may be copied or moved.
 */
typedef struct ptcorr_batch {
    uint64_t opaque[64];
} ptcorr_batch;

/**
 * Solves a whole recording: stitches its snapshots, finds its stamps, and learns each guest's clock.
 *
 * It changes no trace; `ptcorr_batch_rewrite` does. `batch_size` is `sizeof *batch`. `workspace`
 * is any memory, aligned to 8 bytes. If it is too small, or null with size 0, the result is
 * `PTCORR_E_TABLE_FULL` and `needed` gets a larger size to try; at most three calls are needed.
 * `PTCORR_E_CONTRADICTED` means that the trace contradicts an offset: the batch then answers
 * questions, but has no patches.
 *
 * It reads the trace during the call only, and borrows the workspace for as long as the batch is
 * used. It needs `batch` and the workspace to itself.
 */
ptcorr_status ptcorr_batch_run(struct ptcorr_batch *batch,
                               size_t batch_size,
                               const struct ptcorr_config *config,
                               const struct ptcorr_buffer *buffers,
                               size_t buffer_count,
                               const struct ptcorr_offset *offsets,
                               size_t offset_count,
                               ptcorr_finding_fn on_damage,
                               void *context,
                               void *workspace,
                               size_t workspace_size,
                               size_t *needed);

/**
 * Guests ran, and all their stamps hold host time.
 */
#define PTCORR_SUMMARY_ALREADY_CORRELATED (1 << 0)

/**
 * The trace shows a VMCS or a running guest.
 */
#define PTCORR_SUMMARY_SAW_GUEST (1 << 1)

/**
 * The trace has TMA packets, but no TSC:CTC ratio to read them with was given or could be learned.
 */
#define PTCORR_SUMMARY_NEEDS_RATIO (1 << 2)

/**
 * There were more guest clocks than `max_clocks`, or than there was time to search.
 */
#define PTCORR_SUMMARY_TABLE_FULL (1 << 3)

/**
 * The host's stamps refute the configuration's TSC:CTC ratio, which is not used.
 */
#define PTCORR_SUMMARY_RATIO_REFUTED (1 << 4)

/**
 * The rate was given, or two stamps show it. Otherwise the clock may hold only near its stamps.
 */
#define PTCORR_STRETCH_RATE_PROVEN (1 << 0)

/**
 * The clock is one that KVM recorded, or one of the options' `thread_clocks`.
 */
#define PTCORR_STRETCH_RECORDED (1 << 1)

/**
 * Counts for a whole recording. A stamp that snapshots repeat counts once.
 */
typedef struct ptcorr_summary {
    /**
     * `PTCORR_SUMMARY_*`.
     */
    uint64_t flags;
    /**
     * Stamps that are the host's.
     */
    uint64_t host;
    /**
     * Guest stamps that get a new value.
     */
    uint64_t rewritten;
    /**
     * Guest stamps that hold host time already.
     */
    uint64_t unchanged;
    /**
     * Stamps that are left alone although they may be in guest time.
     */
    uint64_t unsolved;
    /**
     * Of the guest stamps, those whose time is an estimate.
     */
    uint64_t estimated;
    /**
     * TMA packets that erratum SKZ84 spoiled, and that get replaced.
     */
    uint64_t mended_tmas;
    /**
     * Of the estimates, those left as they stand: they look like the host's, but may be a guest's.
     */
    uint64_t assumed;
    /**
     * How often the host's time steps back, as where a ring was saved without rotating it.
     */
    uint64_t steps_back;
    /**
     * With `learned_ctc_ticks`, the TSC:CTC that the host's stamps show, if none or another was given; else 0.
     */
    uint64_t learned_tsc_ticks;
    /**
     * The ratio's denominator.
     */
    uint64_t learned_ctc_ticks;
} ptcorr_summary;

/**
 * Stamps in a row that one vCPU made on one clock.
 */
typedef struct ptcorr_stretch {
    /**
     * A `PTCORR_CLOCK_*`.
     */
    uint64_t certainty;
    /**
     * The vCPU, or `PTCORR_ANY_VMCS` if the trace does not show it.
     */
    uint64_t vmcs;
    /**
     * A trace shows only its low 56 bits. A learned one takes the guest's TSC to be below 2^56, or near the host's.
     */
    uint64_t offset;
    /**
     * With 48 fraction bits. 0 if there is no clock: the stamps are unsolved, or only their TMAs solved them.
     */
    uint64_t multiplier;
    /**
     * If it is bounded, the least offset that fits; else `offset`.
     */
    uint64_t least_offset;
    /**
     * If it is bounded, the greatest offset that fits; else `offset`.
     */
    uint64_t greatest_offset;
    /**
     * The host TSC of the first stamp, unless the stamps are unsolved.
     */
    uint64_t first_tsc;
    /**
     * The host TSC of the last.
     */
    uint64_t last_tsc;
    /**
     * How many stamps it has.
     */
    uint64_t stamps;
    /**
     * `PTCORR_STRETCH_*`.
     */
    uint64_t flags;
} ptcorr_stretch;

/**
 * Where a buffer stands in its queue.
 */
typedef struct ptcorr_buffer_layout {
    /**
     * The bytes before this offset repeat earlier buffers.
     */
    uint64_t fresh_start;
    /**
     * The bytes from this offset on are padding.
     */
    uint64_t fresh_end;
    /**
     * 1 if the bytes between carry straight on from the buffer before, else 0.
     */
    uint64_t continues;
} ptcorr_buffer_layout;

/**
 * Gives the counts. Borrows nothing more; threads may share the batch.
 */
ptcorr_status ptcorr_batch_get_summary(const struct ptcorr_batch *batch,
                                       struct ptcorr_summary *summary,
                                       size_t summary_size);

/**
 * Lists the stretches of each vCPU in order of time, then its unsolved stamps.
 *
 * `count` gets how many there are; if that exceeds `capacity`, the array has the first ones and the
 * result is `PTCORR_E_SIZE`. `stretches` may be null if `capacity` is 0. Borrows nothing more;
 * threads may share the batch.
 */
ptcorr_status ptcorr_batch_get_stretches(const struct ptcorr_batch *batch,
                                         struct ptcorr_stretch *stretches,
                                         size_t stride,
                                         size_t capacity,
                                         size_t *count);

/**
 * Gives what the trace shows for the first vCPU whose given offset it contradicts.
 *
 * Returns `PTCORR_ABSENT` if there is none. Borrows nothing more; threads may share the batch.
 */
ptcorr_status ptcorr_batch_get_contradiction(const struct ptcorr_batch *batch,
                                             struct ptcorr_stretch *shown,
                                             size_t shown_size);

/**
 * Says which bytes of the buffer with this index are new. Borrows nothing more; threads may share the batch.
 */
ptcorr_status ptcorr_batch_get_layout(const struct ptcorr_batch *batch,
                                      size_t buffer,
                                      struct ptcorr_buffer_layout *layout,
                                      size_t layout_size);

/**
 * Reports every patch, buffer by buffer, and then every unsolved stamp.
 *
 * Returns `PTCORR_E_STOPPED` if the callback asks to stop. Borrows nothing more; threads may share the batch.
 */
ptcorr_status ptcorr_batch_visit(const struct ptcorr_batch *batch, ptcorr_finding_fn callback, void *context);

/**
 * Patches the buffer with this index, in `bytes`: the buffer itself or a copy of it.
 *
 * Returns `PTCORR_E_SIZE` if `len` is less than the buffer's. Borrows nothing more; threads may
 * share the batch, each with bytes of its own.
 */
ptcorr_status ptcorr_batch_rewrite(const struct ptcorr_batch *batch,
                                   size_t buffer,
                                   uint8_t *bytes,
                                   size_t len);

/* ========================================================================================================
 * 6. The short way in: a whole perf.data in memory.
 * ======================================================================================================== */

/**
 * A correlated perf.data. It borrows the file's bytes and the workspace's memory, and may be copied or moved.
 */
typedef struct ptcorr_recording {
    uint64_t opaque[256];
} ptcorr_recording;

/**
 * A clock that a vCPU had at some time, as KVM's debugfs shows it and `ptcorr record` saves it.
 */
typedef struct ptcorr_thread_clock {
    /**
     * `sizeof(ptcorr_thread_clock)`. In an array, the first one's is the stride.
     */
    uint32_t size;
    /**
     * The thread that runs the vCPU.
     */
    uint32_t tid;
    /**
     * The TSC offset.
     */
    uint64_t offset;
    /**
     * From 1/16 to 16 times `PTCORR_UNSCALED`; 0 means that too.
     */
    uint64_t multiplier;
} ptcorr_thread_clock;

/**
 * How to correlate a perf.data.
 */
typedef struct ptcorr_recording_options {
    /**
     * `sizeof(ptcorr_recording_options)`.
     */
    uint32_t size;
    /**
     * `PTCORR_CONFIG_VERIFY` and `PTCORR_CONFIG_TRUST_OFFSETS`.
     */
    uint32_t flags;
    /**
     * Clocks that are known already.
     */
    const struct ptcorr_offset *offsets;
    /**
     * How many they are.
     */
    size_t offset_count;
    /**
     * Clocks that were saved with the recording. Each is used where it fits, and refuses nothing.
     */
    const struct ptcorr_thread_clock *thread_clocks;
    /**
     * How many they are.
     */
    size_t thread_clock_count;
} ptcorr_recording_options;

/**
 * One of several jobs that the library shares out.
 */
typedef void (*ptcorr_job_fn)(void *argument, size_t index);

/**
 * Calls `job(argument, index)` once for each index below `count`, in any order and on any threads, and
 * returns when all those calls have returned.
 */
typedef void (*ptcorr_parallel_fn)(void *context, ptcorr_job_fn job, void *argument, size_t count);

/**
 * Memory, and threads if the caller has some.
 */
typedef struct ptcorr_workspace {
    /**
     * `sizeof(ptcorr_workspace)`.
     */
    uint32_t size;
    /**
     * How many jobs `parallel` can run at once. The results do not depend on it.
     */
    uint32_t threads;
    /**
     * Any memory, which need not be zeroed. It may be null if `len` is 0.
     */
    void *memory;
    /**
     * Its length in bytes.
     */
    size_t len;
    /**
     * Shares work out. If it is null, all work is done on the calling thread.
     */
    ptcorr_parallel_fn parallel;
    /**
     * The first argument of `parallel`.
     */
    void *context;
} ptcorr_workspace;

/**
 * Reads a perf.data, in file or pipe form, and learns each guest's clock, as `ptcorr correlate` does.
 *
 * Where the trace leaves a clock open, it takes those of the file's `kvm_write_tsc_offset` samples.
 *
 * It changes no byte; `ptcorr_recording_rewrite` does. `options` may be null.
 *
 * If the workspace is too small, or empty, the result is `PTCORR_E_TABLE_FULL` and `needed` gets a size that
 * will do. Finding that size walks the trace, so a caller in a hurry offers a guess first: 16 MiB and an eighth
 * of the file usually do, and what is not needed is not touched.
 *
 * `PTCORR_ABSENT` means that the file has no Intel PT with timestamps, and `PTCORR_E_CONTRADICTED` that the
 * trace contradicts an offset: the recording then answers questions, but has no patches. `PTCORR_E_FORMAT` is for
 * a damaged file, and `PTCORR_E_UNSUPPORTED` for compressed records or a file past a limit. After any of these,
 * `ptcorr_recording_get_refusal` says why.
 *
 * It borrows `file` and the workspace's memory for as long as the recording is used.
 */
ptcorr_status ptcorr_recording_correlate(struct ptcorr_recording *recording,
                                         size_t recording_size,
                                         const uint8_t *file,
                                         size_t len,
                                         const struct ptcorr_recording_options *options,
                                         const struct ptcorr_workspace *workspace,
                                         size_t *needed);

/**
 * Says why `ptcorr_recording_correlate` did not return `PTCORR_OK`, unless that was for a bad argument.
 *
 * `reason` gets a static sentence, and `offset` the place of any damage in the file, or else 0. Returns
 * `PTCORR_ABSENT` if nothing was refused. Borrows nothing more; threads may share the recording.
 */
ptcorr_status ptcorr_recording_get_refusal(const struct ptcorr_recording *recording,
                                           const char **reason,
                                           uint64_t *offset);

/**
 * Guests ran, and all their stamps hold host time.
 */
#define PTCORR_RECORDING_ALREADY_CORRELATED (1 << 0)

/**
 * The trace shows a VMCS or a running guest.
 */
#define PTCORR_RECORDING_SAW_GUEST (1 << 1)

/**
 * Every packet was walked, so all damage is known.
 */
#define PTCORR_RECORDING_VERIFIED (1 << 2)

/**
 * The file is cut short, or its recorder did not finish.
 */
#define PTCORR_RECORDING_INCOMPLETE (1 << 3)

/**
 * The trace has gaps where the CPU was in VMX operation, in which it cannot trace.
 */
#define PTCORR_RECORDING_PARTIAL (1 << 4)

/**
 * There were more guest clocks, in the trace or recorded with it, than can be tracked.
 */
#define PTCORR_RECORDING_TOO_MANY_CLOCKS (1 << 5)

/**
 * The host's stamps refute the file's TSC:CTC ratio, which is not used.
 */
#define PTCORR_RECORDING_RATIO_REFUTED (1 << 6)

/**
 * A given offset names a VMCS that no stamp has.
 */
#define PTCORR_RECORDING_ABSENT_VMCS (1 << 7)

/**
 * A recorded clock was not used, since the stamps also fit as they stand: it may have been applied before.
 */
#define PTCORR_RECORDING_CLOCK_MAY_BE_APPLIED (1 << 8)

/**
 * Counts for a perf.data. A stamp that snapshots repeat counts once.
 */
typedef struct ptcorr_recording_summary {
    /**
     * `PTCORR_RECORDING_*`.
     */
    uint64_t flags;
    /**
     * The size of the trace, without what snapshots repeat.
     */
    uint64_t trace_bytes;
    /**
     * Stamps that are the host's.
     */
    uint64_t host;
    /**
     * Guest stamps that get a new value.
     */
    uint64_t rewritten;
    /**
     * Guest stamps that hold host time already.
     */
    uint64_t unchanged;
    /**
     * Stamps that are left alone although they may be in guest time.
     */
    uint64_t unsolved;
    /**
     * Of the guest stamps, those whose time is an estimate.
     */
    uint64_t estimated;
    /**
     * Of the estimates, those left as they stand: they look like the host's, but may be a guest's.
     */
    uint64_t assumed;
    /**
     * How often the host's time steps back.
     */
    uint64_t steps_back;
    /**
     * With `ctc_ticks`, the TSC:CTC that was used: the file's, or the one that the host's stamps show; else 0.
     */
    uint64_t tsc_ticks;
    /**
     * The ratio's denominator.
     */
    uint64_t ctc_ticks;
    /**
     * TMA packets that erratum SKZ84 spoiled, and that get replaced.
     */
    uint64_t mended_tmas;
    /**
     * Bad packets.
     */
    uint64_t damaged;
    /**
     * How often a ring of trace filled up, so that trace is missing.
     */
    uint64_t full_rings;
    /**
     * Sideband records and samples that the kernel dropped.
     */
    uint64_t lost_records;
} ptcorr_recording_summary;

/**
 * Gives the counts. Borrows nothing more; threads may share the recording.
 */
ptcorr_status ptcorr_recording_get_summary(const struct ptcorr_recording *recording,
                                           struct ptcorr_recording_summary *summary,
                                           size_t summary_size);

/**
 * Lists the stretches of each vCPU in order of time, then its unsolved stamps.
 *
 * `count` gets how many there are; if that exceeds `capacity`, the array has the first ones and the
 * result is `PTCORR_E_SIZE`. `stretches` may be null if `capacity` is 0. Borrows nothing more;
 * threads may share the recording.
 */
ptcorr_status ptcorr_recording_get_stretches(const struct ptcorr_recording *recording,
                                             struct ptcorr_stretch *stretches,
                                             size_t stride,
                                             size_t capacity,
                                             size_t *count);

/**
 * Gives what the trace shows for the first vCPU whose given offset it contradicts.
 *
 * Returns `PTCORR_ABSENT` if there is none. Borrows nothing more; threads may share the recording.
 */
ptcorr_status ptcorr_recording_get_contradiction(const struct ptcorr_recording *recording,
                                                 struct ptcorr_stretch *shown,
                                                 size_t shown_size);

/**
 * Gives perf's time in nanoseconds for a host TSC.
 *
 * Returns `PTCORR_ABSENT` if the recording does not say how. Borrows nothing more; threads may share it.
 */
ptcorr_status ptcorr_recording_to_ns(const struct ptcorr_recording *recording,
                                     uint64_t tsc,
                                     uint64_t *time_ns);

/**
 * Reports every patch, then every unsolved stamp, then the first thousand bad packets, with file offsets.
 *
 * Returns `PTCORR_E_STOPPED` if the callback asks to stop. Borrows nothing more; threads may share the recording.
 */
ptcorr_status ptcorr_recording_visit(const struct ptcorr_recording *recording,
                                     ptcorr_finding_fn callback,
                                     void *context);

/**
 * Puts the perf.data in host time, in `file`: the bytes that were correlated, or a copy of them.
 *
 * Nothing else in it changes. Once the very bytes that the recording borrows are rewritten, correlate them
 * again before asking for anything that decodes the trace. Returns `PTCORR_E_SIZE` if `len` is less than the
 * file's. Borrows nothing more; threads may share the recording, each with a copy of its own.
 */
ptcorr_status ptcorr_recording_rewrite(const struct ptcorr_recording *recording, uint8_t *file, size_t len);

/* ========================================================================================================
 * 7. VM transitions.
 * ======================================================================================================== */

/**
 * A guest starts to run.
 */
#define PTCORR_VMX_ENTRY 1

/**
 * A guest stops running.
 */
#define PTCORR_VMX_EXIT 2

/**
 * The host loaded a VMCS, or none: it turns to another vCPU.
 */
#define PTCORR_VMX_VMCS_LOAD 3

/**
 * The trace starts, or resumes after a gap, in the host.
 */
#define PTCORR_VMX_IN_HOST 4

/**
 * The trace starts, or resumes after a gap, in a guest whose entry it does not show.
 */
#define PTCORR_VMX_IN_GUEST 5

/**
 * A gap: the CPU dropped packets.
 */
#define PTCORR_VMX_OVERFLOW 6

/**
 * A gap: trace is missing or damaged.
 */
#define PTCORR_VMX_LOST 7

/**
 * A gap: tracing was switched off.
 */
#define PTCORR_VMX_TRACE_OFF 8

/**
 * A gap in time alone: the clock catches up after an overflow, or meets a stamp that it must ignore.
 */
#define PTCORR_VMX_TIME_GAP 9

/**
 * The event's `tsc` is known.
 */
#define PTCORR_VMX_HAS_TSC (1 << 0)

/**
 * The event's `vmcs` is known.
 */
#define PTCORR_VMX_HAS_VMCS (1 << 1)

/**
 * The event's `guest_ip` is known.
 */
#define PTCORR_VMX_HAS_GUEST_IP (1 << 2)

/**
 * The event's `guest_cr3` is known.
 */
#define PTCORR_VMX_HAS_GUEST_CR3 (1 << 3)

/**
 * The event's `host_ip` is known.
 */
#define PTCORR_VMX_HAS_HOST_IP (1 << 4)

/**
 * The event's `exit_reason` is known.
 */
#define PTCORR_VMX_HAS_EXIT_REASON (1 << 5)

/**
 * The event's `exit_qualification` is known.
 */
#define PTCORR_VMX_HAS_EXIT_QUALIFICATION (1 << 6)

/**
 * The event's `vector` is known.
 */
#define PTCORR_VMX_HAS_VECTOR (1 << 7)

/**
 * No duration may be measured across the event. It has the last time known before the gap.
 */
#define PTCORR_VMX_IS_GAP (1 << 8)

/**
 * An overflow came after the last TSC packet, so `tsc` may be whole MTC wraps too early.
 */
#define PTCORR_VMX_TSC_IS_LOWER_BOUND (1 << 9)

/**
 * The transition or its VMCS is likely but not proven, because the trace just before is missing.
 */
#define PTCORR_VMX_IS_INFERRED (1 << 10)

/**
 * The time rests on a guest's stamp whose host time is only an estimate.
 */
#define PTCORR_VMX_TSC_IS_ESTIMATE (1 << 11)

/**
 * Names a `PTCORR_VMX_*` kind of event, such as "vm-exit".
 */
#define PTCORR_VMX_NAME_KIND 1

/**
 * Names an exit reason, such as "EPT violation".
 */
#define PTCORR_VMX_NAME_EXIT_REASON 2

/**
 * How the traced CPU kept time. With every field but `size` zero, only TSC packets tell the time.
 */
typedef struct ptcorr_vmx_config {
    /**
     * `sizeof(ptcorr_vmx_config)`.
     */
    uint32_t size;
    /**
     * TSC ticks in `ctc_ticks` ticks of the crystal clock: EBX of CPUID leaf 15h. 0 ignores MTC packets.
     */
    uint32_t tsc_ticks;
    /**
     * EAX of CPUID leaf 15h.
     */
    uint32_t ctc_ticks;
    /**
     * An MTC is sent every 2^mtc_period crystal ticks; at most 15.
     */
    uint16_t mtc_period;
    /**
     * The core:bus ratio at which a cycle is a TSC tick; at most 255. 0 ignores CYC packets.
     */
    uint16_t max_non_turbo_ratio;
} ptcorr_vmx_config;

/**
 * One event of one CPU's stream. A field that the trace does not show is 0, and lacks its flag.
 */
typedef struct ptcorr_vmx_event {
    /**
     * A `PTCORR_VMX_*` kind. Later releases may add kinds.
     */
    uint32_t kind;
    /**
     * `PTCORR_VMX_HAS_*`, `PTCORR_VMX_IS_*` and `PTCORR_VMX_TSC_IS_*`.
     */
    uint32_t flags;
    /**
     * The stream offset of the packet that shows it.
     */
    uint64_t offset;
    /**
     * The host's TSC at the last timing packet before it.
     */
    uint64_t tsc;
    /**
     * Bits 51:12 of the loaded VMCS's address, as perf prints them.
     */
    uint64_t vmcs;
    /**
     * Where the guest resumes or stopped.
     */
    uint64_t guest_ip;
    /**
     * The guest's page table.
     */
    uint64_t guest_cr3;
    /**
     * Where the host resumes after an exit; with Event Trace, also where it left for an entry.
     */
    uint64_t host_ip;
    /**
     * The exit qualification, with Event Trace.
     */
    uint64_t exit_qualification;
    /**
     * The exit reason field of the VMCS, with Event Trace.
     */
    uint32_t exit_reason;
    /**
     * The vector of the interrupt or exception behind an exit, with Event Trace.
     */
    uint32_t vector;
} ptcorr_vmx_event;

/**
 * Finds the VM transitions in one CPU's Intel PT stream. It may be moved or copied.
 */
typedef struct ptcorr_vmx_tracker {
    uint64_t opaque[192];
} ptcorr_vmx_tracker;

/**
 * Prepares a tracker for one CPU's stream, which must already be in host time.
 *
 * It believes every TSC packet, so tell it of each unsolved one. For a raw stream, or one that went through the
 * forward pass, use `ptcorr_monitor_init` instead.
 *
 * Returns `PTCORR_E_RANGE` for a field of `config` that is out of range. The tracker borrows nothing,
 * and one thread at a time may use it.
 */
ptcorr_status ptcorr_vmx_tracker_init(struct ptcorr_vmx_tracker *tracker,
                                      size_t tracker_size,
                                      const struct ptcorr_vmx_config *config);

/**
 * Gives a full host TSC from about the time of the trace, to supply the top byte that packets lack.
 */
ptcorr_status ptcorr_vmx_tracker_set_reference(struct ptcorr_vmx_tracker *tracker, uint64_t tsc);

/**
 * Takes the next bytes of the stream, cut anywhere, and writes the events that they complete.
 *
 * `events` has room for `capacity` events, at least one, of `event_size` bytes each. Sets `consumed` and
 * `count`. Returns `PTCORR_OK` when every byte is consumed and every event given, or `PTCORR_AGAIN` when
 * `events` is full: then call again with the rest, even if none is left. Damage is no error; it gives a
 * `PTCORR_VMX_LOST` event. Borrows nothing after it returns.
 */
ptcorr_status ptcorr_vmx_tracker_feed(struct ptcorr_vmx_tracker *tracker,
                                      const uint8_t *bytes,
                                      size_t length,
                                      size_t *consumed,
                                      struct ptcorr_vmx_event *events,
                                      size_t event_size,
                                      size_t capacity,
                                      size_t *count);

/**
 * Says that the next TSC packet to end was left in guest time. Events have no time until the one after it.
 */
ptcorr_status ptcorr_vmx_tracker_ignore_next_tsc(struct ptcorr_vmx_tracker *tracker);

/**
 * Says that the next bytes do not continue the last. The next feed reports the loss and seeks a PSB.
 */
ptcorr_status ptcorr_vmx_tracker_mark_loss(struct ptcorr_vmx_tracker *tracker);

/**
 * Ends the stream. A last feed, of no bytes, then gives any transition that still waited for its target.
 */
ptcorr_status ptcorr_vmx_tracker_finish(struct ptcorr_vmx_tracker *tracker);

/**
 * Gives the host's TSC at the last timing packet, or returns `PTCORR_ABSENT` if it is not known.
 */
ptcorr_status ptcorr_vmx_tracker_now(const struct ptcorr_vmx_tracker *tracker, uint64_t *tsc);

/**
 * Names `value` as `what`, a `PTCORR_VMX_NAME_*`, says.
 *
 * Returns `PTCORR_OK` with a static string in `name`, `PTCORR_ABSENT` if the value has no name, or
 * `PTCORR_E_RANGE` for an unknown `what`. Any thread may call it.
 */
ptcorr_status ptcorr_vmx_value_name(uint32_t what, uint32_t value, const char **name);

/* ========================================================================================================
 * 8. VMs, vCPUs and exits of a recording.
 * ======================================================================================================== */

/**
 * Stands for a process, thread, CPU or vCPU that is not known.
 */
#define PTCORR_GUESTS_UNKNOWN 4294967295

/**
 * KVM's tracepoints stand in for Intel PT, and a tick is a nanosecond of perf's time. Else it is one of the host's TSC.
 */
#define PTCORR_GUESTS_FROM_TRACEPOINTS (1 << 0)

/**
 * Context switches were recorded, from `switches_start` to `switches_end`.
 */
#define PTCORR_GUESTS_HAS_SWITCHES (1 << 1)

/**
 * The switches are those of every task, and not just of the tasks that perf followed.
 */
#define PTCORR_GUESTS_SWITCHES_ARE_CPU_WIDE (1 << 2)

/**
 * There are more than 16,384 vCPUs. The transitions of the rest are among the events, but not the exits.
 */
#define PTCORR_GUESTS_TOO_MANY_VCPUS (1 << 3)

/**
 * The guests of a recording, as `ptcorr events` and `ptcorr stats` see them. It may be copied or moved, and any
 * number of threads may ask it questions at once.
 */
typedef struct ptcorr_guests {
    uint64_t opaque[128];
} ptcorr_guests;

/**
 * What a recording shows of guests. Times are in ticks.
 */
typedef struct ptcorr_guests_summary {
    /**
     * `PTCORR_GUESTS_*` flags.
     */
    uint64_t flags;
    /**
     * How many VMs ran.
     */
    uint64_t vms;
    /**
     * How many vCPUs ran.
     */
    uint64_t vcpus;
    /**
     * The first time that is traced, or 0.
     */
    uint64_t start;
    /**
     * The last time that is traced, or 0.
     */
    uint64_t end;
    /**
     * The first time that switch records cover.
     */
    uint64_t switches_start;
    /**
     * The last time that they cover.
     */
    uint64_t switches_end;
    /**
     * Within the interval asked for: the ticks in which the recording was watching on any CPU.
     */
    uint64_t traced;
    /**
     * Within the interval: how often a CPU dropped packets.
     */
    uint64_t overflows;
    /**
     * Within the interval: how often trace, or the tracepoints that stand in for it, is missing.
     */
    uint64_t losses;
    /**
     * Within the interval: how often tracing paused, other than with its thread or at the end.
     */
    uint64_t trace_offs;
    /**
     * Within the interval: how often only the time breaks off.
     */
    uint64_t time_gaps;
    /**
     * Entries and exits that have no time.
     */
    uint64_t untimed_transitions;
    /**
     * Exits of the trace for which no `kvm_exit` was found, although that was recorded.
     */
    uint64_t unmatched_exits;
    /**
     * Samples of `kvm_exit` that fit no exit of the trace; with no trace, samples that lack their partner.
     */
    uint64_t unmatched_tracepoints;
} ptcorr_guests_summary;

/**
 * Finds the VMs, vCPUs and exits of a recording, from Intel PT, KVM's tracepoints or both.
 *
 * `recording` may be one for which `ptcorr_recording_correlate` gave `PTCORR_ABSENT`.
 * The workspace's memory must not be the recording's. If it is too small, or empty, the result
 * is `PTCORR_E_TABLE_FULL` and `needed` gets a size that will do. Finding that size decodes the trace, and much
 * of it is never touched. `PTCORR_E_UNSUPPORTED` means more than 2^28 events.
 *
 * It borrows the file and the memory of both workspaces for as long as `guests` is used.
 */
ptcorr_status ptcorr_guests_read(struct ptcorr_guests *guests,
                                 size_t guests_size,
                                 const struct ptcorr_recording *recording,
                                 const struct ptcorr_workspace *workspace,
                                 size_t *needed);

/**
 * Gives the counts. For the whole recording, `start` is 0 and `end` is `UINT64_MAX`. Borrows nothing more.
 */
ptcorr_status ptcorr_guests_get_summary(const struct ptcorr_guests *guests,
                                        uint64_t start,
                                        uint64_t end,
                                        struct ptcorr_guests_summary *summary,
                                        size_t summary_size);

/**
 * Gives perf's time for a time in ticks, or `PTCORR_ABSENT` if the recording cannot tell. Borrows nothing more.
 */
ptcorr_status ptcorr_guests_get_nanoseconds(const struct ptcorr_guests *guests,
                                            uint64_t time,
                                            uint64_t *nanoseconds);

/**
 * Stands for no exit.
 */
#define PTCORR_NO_EXIT 18446744073709551615ull

/**
 * The exit's `time` is known.
 */
#define PTCORR_EXIT_HAS_TIME (1 << 0)

/**
 * Its `time` is known, and is the host's TSC.
 */
#define PTCORR_EXIT_HAS_TSC (1 << 1)

/**
 * Its `vmcs` is known.
 */
#define PTCORR_EXIT_HAS_VMCS (1 << 2)

/**
 * Its `guest_ip` is known.
 */
#define PTCORR_EXIT_HAS_GUEST_IP (1 << 3)

/**
 * Its `guest_cr3` is known.
 */
#define PTCORR_EXIT_HAS_GUEST_CR3 (1 << 4)

/**
 * Its `host_ip` is known.
 */
#define PTCORR_EXIT_HAS_HOST_IP (1 << 5)

/**
 * Its `isa` and `reason` are known.
 */
#define PTCORR_EXIT_HAS_REASON (1 << 6)

/**
 * Its `qualification` is known.
 */
#define PTCORR_EXIT_HAS_QUALIFICATION (1 << 7)

/**
 * The vCPU's next entry is seen, with no gap before it: `entry_time` and `entry_cpu` are known.
 */
#define PTCORR_EXIT_HAS_ENTRY (1 << 8)

/**
 * Its `latency` is known: it has its entry, and a timing packet came meanwhile.
 */
#define PTCORR_EXIT_HAS_LATENCY (1 << 9)

/**
 * The guest wrote to `address`.
 */
#define PTCORR_EXIT_IS_WRITE (1 << 10)

/**
 * It went out to user space, with `userspace_reason` and `userspace_errno`.
 */
#define PTCORR_EXIT_TO_USERSPACE (1 << 11)

/**
 * A nested guest (L2) made it.
 */
#define PTCORR_EXIT_IS_NESTED (1 << 12)

/**
 * Its `time` rests on a guest's stamp whose host time is only an estimate.
 */
#define PTCORR_EXIT_IS_ESTIMATE (1 << 13)

/**
 * Its `latency` and `entry_time` rest on such a stamp.
 */
#define PTCORR_EXIT_LATENCY_IS_ESTIMATE (1 << 14)

/**
 * Its `time` may be much too early, as after an overflow.
 */
#define PTCORR_EXIT_IS_LOWER_BOUND (1 << 15)

/**
 * A VM exit. What the recording does not show is `PTCORR_GUESTS_UNKNOWN` if it is an ID, and else lacks its flag.
 */
typedef struct ptcorr_exit {
    /**
     * `PTCORR_EXIT_*`.
     */
    uint32_t flags;
    /**
     * The index of its vCPU.
     */
    uint32_t vcpu;
    /**
     * The number of its VM.
     */
    uint32_t vm_number;
    /**
     * The VM's process.
     */
    uint32_t pid;
    /**
     * The vCPU's thread.
     */
    uint32_t tid;
    /**
     * The CPU, which is unknown where perf followed threads.
     */
    uint32_t cpu;
    /**
     * What spans and events call it. Later exits have greater ones.
     */
    uint64_t id;
    /**
     * When, in ticks.
     */
    uint64_t time;
    /**
     * The ticks until the vCPU's next entry, on any CPU, less those for which its thread was switched out.
     */
    uint64_t latency;
    /**
     * When that entry is.
     */
    uint64_t entry_time;
    /**
     * Bits 51:12 of the loaded VMCS's address.
     */
    uint64_t vmcs;
    /**
     * Where the guest stopped.
     */
    uint64_t guest_ip;
    /**
     * The guest's page table.
     */
    uint64_t guest_cr3;
    /**
     * Where the host resumed.
     */
    uint64_t host_ip;
    /**
     * VMX's exit qualification, or SVM's EXITINFO1.
     */
    uint64_t qualification;
    /**
     * The port, MSR, MMIO address or hypercall, as `access` says.
     */
    uint64_t address;
    /**
     * A `PTCORR_ISA_*`. With `reason`, it is what `ptcorr_tracepoint_reason_name` takes.
     */
    uint32_t isa;
    /**
     * Why it exited.
     */
    uint32_t reason;
    /**
     * A `PTCORR_ACCESS_*`.
     */
    uint32_t access;
    /**
     * Where the next entry is.
     */
    uint32_t entry_cpu;
    /**
     * `KVM_EXIT_*`.
     */
    uint32_t userspace_reason;
    /**
     * What `KVM_RUN` returned.
     */
    int32_t userspace_errno;
} ptcorr_exit;

/**
 * Hears of an event, whose `tsc` is in ticks. `cpu` and `vcpu` may be `PTCORR_GUESTS_UNKNOWN`, and `exit_id`
 * `PTCORR_NO_EXIT`. The event lasts only for the call. A result other than 0 stops the walk.
 */
typedef int32_t (*ptcorr_guest_event_fn)(void *context,
                                         const struct ptcorr_vmx_event *event,
                                         uint32_t cpu,
                                         uint32_t vcpu,
                                         uint64_t exit_id);

/**
 * Gives the first exit whose `id` is at least `*cursor`, and moves the cursor past it.
 *
 * Start at 0 to walk all exits in order of host time, until the result is `PTCORR_END`. Borrows nothing more.
 */
ptcorr_status ptcorr_guests_next_exit(const struct ptcorr_guests *guests,
                                      uint64_t *cursor,
                                      struct ptcorr_exit *exit,
                                      size_t exit_size);

/**
 * Tells `each` of every entry, exit, load of a VMCS and gap, in order of time, as `ptcorr events` lists them.
 *
 * Returns `PTCORR_E_STOPPED` if `each` stops it. Borrows nothing more.
 */
ptcorr_status ptcorr_guests_visit_events(const struct ptcorr_guests *guests,
                                         ptcorr_guest_event_fn each,
                                         void *context);

/**
 * The vCPU's `vmcs` is known.
 */
#define PTCORR_VCPU_HAS_VMCS (1 << 0)

/**
 * Its guest is a hypervisor, and `nested_vmcs` is known.
 */
#define PTCORR_VCPU_HAS_NESTED_VMCS (1 << 1)

/**
 * Switch records show when its thread was off a CPU.
 */
#define PTCORR_VCPU_HAS_SWITCHES (1 << 2)

/**
 * A virtual machine.
 */
typedef struct ptcorr_vm {
    /**
     * Its number in every report of the `ptcorr` command, from 1.
     */
    uint32_t number;
    /**
     * Its process, or `PTCORR_GUESTS_UNKNOWN`.
     */
    uint32_t pid;
    /**
     * The index of its first vCPU. The others follow.
     */
    uint32_t first_vcpu;
    /**
     * How many it has.
     */
    uint32_t vcpu_count;
    /**
     * Its process's name, or empty. It ends in a NUL, and may hold any other byte.
     */
    char name[32];
} ptcorr_vm;

/**
 * A virtual CPU: a VMCS, and the thread that runs it. A VMCS page that another thread uses is another vCPU.
 */
typedef struct ptcorr_vcpu {
    /**
     * `PTCORR_VCPU_*`.
     */
    uint32_t flags;
    /**
     * The index of its VM.
     */
    uint32_t vm;
    /**
     * Its thread where the recording proves it, or `PTCORR_GUESTS_UNKNOWN`.
     */
    uint32_t tid;
    /**
     * KVM's number for it, or `PTCORR_GUESTS_UNKNOWN`.
     */
    uint32_t id;
    /**
     * Bits 51:12 of its VMCS's address.
     */
    uint64_t vmcs;
    /**
     * The VMCS under which its thread runs its guest's own guests (L2).
     */
    uint64_t nested_vmcs;
    /**
     * Its thread's name, as in `ptcorr_vm`.
     */
    char name[32];
} ptcorr_vcpu;

/**
 * Gives the VM with this index, from 0, or `PTCORR_END` after the last. Borrows nothing more.
 */
ptcorr_status ptcorr_guests_get_vm(const struct ptcorr_guests *guests,
                                   uint32_t index,
                                   struct ptcorr_vm *vm,
                                   size_t vm_size);

/**
 * Gives the vCPU with this index, from 0, or `PTCORR_END` after the last. Borrows nothing more.
 */
ptcorr_status ptcorr_guests_get_vcpu(const struct ptcorr_guests *guests,
                                     uint32_t index,
                                     struct ptcorr_vcpu *vcpu,
                                     size_t vcpu_size);

/**
 * Gives the index of the vCPU that uses a VMCS at a time, or `PTCORR_ABSENT` if none ever does. Borrows nothing more.
 */
ptcorr_status ptcorr_guests_find_vcpu(const struct ptcorr_guests *guests,
                                      uint64_t vmcs,
                                      uint64_t time,
                                      uint32_t *index);

/**
 * Gives the last name of any of the host's threads, or `PTCORR_ABSENT`.
 *
 * The name lies in the file, may hold any bytes, and is `len` long with no NUL.
 */
ptcorr_status ptcorr_guests_get_thread_name(const struct ptcorr_guests *guests,
                                            uint32_t tid,
                                            const uint8_t **name,
                                            size_t *len);

/**
 * The recording does not tell what the vCPU does.
 */
#define PTCORR_ACTIVITY_UNKNOWN 0

/**
 * It runs its guest.
 */
#define PTCORR_ACTIVITY_GUEST 1

/**
 * Its thread is on a CPU, in the host's kernel or user space.
 */
#define PTCORR_ACTIVITY_HANDLING 2

/**
 * Its thread sleeps, and nothing says that its guest has work to do.
 */
#define PTCORR_ACTIVITY_HALTED 3

/**
 * Its thread sleeps in an exit that is known to be no halt.
 */
#define PTCORR_ACTIVITY_BLOCKED 4

/**
 * Its thread could run, but another task got the CPU.
 */
#define PTCORR_ACTIVITY_PREEMPTED 5

/**
 * Its thread was woken, and has no CPU yet.
 */
#define PTCORR_ACTIVITY_WOKEN 6

/**
 * Its thread is on no CPU, and no record says why.
 */
#define PTCORR_ACTIVITY_SWITCHED_OUT 7

/**
 * It is in the guest, and the trace lacks the entry or the exit.
 */
#define PTCORR_SPAN_IS_PARTIAL (1 << 0)

/**
 * One of its ends rests on a guest's stamp whose host time is only an estimate.
 */
#define PTCORR_SPAN_IS_ESTIMATE (1 << 1)

/**
 * It is in a nested guest.
 */
#define PTCORR_SPAN_IS_NESTED (1 << 2)

/**
 * The thread left the CPU although it could have run on.
 */
#define PTCORR_TURN_PREEMPTED (1 << 0)

/**
 * Time that a vCPU spent on one activity, in ticks.
 */
typedef struct ptcorr_span {
    /**
     * A `PTCORR_ACTIVITY_*`.
     */
    uint32_t activity;
    /**
     * `PTCORR_SPAN_*`.
     */
    uint32_t flags;
    /**
     * The index of its vCPU.
     */
    uint32_t vcpu;
    /**
     * The CPU that it is on, has left or is woken on; or `PTCORR_GUESTS_UNKNOWN`.
     */
    uint32_t cpu;
    /**
     * When it begins.
     */
    uint64_t start;
    /**
     * When it ends.
     */
    uint64_t end;
    /**
     * The exit that is being handled, or that ends this stay in the guest; or `PTCORR_NO_EXIT`.
     */
    uint64_t exit_id;
} ptcorr_span;

/**
 * Time for which one thread held a CPU, in ticks.
 */
typedef struct ptcorr_turn {
    /**
     * `PTCORR_TURN_*`.
     */
    uint32_t flags;
    /**
     * The CPU, or `PTCORR_GUESTS_UNKNOWN`.
     */
    uint32_t cpu;
    /**
     * The process, or `PTCORR_GUESTS_UNKNOWN`.
     */
    uint32_t pid;
    /**
     * The thread; 0 is the idle task.
     */
    uint32_t tid;
    /**
     * When it begins.
     */
    uint64_t start;
    /**
     * When it ends.
     */
    uint64_t end;
} ptcorr_turn;

/**
 * Hears of a span, which lasts only for the call. A result other than 0 stops the walk.
 */
typedef int32_t (*ptcorr_span_fn)(void *context, const struct ptcorr_span *span);

/**
 * Tells `each` of a vCPU's spans, in order. They fill the traced time exactly.
 *
 * A stay in the guest, or the handling of an exit, within which no timing packet fell has a span of no length.
 * Returns `PTCORR_E_STOPPED` if `each` stops it. Borrows nothing more.
 */
ptcorr_status ptcorr_guests_visit_spans(const struct ptcorr_guests *guests,
                                        uint32_t vcpu,
                                        ptcorr_span_fn each,
                                        void *context);

/**
 * Gives a vCPU's wait with this index, from 0, or `PTCORR_END` after the last.
 *
 * Its waits are the times for which its thread was on no CPU, over all that the switch records cover. That is
 * often much more than is traced. None has an exit, or is `PTCORR_ACTIVITY_BLOCKED`. Borrows nothing more.
 */
ptcorr_status ptcorr_guests_get_wait(const struct ptcorr_guests *guests,
                                     uint32_t vcpu,
                                     size_t index,
                                     struct ptcorr_span *wait,
                                     size_t wait_size);

/**
 * Gives the turn with this index, from 0, or `PTCORR_END` after the last. They are by CPU, and then by time.
 *
 * Borrows nothing more.
 */
ptcorr_status ptcorr_guests_get_turn(const struct ptcorr_guests *guests,
                                     size_t index,
                                     struct ptcorr_turn *turn,
                                     size_t turn_size);

/**
 * A vCPU's ticks by what it did. Without `lost`, they add up to the time traced.
 */
typedef struct ptcorr_time_spent {
    /**
     * `PTCORR_ACTIVITY_GUEST`.
     */
    uint64_t in_guest;
    /**
     * `PTCORR_ACTIVITY_HANDLING`, of exits that are not known to be halts.
     */
    uint64_t handling;
    /**
     * The same of halts, which is mostly polling for work.
     */
    uint64_t handling_halts;
    /**
     * `PTCORR_ACTIVITY_HALTED`.
     */
    uint64_t halted;
    /**
     * `PTCORR_ACTIVITY_BLOCKED`.
     */
    uint64_t blocked;
    /**
     * `PTCORR_ACTIVITY_PREEMPTED`.
     */
    uint64_t preempted;
    /**
     * `PTCORR_ACTIVITY_WOKEN`.
     */
    uint64_t woken;
    /**
     * `PTCORR_ACTIVITY_SWITCHED_OUT`.
     */
    uint64_t switched_out;
    /**
     * `PTCORR_ACTIVITY_UNKNOWN`.
     */
    uint64_t unknown;
    /**
     * The guest had work to do and did not run: the sum of `handling`, `blocked`, `preempted` and `woken`.
     */
    uint64_t lost;
} ptcorr_time_spent;

/**
 * What the host's CPUs did, in ticks summed over them.
 */
typedef struct ptcorr_host_time {
    /**
     * The time that switch records account for.
     */
    uint64_t known;
    /**
     * The part of it in which the CPU was idle.
     */
    uint64_t idle;
    /**
     * The part of it that threads called `perf` or `ptcorr` took.
     */
    uint64_t recorder;
} ptcorr_host_time;

/**
 * Gives where a vCPU's time went from `start` to `end`. Borrows nothing more.
 */
ptcorr_status ptcorr_guests_get_time_spent(const struct ptcorr_guests *guests,
                                           uint32_t vcpu,
                                           uint64_t start,
                                           uint64_t end,
                                           struct ptcorr_time_spent *time,
                                           size_t time_size);

/**
 * Gives what one CPU did from `start` to `end`, or all of them for `PTCORR_GUESTS_UNKNOWN`.
 *
 * Returns `PTCORR_ABSENT` unless the switches of every task were recorded. Borrows nothing more.
 */
ptcorr_status ptcorr_guests_get_host_time(const struct ptcorr_guests *guests,
                                          uint32_t cpu,
                                          uint64_t start,
                                          uint64_t end,
                                          struct ptcorr_host_time *time,
                                          size_t time_size);

/* ========================================================================================================
 * 9. The instructions that ran, through host and guest.
 * ======================================================================================================== */

/**
 * Bytes of code at an address. The sections of one address space must not overlap.
 */
typedef struct ptcorr_flow_section {
    /**
     * The address of the first byte.
     */
    uint64_t address;
    /**
     * The code.
     */
    const uint8_t *bytes;
    /**
     * How many bytes it has.
     */
    size_t length;
    /**
     * With `PTCORR_FLOW_HAS_VMCS`: bits 51:12 of the VMCS's address.
     */
    uint64_t vmcs;
    /**
     * With `PTCORR_FLOW_HAS_CR3`: the address of the page tables.
     */
    uint64_t cr3;
    /**
     * 0 for every address space. `PTCORR_FLOW_IN_HOST` or `PTCORR_FLOW_IN_GUEST`, `PTCORR_FLOW_HAS_VMCS` and
     * `PTCORR_FLOW_HAS_CR3` each narrow that.
     */
    uint64_t flags;
} ptcorr_flow_section;

/**
 * An address in an address space, at a time. A field that is not known is 0, and lacks its flag.
 */
typedef struct ptcorr_flow_place {
    /**
     * `sizeof(ptcorr_flow_place)` in the library.
     */
    uint32_t size;
    /**
     * `PTCORR_FLOW_IN_*` and `PTCORR_FLOW_HAS_*`.
     */
    uint32_t flags;
    /**
     * The address.
     */
    uint64_t address;
    /**
     * The host's TSC.
     */
    uint64_t tsc;
    /**
     * Bits 51:12 of the loaded VMCS's address.
     */
    uint64_t vmcs;
    /**
     * The address of the page tables.
     */
    uint64_t cr3;
} ptcorr_flow_place;

/**
 * Names the image that holds a place: code that is mapped together, such as a kernel with its modules.
 *
 * Returns `PTCORR_OK` with a number of its own choice in `image`, or else `PTCORR_ABSENT`. Code that has
 * changed needs another number. It may lower `until` to the host TSC from which it must be asked again.
 */
typedef ptcorr_status (*ptcorr_flow_image_fn)(void *context,
                                              const struct ptcorr_flow_place *place,
                                              uint32_t *image,
                                              uint64_t *until);

/**
 * Points `bytes` at some or all of an image's code from an address on, and returns how many bytes that is.
 *
 * Returns 0 if the image does not hold the address. The bytes must last until either callback is next called.
 */
typedef size_t (*ptcorr_flow_read_fn)(void *context, uint32_t image, uint64_t address, const uint8_t **bytes);

/**
 * Code that is found on demand, as in a guest's memory. The callbacks must not unwind, or use this code.
 */
typedef struct ptcorr_flow_callbacks {
    /**
     * `sizeof(ptcorr_flow_callbacks)`.
     */
    uint32_t size;
    /**
     * Must be 0.
     */
    uint32_t flags;
    /**
     * Called when the address space changes, tracing begins, or the last image ends or lacks an address.
     */
    ptcorr_flow_image_fn image;
    /**
     * Called for code that is not in the cache.
     */
    ptcorr_flow_read_fn read;
    /**
     * Passed to both.
     */
    void *context;
} ptcorr_flow_callbacks;

/**
 * The traced code with its cache. Any number of decoders may use it, one at a time. It may be moved.
 */
typedef struct ptcorr_flow_code {
    uint64_t opaque[32];
} ptcorr_flow_code;

/**
 * Prepares code that is a short list of sections.
 *
 * `cache` is aligned to 8 bytes and has any size, even 0: that changes the speed and nothing else. A block of
 * code takes 48 bytes of it, and a busy kernel runs some 50,000. The code borrows the cache, the list and its
 * bytes. If any of those change, prepare it again. Returns `PTCORR_E_RANGE` for a section's unknown flag.
 */
ptcorr_status ptcorr_flow_code_from_sections(struct ptcorr_flow_code *code,
                                             size_t code_size,
                                             const struct ptcorr_flow_section *sections,
                                             size_t count,
                                             void *cache,
                                             size_t cache_size);

/**
 * Prepares code that callbacks supply. It borrows their context, and a cache as for sections.
 */
ptcorr_status ptcorr_flow_code_from_callbacks(struct ptcorr_flow_code *code,
                                              size_t code_size,
                                              const struct ptcorr_flow_callbacks *callbacks,
                                              void *cache,
                                              size_t cache_size);

/**
 * Give every record.
 */
#define PTCORR_FLOW_DETAIL_BRANCHES 0

/**
 * Give all records but conditional branches. A record's instructions are then not consecutive.
 */
#define PTCORR_FLOW_DETAIL_CALLS 1

/**
 * Give only gaps, with no instructions. This is the fastest way to the counts.
 */
#define PTCORR_FLOW_DETAIL_COUNTS 2

/**
 * Another decoder's part ends at `start`. Give what comes after its records.
 */
#define PTCORR_FLOW_CONTINUES (1 << 0)

/**
 * Correlation has put the TSC packets in host time. Without this, one that may be a guest's gives no time.
 */
#define PTCORR_FLOW_CORRELATED (1 << 1)

/**
 * What to decode of a stream. With every field but `size` zero, that is each branch of all of it.
 */
typedef struct ptcorr_flow_options {
    /**
     * `sizeof(ptcorr_flow_options)`.
     */
    uint32_t size;
    /**
     * A `PTCORR_FLOW_DETAIL_*`.
     */
    uint32_t detail;
    /**
     * The stream offset of the first byte.
     */
    uint64_t start;
    /**
     * Unless 0, the decoder's part ends at the first `PTCORR_FLOW_SYNC` from this offset on.
     */
    uint64_t end;
    /**
     * The first and last address of up to four ranges that tracing was limited to, for erratum SKL014.
     */
    uint64_t address_filters[8];
    /**
     * `PTCORR_FLOW_CONTINUES` and `PTCORR_FLOW_CORRELATED`.
     */
    uint16_t flags;
    /**
     * The traced CPU's display family, or 0 to allow for every erratum.
     */
    uint16_t cpu_family;
    /**
     * Its display model.
     */
    uint32_t cpu_model;
} ptcorr_flow_options;

/**
 * Totals of what a decoder has decoded.
 */
typedef struct ptcorr_flow_counts {
    /**
     * The host's instructions.
     */
    uint64_t host;
    /**
     * Guests' instructions.
     */
    uint64_t guest;
    /**
     * Instructions of which the trace does not show whose they are.
     */
    uint64_t unknown_side;
    /**
     * Branches.
     */
    uint64_t branches;
    /**
     * Gaps.
     */
    uint64_t gaps;
} ptcorr_flow_counts;

/**
 * Follows the instructions of one CPU's Intel PT stream. It may be moved or copied.
 */
typedef struct ptcorr_flow_decoder {
    uint64_t opaque[384];
} ptcorr_flow_decoder;

/**
 * Prepares a decoder for one CPU's stream.
 *
 * `options` may be null. Returns `PTCORR_E_RANGE` for a field that is out of range. The decoder borrows
 * nothing, and one thread at a time may use it.
 */
ptcorr_status ptcorr_flow_init(struct ptcorr_flow_decoder *decoder,
                               size_t decoder_size,
                               const struct ptcorr_config *config,
                               const struct ptcorr_flow_options *options);

/**
 * Gives a full host TSC from about the time of the trace, to supply the top byte that packets lack.
 */
ptcorr_status ptcorr_flow_set_reference(struct ptcorr_flow_decoder *decoder, uint64_t tsc);

/**
 * A run of consecutive instructions, and the branch or event that ends it. What is not known is 0.
 */
typedef struct ptcorr_flow_record {
    /**
     * The address of the first instruction, if there is any.
     */
    uint64_t start;
    /**
     * The address of the branch or PTWRITE instruction. With a `length` of 0, that of the next one to run.
     */
    uint64_t from;
    /**
     * A branch's target. The other kinds say what it is for them.
     */
    uint64_t to;
    /**
     * The host's TSC. A direct branch sends no packet, and has the time of the last branch that did.
     */
    uint64_t tsc;
    /**
     * Bits 51:12 of the loaded VMCS's address, as perf prints them.
     */
    uint64_t vmcs;
    /**
     * The address of the page tables under which the instructions ran.
     */
    uint64_t cr3;
    /**
     * How many instructions ran, with the branch instruction.
     */
    uint32_t instructions;
    /**
     * `PTCORR_FLOW_IN_*`, `PTCORR_FLOW_HAS_*`, `PTCORR_FLOW_TSC_*`, `PTCORR_FLOW_TO_*` and `PTCORR_FLOW_IS_GAP`.
     */
    uint32_t flags;
    /**
     * perf's flags, `PTCORR_IP_FLAG_*`.
     */
    uint32_t branch_flags;
    /**
     * From `PTCORR_FLOW_BRANCH` to `PTCORR_FLOW_UNKNOWN_RETURN`. Later releases may add kinds.
     */
    uint8_t kind;
    /**
     * The length of the instruction at `from`, or 0 if that did not run. A call returns to `from + length`.
     */
    uint8_t length;
    /**
     * The instructions' mode: 16, 32 or 64.
     */
    uint16_t mode;
} ptcorr_flow_record;

/**
 * Takes the next bytes of the stream, cut anywhere, and writes the records that they complete.
 *
 * `records` has room for `capacity` records, at least one, of `record_size` bytes each; those past `count`
 * are overwritten too. Sets `consumed` and `count`. Returns `PTCORR_OK` when every byte is consumed and every
 * record given, `PTCORR_END` at the end of the decoder's part, or `PTCORR_AGAIN` when `records` is full: then
 * call again with the rest, even if none is left. Damage and missing code are no errors; they give gaps.
 * Borrows nothing after it returns.
 */
ptcorr_status ptcorr_flow_feed(struct ptcorr_flow_decoder *decoder,
                               struct ptcorr_flow_code *code,
                               const uint8_t *bytes,
                               size_t length,
                               size_t *consumed,
                               struct ptcorr_flow_record *records,
                               size_t record_size,
                               size_t capacity,
                               size_t *count);

/**
 * Says that the next TSC packet to end was left in guest time. Records have no time until the one after it.
 */
ptcorr_status ptcorr_flow_ignore_next_tsc(struct ptcorr_flow_decoder *decoder);

/**
 * Says that the next bytes do not continue the last. The next feed reports the loss.
 *
 * It goes on at the next PSB, or at once if `starts_with_packet` is not 0, as after a full Linux ring.
 */
ptcorr_status ptcorr_flow_mark_loss(struct ptcorr_flow_decoder *decoder, uint32_t starts_with_packet);

/**
 * Ends the stream. A last feed, of no bytes, then gives the instructions since the last branch.
 */
ptcorr_status ptcorr_flow_finish(struct ptcorr_flow_decoder *decoder);

/**
 * Gives the totals so far, which are the same for any detail.
 */
ptcorr_status ptcorr_flow_get_counts(const struct ptcorr_flow_decoder *decoder,
                                     struct ptcorr_flow_counts *counts,
                                     size_t counts_size);

/**
 * Gives the length of the instruction that starts at `bytes`, in a `mode` of 16, 32 or 64.
 *
 * Returns `PTCORR_NEED_MORE` if the bytes end inside it, and `PTCORR_E_FORMAT` if they are none. Borrows
 * nothing after it returns; any thread may call it.
 */
ptcorr_status ptcorr_flow_instruction_length(const uint8_t *bytes,
                                             size_t available,
                                             uint32_t mode,
                                             size_t *length);

/**
 * A taken branch, an asynchronous one, or the beginning or end of tracing: see `branch_flags`.
 */
#define PTCORR_FLOW_BRANCH 1

/**
 * A PSB, whose address is the one that the decoder has reached. `to` is its stream offset.
 */
#define PTCORR_FLOW_SYNC 2

/**
 * The page tables change with no branch.
 */
#define PTCORR_FLOW_PAGING 3

/**
 * A PTWRITE. `to` is its operand.
 */
#define PTCORR_FLOW_PTWRITE 4

/**
 * A transaction begins.
 */
#define PTCORR_FLOW_TRANSACTION_BEGIN 5

/**
 * A transaction commits. An abort is a branch.
 */
#define PTCORR_FLOW_TRANSACTION_COMMIT 6

/**
 * The stream ends while tracing is on.
 */
#define PTCORR_FLOW_END 7

/**
 * A gap: the CPU dropped packets.
 */
#define PTCORR_FLOW_OVERFLOW 8

/**
 * A gap: trace is missing.
 */
#define PTCORR_FLOW_LOST 9

/**
 * A gap: bytes of the trace are no packet.
 */
#define PTCORR_FLOW_DAMAGE 10

/**
 * A gap: there is no code for `from`.
 */
#define PTCORR_FLOW_NO_CODE 11

/**
 * A gap: the code at `from` is no instruction.
 */
#define PTCORR_FLOW_BAD_INSTRUCTION 12

/**
 * A gap: the trace does not fit the code, which is then probably not the code that ran.
 */
#define PTCORR_FLOW_MISMATCH 13

/**
 * A gap: from `from` on, the code would loop for ever without using the trace.
 */
#define PTCORR_FLOW_ENDLESS_LOOP 14

/**
 * A gap: a compressed return goes back to a call that lies in an earlier gap.
 */
#define PTCORR_FLOW_UNKNOWN_RETURN 15

/**
 * The host runs. A trace of user mode alone may not show who does.
 */
#define PTCORR_FLOW_IN_HOST (1 << 0)

/**
 * A guest runs.
 */
#define PTCORR_FLOW_IN_GUEST (1 << 1)

/**
 * `vmcs` is known.
 */
#define PTCORR_FLOW_HAS_VMCS (1 << 2)

/**
 * `cr3` is known.
 */
#define PTCORR_FLOW_HAS_CR3 (1 << 3)

/**
 * `tsc` is known.
 */
#define PTCORR_FLOW_HAS_TSC (1 << 4)

/**
 * An overflow came after the last TSC packet, so `tsc` may be whole MTC wraps too early.
 */
#define PTCORR_FLOW_TSC_IS_LOWER_BOUND (1 << 5)

/**
 * `tsc` rests on a guest's stamp whose host time is only bounded.
 */
#define PTCORR_FLOW_TSC_IS_ESTIMATE (1 << 6)

/**
 * The host runs after the record.
 */
#define PTCORR_FLOW_TO_HOST (1 << 7)

/**
 * A guest runs after the record.
 */
#define PTCORR_FLOW_TO_GUEST (1 << 8)

/**
 * Instructions are missing from here to the next branch. `to` is how far the stream had been read.
 */
#define PTCORR_FLOW_IS_GAP (1 << 9)

/**
 * Gives a static name for a record's kind, such as "no-code", or returns `PTCORR_ABSENT`. Any thread may call it.
 */
ptcorr_status ptcorr_flow_kind_name(uint32_t kind,
                                    const char **name);

/**
 * Takes a record, which lasts for the call. Returns 0 to go on.
 */
typedef int32_t (*ptcorr_flow_record_fn)(void *context, const struct ptcorr_flow_record *record);

/**
 * Says which CPU or thread a recording's stream followed. The other gets `PTCORR_GUESTS_UNKNOWN`.
 *
 * Streams are numbered from 0; past the last, the result is `PTCORR_END`. Threads may share the recording.
 */
ptcorr_status ptcorr_flow_get_stream(const struct ptcorr_recording *recording,
                                     size_t stream,
                                     uint32_t *cpu,
                                     uint32_t *tid);

/**
 * Decodes one stream of a recording in host time, with its CPU's errata and its gaps, and sets `counts`.
 *
 * `detail` is a `PTCORR_FLOW_DETAIL_*`. `each` gets every record, and may be null. Returns `PTCORR_END` past
 * the last stream, and `PTCORR_E_STOPPED` if `each` stops it. Borrows nothing more; threads may share the
 * recording, each with a `code` of its own.
 */
ptcorr_status ptcorr_flow_visit_stream(const struct ptcorr_recording *recording,
                                       size_t stream,
                                       uint32_t detail,
                                       struct ptcorr_flow_code *code,
                                       ptcorr_flow_record_fn each,
                                       void *context,
                                       struct ptcorr_flow_counts *counts,
                                       size_t counts_size);

/**
 * The most frames that a `ptcorr_call_stack` holds. Deeper calls belong to the top frame.
 */
#define PTCORR_CALL_STACK_FRAMES 200

/**
 * A symbol holds the branch's target, so `function` is given.
 */
#define PTCORR_CALLEE_KNOWN (1 << 0)

/**
 * The target is that function's first address.
 */
#define PTCORR_CALLEE_START (1 << 1)

/**
 * That function only passes control on, as a retpoline does, and gets no frame.
 */
#define PTCORR_CALLEE_THUNK (1 << 2)

/**
 * A call stack that does not drift over thunks, tail calls, interrupts or `longjmp`.
 *
 * Keep one for each thread, and one for each vCPU's guest. It may be moved or copied.
 */
typedef struct ptcorr_call_stack {
    /**
     * Private.
     */
    uint64_t opaque[1280];
} ptcorr_call_stack;

/**
 * Makes an empty stack. `size` is `sizeof(ptcorr_call_stack)`.
 */
ptcorr_status ptcorr_call_stack_init(struct ptcorr_call_stack *stack, size_t size);

/**
 * Follows a record. Give a VM entry or exit to the stack that it leads to. A gap empties the stack.
 *
 * `callee` has the `PTCORR_CALLEE_*` that hold for the record's target, and `function` is any number that is the
 * same throughout one function. With no symbols, give 0 for both. `kept` says how many of the outermost frames
 * stay: the others have returned, and any that lie above them now are new.
 */
ptcorr_status ptcorr_call_stack_follow(struct ptcorr_call_stack *stack,
                                       const struct ptcorr_flow_record *record,
                                       uint32_t callee,
                                       uint32_t function,
                                       size_t *kept);

/**
 * Gives the address at which a frame's function was entered, or first seen. Frame 0 is the outermost.
 *
 * Returns `PTCORR_END` above the top frame.
 */
ptcorr_status ptcorr_call_stack_frame(const struct ptcorr_call_stack *stack, size_t index, uint64_t *address);

/* ========================================================================================================
 * 10. The single forward pass.
 * ======================================================================================================== */

/**
 * The most bytes that a live stream holds back from being final.
 */
#define PTCORR_LIVE_HOLD_BACK 256

/**
 * Make everything final: the trace ends here, or data is lost before the next byte.
 */
#define PTCORR_LIVE_FLUSH (1 << 0)

/**
 * One CPU's stream in the forward pass, which sees each chunk once.
 *
 * It writes no time that the trace so far contradicts; what it cannot solve yet, it leaves and counts.
 * It borrows nothing between calls, and may be copied or moved.
 */
typedef struct ptcorr_live {
    uint64_t opaque[64];
} ptcorr_live;

/**
 * An entry of the forward pass's VMCS table. Zero the table before its first use.
 *
 * Streams may share a table, if only one call uses it at a time.
 */
typedef struct ptcorr_vmcs_entry {
    uint64_t opaque[4];
} ptcorr_vmcs_entry;

/**
 * What a live stream has seen so far.
 */
typedef struct ptcorr_live_counts {
    /**
     * The stream offset before which no patch will come.
     */
    uint64_t settled;
    /**
     * Stamps that are the host's.
     */
    uint64_t host;
    /**
     * Guest stamps that got a new value.
     */
    uint64_t rewritten;
    /**
     * Guest stamps that held host time already.
     */
    uint64_t unchanged;
    /**
     * Stamps that were left alone although they may be in guest time.
     */
    uint64_t unsolved;
    /**
     * Guest stamps that rest on a given offset, with no TMA to confirm it.
     */
    uint64_t unchecked;
    /**
     * Times that the trace contradicted a given offset, which is then no longer used.
     */
    uint64_t contradictions;
    /**
     * Offsets that were learned but found no room in the table.
     */
    uint64_t table_full;
    /**
     * TMA packets that erratum SKZ84 spoiled, and that were replaced.
     */
    uint64_t mended_tmas;
    /**
     * Bad packets.
     */
    uint64_t damage;
} ptcorr_live_counts;

/**
 * Sets a vCPU's clock, or the default, for the stamps that are not final yet.
 *
 * Returns `PTCORR_E_TABLE_FULL` if there is no room. Borrows nothing after it returns; needs the
 * table to itself.
 */
ptcorr_status ptcorr_vmcs_table_give(struct ptcorr_vmcs_entry *table,
                                     size_t table_len,
                                     const struct ptcorr_offset *offset);

/**
 * Frees a vCPU's entry, so that the next user of its VMCS page is a new vCPU. The last entry takes its place.
 *
 * First feed the trace up to the vCPU's last exit, or its clock is learned again. Returns `PTCORR_ABSENT` if it
 * has no entry. Borrows nothing after it returns; needs the table to itself.
 */
ptcorr_status ptcorr_vmcs_table_forget(struct ptcorr_vmcs_entry *table,
                                       size_t table_len,
                                       uint64_t vmcs);

/**
 * Gives what the table's entry with this index knows.
 *
 * Returns `PTCORR_END` past the last entry in use. Borrows nothing after it returns; threads may
 * share it while none changes the table.
 */
ptcorr_status ptcorr_vmcs_table_get(const struct ptcorr_vmcs_entry *table,
                                    size_t table_len,
                                    size_t index,
                                    struct ptcorr_offset *offset,
                                    size_t offset_size);

/**
 * Starts a stream at offset 0. `live_size` is `sizeof *live`.
 *
 * Borrows nothing after it returns; needs `live` to itself.
 */
ptcorr_status ptcorr_live_init(struct ptcorr_live *live,
                               size_t live_size,
                               const struct ptcorr_config *config);

/**
 * Gives a host TSC from after all the trace that is fed until the next call of this function.
 *
 * Without one, a stamp that no MTCs lead up to is solved only if it falls within 2^32 ticks of the
 * last known time. Needs `live` to itself.
 */
ptcorr_status ptcorr_live_set_reference(struct ptcorr_live *live, uint64_t tsc);

/**
 * Patches a window of the stream in place. `final_len` gets how many of its first bytes are final.
 *
 * The window holds the bytes that the last call did not make final, at most
 * `PTCORR_LIVE_HOLD_BACK`, and then new ones, cut anywhere. If it is shorter than the former, the
 * result is `PTCORR_E_SIZE`. `flags` is 0 or `PTCORR_LIVE_FLUSH`. Borrows nothing after it returns;
 * needs `live` and the table to itself.
 *
 * Final bytes may still hold unsolved stamps, in guest time. For VM events use `ptcorr_monitor_feed`.
 */
ptcorr_status ptcorr_live_rewrite(struct ptcorr_live *live,
                                  struct ptcorr_vmcs_entry *table,
                                  size_t table_len,
                                  uint8_t *window,
                                  size_t len,
                                  uint32_t flags,
                                  size_t *final_len);

/**
 * Takes the next chunk, cut anywhere, without changing it, and reports patches and diagnostics.
 *
 * A patch may reach back into earlier chunks, but not before `ptcorr_live_counts.settled`. `flags`
 * is 0 or `PTCORR_LIVE_FLUSH`. If the callback asks to stop, the rest of the chunk is still taken
 * in and the result is `PTCORR_E_STOPPED`. Borrows nothing after it returns; needs `live` and the
 * table to itself.
 */
ptcorr_status ptcorr_live_feed(struct ptcorr_live *live,
                               struct ptcorr_vmcs_entry *table,
                               size_t table_len,
                               const uint8_t *chunk,
                               size_t len,
                               uint32_t flags,
                               ptcorr_finding_fn callback,
                               void *context);

/**
 * Gives the counts so far. Borrows nothing after it returns; threads may share it while none feeds `live`.
 */
ptcorr_status ptcorr_live_get_counts(const struct ptcorr_live *live,
                                     struct ptcorr_live_counts *counts,
                                     size_t counts_size);

/* ========================================================================================================
 * 11. A hypervisor's monitor: from raw trace to VM events in host time, with running totals.
 * ======================================================================================================== */

/**
 * The length of `ptcorr_vcpu_totals.latencies`.
 */
#define PTCORR_LATENCY_BUCKETS 40

/**
 * The length of `ptcorr_vcpu_totals.exits_by_reason`.
 */
#define PTCORR_EXIT_REASONS 96

/**
 * What one vCPU has done since its first event. Times are host TSC ticks. This struct never grows.
 *
 * Zero the table before its first use, and read it between calls. An entry with no entries and no exits is free.
 */
typedef struct ptcorr_vcpu_totals {
    /**
     * Bits 51:12 of its VMCS's address.
     */
    uint64_t vmcs;
    /**
     * VM entries.
     */
    uint64_t entries;
    /**
     * VM exits.
     */
    uint64_t exits;
    /**
     * Time in the guest, over the stays that have a time at both ends and no gap.
     */
    uint64_t guest_ticks;
    /**
     * The sum of the latencies.
     */
    uint64_t latency_ticks;
    /**
     * The longest of them.
     */
    uint64_t longest_latency;
    /**
     * Index `n` counts the latencies of `n` bits; the last also counts longer ones. A latency runs from an exit
     * to the next entry. It is not measured across a gap or the load of a VMCS, since the vCPU may have run elsewhere.
     */
    uint64_t latencies[PTCORR_LATENCY_BUCKETS];
    /**
     * Exits by their basic reason. Those with no known reason, or a larger one, count only in `exits`.
     */
    uint64_t exits_by_reason[PTCORR_EXIT_REASONS];
} ptcorr_vcpu_totals;

/**
 * Room for what `ptcorr_monitor_note_exit` is told of one exit. Zero it before its first use.
 */
typedef struct ptcorr_exit_note {
    uint64_t opaque[4];
} ptcorr_exit_note;

/**
 * The tables that a monitor borrows for as long as it is used. Any may be left out.
 */
typedef struct ptcorr_monitor_tables {
    /**
     * `sizeof(ptcorr_monitor_tables)`.
     */
    uint32_t size;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * The vCPUs' clocks, given with `ptcorr_vmcs_table_give` or learned. Monitors may share it, taking turns.
     */
    struct ptcorr_vmcs_entry *clocks;
    /**
     * Its length.
     */
    size_t clocks_len;
    /**
     * The vCPUs' running totals. Monitors may share it, taking turns.
     */
    struct ptcorr_vcpu_totals *totals;
    /**
     * Its length.
     */
    size_t totals_len;
    /**
     * This monitor's own: room for the exits that happen between two feeds.
     */
    struct ptcorr_exit_note *notes;
    /**
     * Its length.
     */
    size_t notes_len;
} ptcorr_monitor_tables;

/**
 * Follows one CPU's raw stream. It borrows its tables, and may be moved.
 */
typedef struct ptcorr_monitor {
    uint64_t opaque[320];
} ptcorr_monitor;

/**
 * Starts a monitor at stream offset 0. `monitor_size` is `sizeof *monitor`.
 *
 * Each later call needs `monitor` and its tables to itself.
 */
ptcorr_status ptcorr_monitor_init(struct ptcorr_monitor *monitor,
                                  size_t monitor_size,
                                  const struct ptcorr_config *config,
                                  const struct ptcorr_monitor_tables *tables);

/**
 * Takes the next bytes of the raw stream, cut anywhere, and writes the events that they complete.
 *
 * An event's `tsc` is host time. After a stamp that cannot be solved, events lack `PTCORR_VMX_HAS_TSC` until one
 * that can. Each entry and exit is added to the totals. The arguments and results are those of
 * `ptcorr_vmx_tracker_feed`: after `PTCORR_AGAIN`, call again with the rest, even if none is left.
 */
ptcorr_status ptcorr_monitor_feed(struct ptcorr_monitor *monitor,
                                  const uint8_t *bytes,
                                  size_t len,
                                  size_t *consumed,
                                  struct ptcorr_vmx_event *events,
                                  size_t event_size,
                                  size_t capacity,
                                  size_t *count);

/**
 * Tells why the CPU's latest exit happened, for CPUs without Event Trace. `tsc` is read in the exit's handler.
 *
 * Note every exit, before its trace is fed. An exit gets the first note from its time on. One whose note was
 * overwritten, or cannot be told from its neighbours', gets no reason. Returns `PTCORR_E_TABLE_FULL` if the
 * monitor was given no room for notes.
 */
ptcorr_status ptcorr_monitor_note_exit(struct ptcorr_monitor *monitor,
                                       uint64_t tsc,
                                       uint64_t vmcs,
                                       uint32_t reason,
                                       uint64_t qualification);

/**
 * Frees a vCPU's clock and totals, so that the next user of its VMCS page is a new vCPU.
 *
 * First feed the trace of every CPU that shares the tables, up to the vCPU's last exit. Returns
 * `PTCORR_ABSENT` if neither table knew it.
 */
ptcorr_status ptcorr_monitor_forget(struct ptcorr_monitor *monitor, uint64_t vmcs);

/**
 * As `ptcorr_live_set_reference`. It also supplies the top byte that TSC packets lack, as `start_tsc` does.
 */
ptcorr_status ptcorr_monitor_set_reference(struct ptcorr_monitor *monitor, uint64_t tsc);

/**
 * Says that the next bytes do not continue the last. The next feed reports the loss and seeks a PSB.
 */
ptcorr_status ptcorr_monitor_mark_loss(struct ptcorr_monitor *monitor);

/**
 * Ends the stream. A last feed, of no bytes, then gives the events that still waited for a later packet.
 */
ptcorr_status ptcorr_monitor_finish(struct ptcorr_monitor *monitor);

/**
 * Gives what became of the stamps so far, as if they had been rewritten. `settled` is the bytes fed, and
 * `table_full` also counts the events that found no room among the totals.
 */
ptcorr_status ptcorr_monitor_get_counts(const struct ptcorr_monitor *monitor,
                                        struct ptcorr_live_counts *counts,
                                        size_t counts_size);

/* ========================================================================================================
 * 12. perf's flags for a branch.
 * ======================================================================================================== */

/**
 * The branch is a transaction's abort.
 */
#define PTCORR_BRANCH_IS_ABORT (1 << 0)

/**
 * The branch is asynchronous: a FUP and its TIP or TIP.PGD.
 */
#define PTCORR_BRANCH_IS_ASYNC (1 << 1)

/**
 * The trace says where the asynchronous branch went.
 */
#define PTCORR_BRANCH_HAS_TARGET (1 << 2)

/**
 * PIP.NR was 1 before the branch.
 */
#define PTCORR_BRANCH_FROM_GUEST (1 << 3)

/**
 * PIP.NR is 1 after the branch.
 */
#define PTCORR_BRANCH_TO_GUEST (1 << 4)

/**
 * Any branch. As perf's `PERF_IP_FLAG_BRANCH`.
 */
#define PTCORR_IP_FLAG_BRANCH (1 << 0)

/**
 * A call, or something that acts like one. As perf's `PERF_IP_FLAG_CALL`.
 */
#define PTCORR_IP_FLAG_CALL (1 << 1)

/**
 * A return. As perf's `PERF_IP_FLAG_RETURN`.
 */
#define PTCORR_IP_FLAG_RETURN (1 << 2)

/**
 * A conditional branch. As perf's `PERF_IP_FLAG_CONDITIONAL`.
 */
#define PTCORR_IP_FLAG_CONDITIONAL (1 << 3)

/**
 * A system call or its return. As perf's `PERF_IP_FLAG_SYSCALLRET`.
 */
#define PTCORR_IP_FLAG_SYSCALLRET (1 << 4)

/**
 * No instruction asked for the branch. As perf's `PERF_IP_FLAG_ASYNC`.
 */
#define PTCORR_IP_FLAG_ASYNC (1 << 5)

/**
 * An interrupt or exception, or the return from one. As perf's `PERF_IP_FLAG_INTERRUPT`.
 */
#define PTCORR_IP_FLAG_INTERRUPT (1 << 6)

/**
 * A transaction aborted. As perf's `PERF_IP_FLAG_TX_ABORT`.
 */
#define PTCORR_IP_FLAG_TX_ABORT (1 << 7)

/**
 * Tracing begins. As perf's `PERF_IP_FLAG_TRACE_BEGIN`.
 */
#define PTCORR_IP_FLAG_TRACE_BEGIN (1 << 8)

/**
 * Tracing ends. As perf's `PERF_IP_FLAG_TRACE_END`.
 */
#define PTCORR_IP_FLAG_TRACE_END (1 << 9)

/**
 * Inside a transaction. As perf's `PERF_IP_FLAG_IN_TX`.
 */
#define PTCORR_IP_FLAG_IN_TX (1 << 10)

/**
 * A VM entry, whether or not it succeeded. As perf's `PERF_IP_FLAG_VMENTRY`.
 */
#define PTCORR_IP_FLAG_VMENTRY (1 << 11)

/**
 * A VM exit. As perf's `PERF_IP_FLAG_VMEXIT`.
 */
#define PTCORR_IP_FLAG_VMEXIT (1 << 12)

/**
 * Interrupts are disabled. As perf's `PERF_IP_FLAG_INTR_DISABLE`.
 */
#define PTCORR_IP_FLAG_INTR_DISABLE (1 << 13)

/**
 * The interrupt flag changed. As perf's `PERF_IP_FLAG_INTR_TOGGLE`.
 */
#define PTCORR_IP_FLAG_INTR_TOGGLE (1 << 14)

/**
 * Gives perf's flags, `PTCORR_IP_FLAG_*`, for a branch that the caller's instruction decoder found.
 *
 * `facts` is a set of `PTCORR_BRANCH_*`. Unless it is an abort or asynchronous, the branch is the
 * instruction that starts at `instruction`; the flags are then 0 for any but VMLAUNCH and VMRESUME, which
 * are entries even when they fail. Returns `PTCORR_E_RANGE` for an unknown fact. Borrows nothing after it
 * returns; any thread may call it.
 */
ptcorr_status ptcorr_branch_classify(uint32_t facts,
                                     const uint8_t *instruction,
                                     size_t length,
                                     uint32_t *flags);

/* ========================================================================================================
 * 13. Reading and filling AUX rings.
 * ======================================================================================================== */

/**
 * The producer keeps unread data, and the head counts every byte.
 */
#define PTCORR_RING_NORMAL 0

/**
 * The producer overwrites old data, and the head counts every byte: CoreSight snapshots.
 */
#define PTCORR_RING_SNAPSHOT 1

/**
 * The producer overwrites old data, and the head is only a place in the ring: Intel PT snapshots.
 */
#define PTCORR_RING_SNAPSHOT_WRAPPING 2

/**
 * Trace is or may be missing before the window, so a decoder has to find its place again.
 */
#define PTCORR_WINDOW_GAP 1

/**
 * `lost` is only a lower bound.
 */
#define PTCORR_WINDOW_LOST_AT_LEAST 2

/**
 * How to read a ring.
 */
typedef struct ptcorr_ring_config {
    /**
     * The size of this struct.
     */
    uint32_t size;
    /**
     * A `PTCORR_RING_` constant.
     */
    uint32_t mode;
    /**
     * The ring's size in bytes. It need not be a power of two.
     */
    uint64_t ring_size;
    /**
     * The head to read from, which is at `head % ring_size`. It must be 0 for a wrapping head.
     */
    uint64_t head;
    /**
     * The most bytes that one read gives, or 0 for no limit. Normal mode leaves the excess for the
     * next read; a snapshot keeps the newest bytes and counts the rest as lost.
     */
    uint64_t limit;
} ptcorr_ring_config;

/**
 * New data: `first_len` bytes at `ring + start`, then `second_len` bytes at `ring`.
 */
typedef struct ptcorr_ring_window {
    /**
     * The stream offset of the first byte. It includes the losses that were counted.
     */
    uint64_t offset;
    /**
     * The stream offset after the last byte. In normal mode, store it as the tail when done.
     */
    uint64_t tail;
    /**
     * The bytes lost since the previous window.
     */
    uint64_t lost;
    /**
     * `PTCORR_WINDOW_` bits.
     */
    uint32_t flags;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * Where the oldest byte is in the ring.
     */
    size_t start;
    /**
     * The bytes before the seam.
     */
    size_t first_len;
    /**
     * The bytes after the seam.
     */
    size_t second_len;
    /**
     * `first_len + second_len`.
     */
    size_t len;
} ptcorr_ring_window;

/**
 * The reader of one ring. It borrows nothing, so it may be moved or copied.
 */
typedef struct ptcorr_ring_reader {
    uint64_t opaque[64];
} ptcorr_ring_reader;

/**
 * The writer of one ring. It borrows nothing, so it may be moved or copied.
 */
typedef struct ptcorr_ring_writer {
    uint64_t opaque[12];
} ptcorr_ring_writer;

/**
 * Sets up a reader. One thread at a time may use it.
 *
 * With a wrapping head the ring must have been zeroed before tracing began, as perf's is; otherwise
 * read once before tracing begins and discard the result.
 * Returns `PTCORR_E_RANGE` for an unknown mode or an empty ring.
 */
ptcorr_status ptcorr_ring_reader_init(struct ptcorr_ring_reader *reader,
                                      size_t reader_size,
                                      const struct ptcorr_ring_config *config);

/**
 * Says which bytes of the ring are new, up to `head`, and how many were lost. Nothing is copied.
 *
 * Load the head before the call, with acquire ordering. An empty window is a success.
 * Only a wrapping head needs `ring`, to tell whether it was lapped: the producer must be paused, and
 * nothing else may ever write to that ring. In the other modes `ring` is ignored and may be null.
 * Returns `PTCORR_E_RANGE` if the head went back or left the ring, and `PTCORR_E_SIZE` if `ring_size`
 * is not the one configured.
 */
ptcorr_status ptcorr_ring_reader_read(struct ptcorr_ring_reader *reader,
                                      const uint8_t *ring,
                                      size_t ring_size,
                                      uint64_t head,
                                      struct ptcorr_ring_window *window,
                                      size_t window_size);

/**
 * Copies the window that was read last to `out`, in one piece. The two must not overlap.
 *
 * Returns `PTCORR_E_STATE` before the first read, and `PTCORR_E_SIZE` if `out` or the ring is too short.
 */
ptcorr_status ptcorr_ring_reader_copy(const struct ptcorr_ring_reader *reader,
                                      const uint8_t *ring,
                                      size_t ring_size,
                                      uint8_t *out,
                                      size_t out_size);

/**
 * Sets up a writer whose head is at `head % ring_size`; 0 for a new ring. One thread at a time may use it.
 *
 * Returns `PTCORR_E_RANGE` for an empty ring.
 */
ptcorr_status ptcorr_ring_writer_init(struct ptcorr_ring_writer *writer,
                                      size_t writer_size,
                                      size_t ring_size,
                                      uint64_t head);

/**
 * Gives the bytes that fit without overwriting any from `tail` on.
 *
 * Returns `PTCORR_E_RANGE` if the tail is not within one ring behind the head.
 */
ptcorr_status ptcorr_ring_writer_room(const struct ptcorr_ring_writer *writer, uint64_t tail, size_t *room);

/**
 * Appends bytes over whatever is in the ring. The head counts them all, even if only the newest fit.
 *
 * No other thread may use the ring during the call, and `bytes` must lie outside it.
 * Returns `PTCORR_E_SIZE` if `ring_size` is not the writer's.
 */
ptcorr_status ptcorr_ring_writer_write(struct ptcorr_ring_writer *writer,
                                       const uint8_t *bytes,
                                       size_t len,
                                       uint8_t *ring,
                                       size_t ring_size);

/**
 * Gives the head, to publish with release ordering after a write or a drain.
 */
ptcorr_status ptcorr_ring_writer_head(const struct ptcorr_ring_writer *writer, uint64_t *head);

/* ========================================================================================================
 * 14. Arm CoreSight: sinks, frames and sync points.
 * ======================================================================================================== */

/**
 * Frames from an ETB, ETF or ETR: back to back, with barriers where trace was lost.
 */
#define PTCORR_FRAMING_MEMORY 0

/**
 * Frames from a trace port, with frame syncs and half syncs.
 */
#define PTCORR_FRAMING_PORT 1

/**
 * Bytes of the source `id`.
 */
#define PTCORR_FRAME_DATA 1

/**
 * Bytes that came before any ID, at the start or after a gap. Their source is unknown.
 */
#define PTCORR_FRAME_UNOWNED 2

/**
 * Bytes of an `id` that names no source: 0 is padding, and those from 0x70 are reserved.
 */
#define PTCORR_FRAME_RESERVED 3

/**
 * Trace was lost here, so every source's decoder has to start again.
 */
#define PTCORR_FRAME_BARRIER 4

/**
 * A port's bytes were lost or damaged. As a barrier; data resumes at the next frame sync.
 */
#define PTCORR_FRAME_SYNC_LOST 5

/**
 * One thing that the deformatter found.
 */
typedef struct ptcorr_frame_event {
    /**
     * The stream offset just after the frame that it came from.
     */
    uint64_t offset;
    /**
     * A `PTCORR_FRAME_` constant. Skip kinds that you do not know.
     */
    uint32_t kind;
    /**
     * The trace ID.
     */
    uint16_t id;
    /**
     * How many of `bytes` are data: at most 15.
     */
    uint16_t len;
    /**
     * The data.
     */
    uint8_t bytes[16];
} ptcorr_frame_event;

/**
 * Splits formatter frames by source. It borrows nothing, so it may be moved or copied.
 */
typedef struct ptcorr_deformatter {
    uint64_t opaque[24];
} ptcorr_deformatter;

/**
 * Finds the first ETMv4 or ETE A-sync of one source. It borrows nothing, so it may be moved or copied.
 */
typedef struct ptcorr_sync_finder {
    uint64_t opaque[8];
} ptcorr_sync_finder;

/**
 * Sets up a deformatter at offset 0, for a `PTCORR_FRAMING_` constant. One thread at a time may use it.
 */
ptcorr_status ptcorr_deformatter_init(struct ptcorr_deformatter *deformatter,
                                      size_t deformatter_size,
                                      uint32_t framing);

/**
 * Starts again after a gap, at this stream offset: that of a window with `PTCORR_WINDOW_GAP`.
 *
 * Memory frames lie at multiples of 16, so the rest of a frame that the gap cut is skipped.
 */
ptcorr_status ptcorr_deformatter_restart(struct ptcorr_deformatter *deformatter, uint64_t offset);

/**
 * Turns the next bytes, cut anywhere, into at most `capacity` events of `event_size` bytes each.
 *
 * Sets `count` to the events written and `used` to the bytes taken. Returns `PTCORR_OK` when the input
 * is finished, or `PTCORR_AGAIN` when the array is full: call again with the bytes after `used`, even
 * if there are none. Nothing stays borrowed.
 */
ptcorr_status ptcorr_deformatter_feed(struct ptcorr_deformatter *deformatter,
                                      const uint8_t *bytes,
                                      size_t len,
                                      struct ptcorr_frame_event *events,
                                      size_t event_size,
                                      size_t capacity,
                                      size_t *count,
                                      size_t *used);

/**
 * Gives the bytes that wait for the rest of their frame. At the end of the input they are undecodable.
 */
ptcorr_status ptcorr_deformatter_pending(const struct ptcorr_deformatter *deformatter, size_t *pending);

/**
 * Sets up a search at offset 0; do so again after a gap. One thread at a time may use it.
 */
ptcorr_status ptcorr_sync_finder_init(struct ptcorr_sync_finder *finder, size_t finder_size);

/**
 * Takes a source's next bytes, and gives the offset of the first A-sync in all that were fed.
 *
 * Returns `PTCORR_NEED_MORE` while there has been none. Nothing stays borrowed.
 */
ptcorr_status ptcorr_sync_finder_feed(struct ptcorr_sync_finder *finder,
                                      const uint8_t *bytes,
                                      size_t len,
                                      uint64_t *offset);

/**
 * Embedded Trace Buffer. Its size and pointers count 32-bit words.
 */
#define PTCORR_SINK_ETB 1

/**
 * Embedded Trace FIFO. Its size and pointers count bytes.
 */
#define PTCORR_SINK_ETF 2

/**
 * Embedded Trace Router. Its size counts bytes, and its pointers are bus addresses.
 */
#define PTCORR_SINK_ETR 3

/**
 * The status register's Full bit is set.
 */
#define PTCORR_SINK_FULL 1

/**
 * An ETR's MemErr bit is set.
 */
#define PTCORR_SINK_MEMORY_ERROR 2

/**
 * A barrier takes the place of the first 16 bytes.
 */
#define PTCORR_DRAIN_BARRIER 1

/**
 * Set PERF_AUX_FLAG_TRUNCATED. Never in snapshot mode, where it would stop tracing.
 */
#define PTCORR_DRAIN_TRUNCATED 2

/**
 * `lost` is only a lower bound.
 */
#define PTCORR_DRAIN_LOST_AT_LEAST 4

/**
 * A barrier is this word four times, little-endian.
 */
#define PTCORR_BARRIER_WORD 2147483647

/**
 * What a sink is.
 */
typedef struct ptcorr_sink_config {
    /**
     * The size of this struct.
     */
    uint32_t size;
    /**
     * `PTCORR_SINK_ETB`, `PTCORR_SINK_ETF` or `PTCORR_SINK_ETR`.
     */
    uint32_t kind;
    /**
     * The ring's mode: `PTCORR_RING_NORMAL` or `PTCORR_RING_SNAPSHOT`.
     */
    uint32_t mode;
    /**
     * The bytes that RRP must be a multiple of: 0 for 16, or 32 for a 256-bit memory.
     */
    uint32_t alignment;
    /**
     * The sink's size in its own unit.
     */
    uint64_t capacity;
    /**
     * The pointer value of the first byte: an ETR buffer's bus address, else 0.
     */
    uint64_t base;
} ptcorr_sink_config;

/**
 * A sink's registers, read after it was flushed and stopped.
 */
typedef struct ptcorr_sink_registers {
    /**
     * The size of this struct.
     */
    uint32_t size;
    /**
     * `PTCORR_SINK_FULL` and `PTCORR_SINK_MEMORY_ERROR` bits; not the raw status register.
     */
    uint32_t flags;
    /**
     * RRP, in the sink's own unit.
     */
    uint64_t read;
    /**
     * RWP, in the sink's own unit.
     */
    uint64_t write;
} ptcorr_sink_registers;

/**
 * What one drain takes from a sink.
 */
typedef struct ptcorr_drain {
    /**
     * Where the bytes start, as a value for RRP.
     */
    uint64_t read_pointer;
    /**
     * The bytes of trace that do not reach the ring, with the frame that a barrier replaces.
     */
    uint64_t lost;
    /**
     * `PTCORR_DRAIN_` bits.
     */
    uint32_t flags;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * Where the bytes start in the sink's memory. They wrap at its end.
     */
    size_t start;
    /**
     * How many bytes go to the ring.
     */
    size_t len;
} ptcorr_drain;

/**
 * An ETB, ETF or ETR, from one drain to the next. It borrows nothing, so it may be moved or copied.
 */
typedef struct ptcorr_sink {
    uint64_t opaque[16];
} ptcorr_sink;

/**
 * Gives the pages to ask of `perf record -m,N` for a ring that holds the whole sink: a power of two.
 *
 * `capacity` is as sysfs gives it: words for an ETB, bytes for an ETF or ETR. Returns `PTCORR_E_RANGE`
 * if it is 0 or `page_size` is no power of two. Any thread may call it.
 */
ptcorr_status ptcorr_sink_pages(uint32_t kind, uint64_t capacity, uint64_t page_size, uint64_t *pages);

/**
 * Sets up a sink. One thread at a time may use it.
 *
 * Returns `PTCORR_E_RANGE` for an unknown kind or mode, or a capacity that is no multiple of the alignment.
 */
ptcorr_status ptcorr_sink_init(struct ptcorr_sink *sink,
                               size_t sink_size,
                               const struct ptcorr_sink_config *config);

/**
 * Copies the newest trace from a sink's memory to a ring of any size, with a barrier after a loss.
 *
 * Normal mode takes only what fits before `tail`; snapshot mode ignores `tail` and takes everything.
 * Then publish `ptcorr_ring_writer_head`. No other thread may use the ring during the call, and
 * nothing stays borrowed. Returns `PTCORR_E_RANGE` for an impossible pointer or tail, and
 * `PTCORR_E_SIZE` if `memory_size` or `ring_size`, in bytes, is not the one configured.
 */
ptcorr_status ptcorr_sink_drain(struct ptcorr_sink *sink,
                                struct ptcorr_ring_writer *writer,
                                const struct ptcorr_sink_registers *registers,
                                const uint8_t *memory,
                                size_t memory_size,
                                uint64_t tail,
                                uint8_t *ring,
                                size_t ring_size,
                                struct ptcorr_drain *drain,
                                size_t drain_size);

/**
 * Decides a drain that the caller then carries out, as through an ETB's or ETF's data register.
 *
 * `room` is from `ptcorr_ring_writer_room`; snapshot mode ignores it. Set RRP to `read_pointer` and
 * read `len` bytes; with `PTCORR_DRAIN_BARRIER`, pass on a barrier in place of the first 16.
 * Returns `PTCORR_E_RANGE` for an impossible pointer.
 */
ptcorr_status ptcorr_sink_plan(struct ptcorr_sink *sink,
                               const struct ptcorr_sink_registers *registers,
                               size_t room,
                               struct ptcorr_drain *drain,
                               size_t drain_size);

/* ========================================================================================================
 * 15. Decoding and encoding packets, with their time.
 * ======================================================================================================== */

/**
 * One packet. Each `PTCORR_PACKET_*` kind says what `value` and `detail` hold.
 */
typedef struct ptcorr_packet {
    /**
     * Its kind. Later releases may add kinds.
     */
    uint8_t kind;
    /**
     * Its length in bytes.
     */
    uint8_t len;
    /**
     * `PTCORR_PACKET_HAS_TSC` and the flags after it.
     */
    uint16_t flags;
    /**
     * A second field.
     */
    uint32_t detail;
    /**
     * Its payload.
     */
    uint64_t value;
    /**
     * Its stream offset.
     */
    uint64_t offset;
    /**
     * The time after it, as recorded: guest time after a guest's TSC packet.
     */
    uint64_t tsc;
} ptcorr_packet;

/**
 * Decodes one CPU's stream from its first PSB. It borrows nothing between calls, and may be copied or moved.
 */
typedef struct ptcorr_decoder {
    uint64_t opaque[48];
} ptcorr_decoder;

/**
 * Starts a decoder at a stream offset; call it again after lost data. `decoder_size` is `sizeof *decoder`.
 *
 * `config->start_tsc` supplies the top byte that TSC packets lack. Borrows nothing after it
 * returns; needs `decoder` to itself.
 */
ptcorr_status ptcorr_decoder_init(struct ptcorr_decoder *decoder,
                                  size_t decoder_size,
                                  const struct ptcorr_config *config,
                                  uint64_t offset);

/**
 * Decodes the packets that end in a chunk, which may be cut at any byte.
 *
 * `used` gets the bytes taken and `count` the packets written. `PTCORR_AGAIN` means that the array
 * is full: call again with the rest of the chunk. Borrows nothing after it returns; needs `decoder`
 * to itself.
 */
ptcorr_status ptcorr_decoder_read(struct ptcorr_decoder *decoder,
                                  const uint8_t *chunk,
                                  size_t len,
                                  struct ptcorr_packet *packets,
                                  size_t stride,
                                  size_t capacity,
                                  size_t *used,
                                  size_t *count);

/**
 * Encodes a packet from the `kind`, `flags`, `value` and `detail` of a `ptcorr_packet`.
 *
 * 16 bytes hold any packet. A value too large for its field loses its high bits. Borrows nothing
 * after it returns; any thread may call it.
 */
ptcorr_status ptcorr_packet_encode(uint32_t kind,
                                   uint32_t flags,
                                   uint64_t value,
                                   uint32_t detail,
                                   uint8_t *bytes,
                                   size_t capacity,
                                   size_t *len);

/**
 * Gives the name of a `PTCORR_PACKET_*` kind as the Intel SDM has it, such as "TIP.PGE".
 *
 * Returns `PTCORR_ABSENT` for an unknown kind. Any thread may call it.
 */
ptcorr_status ptcorr_packet_name(uint32_t kind, const char **name);

/**
 * Gives the address in a TIP, TIP.PGE, TIP.PGD or FUP packet, from its `value` and `detail`.
 *
 * `last_ip` is the last address that this call gave for the stream, or 0 after a PSB. Returns
 * `PTCORR_ABSENT` if the packet holds no address, and `PTCORR_E_RANGE` if `detail` is no IPBytes field.
 * Any thread may call it.
 */
ptcorr_status ptcorr_packet_expand_ip(uint64_t value, uint32_t detail, uint64_t last_ip, uint64_t *ip);

/**
 * Finds the first PSB, or returns `PTCORR_ABSENT`. Borrows nothing after it returns; any thread may call it.
 */
ptcorr_status ptcorr_packet_find_psb(const uint8_t *bytes, size_t len, size_t *offset);

/**
 * No packet: `detail` is a `PTCORR_FAULT_*`. Decoding resumes at the next PSB.
 */
#define PTCORR_PACKET_DAMAGE 1

/**
 * Padding.
 */
#define PTCORR_PACKET_PAD 2

/**
 * `detail` branch outcomes in `value`, the oldest highest. `PTCORR_PACKET_WIDE` marks the long form.
 */
#define PTCORR_PACKET_TNT 3

/**
 * A branch target. `detail` is the IPBytes field, and `value` the bytes that it calls for.
 */
#define PTCORR_PACKET_TIP 4

/**
 * Tracing starts; fields as for TIP.
 */
#define PTCORR_PACKET_TIP_PGE 5

/**
 * Tracing stops; fields as for TIP.
 */
#define PTCORR_PACKET_TIP_PGD 6

/**
 * The source of an asynchronous event; fields as for TIP.
 */
#define PTCORR_PACKET_FUP 7

/**
 * `value` core cycles.
 */
#define PTCORR_PACKET_CYC 8

/**
 * `value` is bits 55:0 of the TSC.
 */
#define PTCORR_PACKET_TSC 9

/**
 * `value` is eight bits of the crystal clock.
 */
#define PTCORR_PACKET_MTC 10

/**
 * `value` is bits 15:0 of the crystal clock, and `detail` the fast counter.
 */
#define PTCORR_PACKET_TMA 11

/**
 * A TMA that erratum SKZ84 spoiled: `value` is its five bytes and the stray one.
 */
#define PTCORR_PACKET_SPOILED_TMA 12

/**
 * `value` is the core:bus ratio.
 */
#define PTCORR_PACKET_CBR 13

/**
 * Bits 0 to 2 of `value` are CS.L, CS.D and IF.
 */
#define PTCORR_PACKET_MODE_EXEC 14

/**
 * Bits 0 and 1 of `value` are InTX and TXAbort.
 */
#define PTCORR_PACKET_MODE_TSX 15

/**
 * A synchronisation point.
 */
#define PTCORR_PACKET_PSB 16

/**
 * The end of PSB+.
 */
#define PTCORR_PACKET_PSBEND 17

/**
 * `value` is CR3, and `detail` is NR.
 */
#define PTCORR_PACKET_PIP 18

/**
 * `value` is the VMCS's address divided by 4096.
 */
#define PTCORR_PACKET_VMCS 19

/**
 * Packets were dropped.
 */
#define PTCORR_PACKET_OVF 20

/**
 * Tracing reached a stop region.
 */
#define PTCORR_PACKET_TRACE_STOP 21

/**
 * `value` is a maintenance payload.
 */
#define PTCORR_PACKET_MNT 22

/**
 * `value` is the operand of PTWRITE.
 */
#define PTCORR_PACKET_PTW 23

/**
 * Execution stopped.
 */
#define PTCORR_PACKET_EXSTOP 24

/**
 * `value` is the hints, and `detail` the extensions.
 */
#define PTCORR_PACKET_MWAIT 25

/**
 * `value` is the payload of a sleep state's entry.
 */
#define PTCORR_PACKET_PWRE 26

/**
 * `value` is the payload of a sleep state's exit.
 */
#define PTCORR_PACKET_PWRX 27

/**
 * A control flow event of type `detail`, with the vector in `value`.
 */
#define PTCORR_PACKET_CFE 28

/**
 * Event data of type `detail`.
 */
#define PTCORR_PACKET_EVD 29

/**
 * The start of a PEBS block of type `detail`.
 */
#define PTCORR_PACKET_BBP 30

/**
 * The PEBS item with ID `detail`.
 */
#define PTCORR_PACKET_BIP 31

/**
 * The end of a PEBS block.
 */
#define PTCORR_PACKET_BEP 32

/**
 * A trigger with the vector in `value`. With `PTCORR_PACKET_WIDE`, `detail` is an instruction count.
 */
#define PTCORR_PACKET_TRIG 33

/**
 * The packet's `tsc` is known.
 */
#define PTCORR_PACKET_HAS_TSC (1 << 0)

/**
 * Packets were dropped since the last TSC, so more time may have passed.
 */
#define PTCORR_PACKET_TSC_IS_LOWER_BOUND (1 << 1)

/**
 * A FUP packet follows and belongs to this one.
 */
#define PTCORR_PACKET_FUP_FOLLOWS (1 << 2)

/**
 * The packet has the longer of two forms; for BBP, its items have.
 */
#define PTCORR_PACKET_WIDE (1 << 3)

/**
 * A TRIG stands for more than one event.
 */
#define PTCORR_PACKET_MULTIPLE (1 << 4)

/* ========================================================================================================
 * 16. The perf.data container.
 * ======================================================================================================== */

/**
 * A CPU, thread or event that the recording does not name.
 */
#define PTCORR_PERF_NONE 4294967295

/**
 * A big-endian machine wrote the file.
 */
#define PTCORR_PERF_FILE_BIG_ENDIAN 1

/**
 * The file is in pipe form, which does not say how long it is.
 */
#define PTCORR_PERF_FILE_PIPE 2

/**
 * The recorder was killed: records run to the end of the file, and there are no features.
 */
#define PTCORR_PERF_FILE_UNFINISHED 4

/**
 * The file is cut short, in its records or its features.
 */
#define PTCORR_PERF_FILE_CUT 8

/**
 * A perf.data in memory. It borrows the bytes; it may be moved or copied, and shared between threads.
 */
typedef struct ptcorr_perf_file {
    uint64_t opaque[64];
} ptcorr_perf_file;

/**
 * The form of a perf.data.
 */
typedef struct ptcorr_perf_header {
    /**
     * `PTCORR_PERF_FILE_*` bits.
     */
    uint32_t flags;
    /**
     * How many events it has.
     */
    uint32_t event_count;
    /**
     * How many bytes of records a cut file lacks.
     */
    uint64_t missing_bytes;
} ptcorr_perf_header;

/**
 * A `perf_event_attr` of any size and byte order. Fields that its writer did not know are 0.
 */
typedef struct ptcorr_perf_event {
    /**
     * `type`: the PMU.
     */
    uint32_t pmu_type;
    /**
     * The attr's size in the recording.
     */
    uint32_t attr_size;
    /**
     * `config`, then `config1` to `config4`.
     */
    uint64_t config[5];
    /**
     * The period or frequency.
     */
    uint64_t period;
    /**
     * `PERF_SAMPLE_*` bits.
     */
    uint64_t sample_type;
    /**
     * `PERF_FORMAT_*` bits.
     */
    uint64_t read_format;
    /**
     * The one-bit fields, numbered as on a little-endian machine, without `precise_ip`.
     */
    uint64_t flags;
    /**
     * `PERF_SAMPLE_BRANCH_*` bits.
     */
    uint64_t branch_sample_type;
    /**
     * Which user-mode registers are sampled.
     */
    uint64_t sample_regs_user;
    /**
     * Which registers are sampled at the interrupt.
     */
    uint64_t sample_regs_intr;
    /**
     * How many bytes of user stack are sampled.
     */
    uint32_t sample_stack_user;
    /**
     * How many bytes of AUX trace a sample takes.
     */
    uint32_t aux_sample_size;
    /**
     * The clock, if `use_clockid` is set.
     */
    int32_t clockid;
    /**
     * How little skid was asked for, 0 to 3.
     */
    uint32_t precise_ip;
} ptcorr_perf_event;

/**
 * Where a feature section lies in the file.
 */
typedef struct ptcorr_perf_feature {
    /**
     * The offset of its contents.
     */
    uint64_t offset;
    /**
     * Their length.
     */
    uint64_t length;
    /**
     * For a feature that is a string, such as the host's name: the offset of the text.
     */
    uint64_t text_offset;
    /**
     * The text's length, without any NUL. It may hold any other bytes.
     */
    uint64_t text_length;
} ptcorr_perf_feature;

/**
 * Opens a perf.data, in file or pipe form. It may walk the record headers, but reads no trace.
 *
 * Returns `PTCORR_OK`; `PTCORR_NEED_MORE` if the bytes end inside the header; `PTCORR_E_FORMAT`; or
 * `PTCORR_E_UNSUPPORTED` for the obsolete format or too many events. With those three, `fault_offset`, which
 * may be null, gets the place. Borrows `bytes` while `file` or a reader of it is in use; only payloads may
 * change in that time, and not during a call.
 */
ptcorr_status ptcorr_perf_file_init(struct ptcorr_perf_file *file,
                                    size_t file_size,
                                    const uint8_t *bytes,
                                    size_t length,
                                    uint64_t *fault_offset);

/**
 * Gives the file's form. Returns `PTCORR_OK`. Borrows nothing more; any thread may call it.
 */
ptcorr_status ptcorr_perf_file_get_header(const struct ptcorr_perf_file *file,
                                          struct ptcorr_perf_header *header,
                                          size_t header_size);

/**
 * Gives the event with this index.
 *
 * Returns `PTCORR_OK`, or `PTCORR_ABSENT` past the last. Borrows nothing more; any thread may call it.
 */
ptcorr_status ptcorr_perf_file_get_event(const struct ptcorr_perf_file *file,
                                         uint32_t index,
                                         struct ptcorr_perf_event *event,
                                         size_t event_size);

/**
 * Gives the IDs of the event with this index: up to `capacity` of them, and their full number in `count`.
 *
 * Returns `PTCORR_OK`, or `PTCORR_ABSENT` past the last event. Borrows nothing more; any thread may call it.
 */
ptcorr_status ptcorr_perf_file_get_event_ids(const struct ptcorr_perf_file *file,
                                             uint32_t index,
                                             uint64_t *ids,
                                             size_t capacity,
                                             size_t *count);

/**
 * Finds a feature section by perf's number, such as 3 for the host's name or 6 for the architecture.
 *
 * Returns `PTCORR_OK` or `PTCORR_ABSENT`. Borrows nothing more; any thread may call it.
 */
ptcorr_status ptcorr_perf_file_get_feature(const struct ptcorr_perf_file *file,
                                           uint32_t id,
                                           struct ptcorr_perf_feature *feature,
                                           size_t feature_size);

/**
 * Converts a TSC value to perf's time in nanoseconds.
 *
 * Returns `PTCORR_OK`, or `PTCORR_ABSENT` if the recording does not say how. Borrows nothing more; any thread
 * may call it.
 */
ptcorr_status ptcorr_perf_file_tsc_to_ns(const struct ptcorr_perf_file *file, uint64_t tsc, uint64_t *ns);

/**
 * Converts perf's time in nanoseconds to a TSC value, rounding down.
 *
 * Returns `PTCORR_OK`, or `PTCORR_ABSENT` if the recording does not say how. Borrows nothing more; any thread
 * may call it.
 */
ptcorr_status ptcorr_perf_file_ns_to_tsc(const struct ptcorr_perf_file *file, uint64_t ns, uint64_t *tsc);

/**
 * `PERF_RECORD_COMM`.
 */
#define PTCORR_PERF_RECORD_COMM 3

/**
 * `PERF_RECORD_SAMPLE`.
 */
#define PTCORR_PERF_RECORD_SAMPLE 9

/**
 * `PERF_RECORD_AUX`.
 */
#define PTCORR_PERF_RECORD_AUX 11

/**
 * `PERF_RECORD_ID_INDEX`.
 */
#define PTCORR_PERF_RECORD_ID_INDEX 69

/**
 * `PERF_RECORD_AUXTRACE`.
 */
#define PTCORR_PERF_RECORD_AUXTRACE 71

/**
 * The index in an AUXTRACE record's `values` of the AUX offset of its first byte.
 */
#define PTCORR_PERF_AUXTRACE_OFFSET 0

/**
 * The index of the host's TSC when it was copied.
 */
#define PTCORR_PERF_AUXTRACE_REFERENCE 1

/**
 * The index in an AUX record's `values` of the AUX offset of its stretch of trace.
 */
#define PTCORR_PERF_AUX_OFFSET 0

/**
 * The index of that stretch's length.
 */
#define PTCORR_PERF_AUX_SIZE 1

/**
 * The index of its `PTCORR_PERF_AUX_FLAG_*` bits.
 */
#define PTCORR_PERF_AUX_FLAGS 2

/**
 * The index in an MMAP record's `values` of the first address.
 */
#define PTCORR_PERF_MMAP_ADDRESS 0

/**
 * The index of the mapping's length.
 */
#define PTCORR_PERF_MMAP_LENGTH 1

/**
 * The index of its offset in the mapped file.
 */
#define PTCORR_PERF_MMAP_FILE_OFFSET 2

/**
 * The index in a FORK record's `values` of the parent's process.
 */
#define PTCORR_PERF_FORK_PARENT_PID 0

/**
 * The index of the parent's thread.
 */
#define PTCORR_PERF_FORK_PARENT_TID 1

/**
 * The index in a LOST or LOST_SAMPLES record's `values` of the count.
 */
#define PTCORR_PERF_LOST_COUNT 0

/**
 * Trace was lost after the stretch, for want of room.
 */
#define PTCORR_PERF_AUX_FLAG_TRUNCATED 1

/**
 * The ring is in snapshot mode, and the offset is that of the stretch's end.
 */
#define PTCORR_PERF_AUX_FLAG_OVERWRITE 2

/**
 * The stretch has gaps.
 */
#define PTCORR_PERF_AUX_FLAG_PARTIAL 4

/**
 * A CoreSight buffer wrapped, so trace may be missing after the stretch.
 */
#define PTCORR_PERF_AUX_FLAG_COLLISION 8

/**
 * The record has a time.
 */
#define PTCORR_PERF_HAS_TIME 1

/**
 * The record's data is the next piece of the file's one zstd stream, which holds further records.
 */
#define PTCORR_PERF_IS_COMPRESSED 2

/**
 * The record is too short for the fields of its type, which are therefore not filled.
 */
#define PTCORR_PERF_IS_MALFORMED 4

/**
 * `exec` gave a COMM record's name.
 */
#define PTCORR_PERF_IS_EXEC 8

/**
 * In a switch record, the thread leaves the CPU.
 */
#define PTCORR_PERF_IS_SWITCH_OUT 16

/**
 * In a switch record, the thread leaves while it could still run.
 */
#define PTCORR_PERF_IS_PREEMPTED 32

/**
 * A walk over records. It borrows the bytes that it walks and those of its file, but not the
 * `ptcorr_perf_file`. It may be moved or copied; one thread at a time may use it.
 */
typedef struct ptcorr_perf_reader {
    uint64_t opaque[128];
} ptcorr_perf_reader;

/**
 * One record. Numbers that it does not have are `PTCORR_PERF_NONE` if they are a CPU, thread, ring or event,
 * and otherwise 0.
 */
typedef struct ptcorr_perf_record {
    /**
     * Where its header lies.
     */
    uint64_t offset;
    /**
     * `PERF_RECORD_*`.
     */
    uint32_t kind;
    /**
     * The header's `misc`.
     */
    uint16_t misc;
    /**
     * Its size with the header, without any payload.
     */
    uint16_t length;
    /**
     * perf's name for its kind, such as "AUXTRACE", or "".
     */
    char kind_name[24];
    /**
     * `PTCORR_PERF_HAS_*` and `PTCORR_PERF_IS_*` bits.
     */
    uint32_t flags;
    /**
     * The index of its event.
     */
    uint32_t event;
    /**
     * The event's ID.
     */
    uint64_t id;
    /**
     * perf's time in nanoseconds.
     */
    uint64_t time_ns;
    /**
     * The CPU that made it; for AUXTRACE, the CPU that its ring follows.
     */
    uint32_t cpu;
    /**
     * AUXTRACE: the number of its ring.
     */
    uint32_t queue;
    /**
     * The process that ran.
     */
    uint32_t pid;
    /**
     * The thread that ran; for AUXTRACE, the traced thread.
     */
    uint32_t tid;
    /**
     * The process that COMM, MMAP, FORK, EXIT or ITRACE_START is about, or the other one of a CPU-wide switch.
     */
    uint32_t subject_pid;
    /**
     * The thread, likewise.
     */
    uint32_t subject_tid;
    /**
     * Where its data lies: the trace of AUXTRACE, the name of COMM or MMAP, or compressed bytes.
     */
    uint64_t data_offset;
    /**
     * How much of that data is there.
     */
    uint64_t data_length;
    /**
     * How much more of a payload lies past the end of the records.
     */
    uint64_t missing_bytes;
    /**
     * AUXTRACE: AUX offset, reference TSC. AUX: offset, size, flags. MMAP and MMAP2: address, length, file
     * offset. FORK: the parent's pid, tid. LOST and LOST_SAMPLES: count. AUX_OUTPUT_HW_ID: hw_id.
     */
    uint64_t values[3];
} ptcorr_perf_record;

/**
 * Where one event ID was opened.
 */
typedef struct ptcorr_perf_id_entry {
    /**
     * The ID.
     */
    uint64_t id;
    /**
     * The number of its ring.
     */
    uint32_t queue;
    /**
     * Its CPU, or `PTCORR_PERF_NONE`.
     */
    uint32_t cpu;
    /**
     * Its thread, or `PTCORR_PERF_NONE`.
     */
    uint32_t tid;
    /**
     * 0.
     */
    uint32_t reserved;
} ptcorr_perf_id_entry;

/**
 * Starts a walk over the file's records. Their offsets are file offsets.
 *
 * Returns `PTCORR_OK`. Borrows what `file` borrows; any thread may call it.
 */
ptcorr_status ptcorr_perf_reader_init(struct ptcorr_perf_reader *reader,
                                      size_t reader_size,
                                      const struct ptcorr_perf_file *file);

/**
 * Starts a walk over bare records that belong to `file`: a `data.N` of its folder, or what its compressed
 * records expand to. Their offsets count from `bytes`.
 *
 * Returns `PTCORR_OK`. Borrows `bytes`, and what `file` borrows; any thread may call it.
 */
ptcorr_status ptcorr_perf_reader_init_bare(struct ptcorr_perf_reader *reader,
                                           size_t reader_size,
                                           const struct ptcorr_perf_file *file,
                                           const uint8_t *bytes,
                                           size_t length);

/**
 * Gives the next record, in file order. Finding its event takes time in proportion to the number of event IDs.
 *
 * Returns `PTCORR_OK`; `PTCORR_END`; `PTCORR_NEED_MORE` if the bytes end inside a record; or
 * `PTCORR_E_FORMAT` if no record starts here. With the last two only `record->offset` is of use, and the walk
 * is over. Borrows nothing more; needs sole use of `reader`.
 */
ptcorr_status ptcorr_perf_reader_next(struct ptcorr_perf_reader *reader,
                                      struct ptcorr_perf_record *record,
                                      size_t record_size);

/**
 * Gives the entries of the ID_INDEX record that was read last: up to `capacity` of them, and their full number
 * in `count`.
 *
 * Returns `PTCORR_OK`; `PTCORR_ABSENT` after another kind of record; `PTCORR_E_FORMAT`; or `PTCORR_E_STATE`
 * with no record at hand. Borrows nothing more; no other thread may advance `reader` meanwhile.
 */
ptcorr_status ptcorr_perf_reader_get_id_index(const struct ptcorr_perf_reader *reader,
                                              struct ptcorr_perf_id_entry *entries,
                                              size_t entry_size,
                                              size_t capacity,
                                              size_t *count);

/**
 * The user-mode registers of a sample.
 */
#define PTCORR_PERF_REGS_USER 1

/**
 * The registers at the interrupt or, for a precise event, at the sampled instruction.
 */
#define PTCORR_PERF_REGS_INTR 2

/**
 * The branch's target was mispredicted.
 */
#define PTCORR_PERF_BRANCH_MISPREDICTED 1

/**
 * The branch's target was predicted.
 */
#define PTCORR_PERF_BRANCH_PREDICTED 2

/**
 * The branch ran in a transaction.
 */
#define PTCORR_PERF_BRANCH_IN_TRANSACTION 4

/**
 * The branch aborted a transaction.
 */
#define PTCORR_PERF_BRANCH_ABORT 8

/**
 * What a sample holds besides the fields of `ptcorr_perf_record`. Those that its event does not select are 0.
 */
typedef struct ptcorr_perf_sample {
    /**
     * The event's `PERF_SAMPLE_*` bits.
     */
    uint64_t sample_type;
    /**
     * The instruction pointer.
     */
    uint64_t ip;
    /**
     * A data address.
     */
    uint64_t address;
    /**
     * The ID of the event itself, where it is inherited.
     */
    uint64_t stream_id;
    /**
     * How many events the sample stands for.
     */
    uint64_t period;
    /**
     * Nanoseconds for which the event was enabled.
     */
    uint64_t time_enabled;
    /**
     * Nanoseconds for which it counted.
     */
    uint64_t time_running;
    /**
     * The hardware's index of the latest branch.
     */
    uint64_t branch_hardware_index;
    /**
     * A cost. With `PERF_SAMPLE_WEIGHT_STRUCT` it is three, in bits 0-31, 32-47 and 48-63.
     */
    uint64_t weight;
    /**
     * `perf_mem_data_src`.
     */
    uint64_t data_source;
    /**
     * Why a transaction aborted.
     */
    uint64_t transaction;
    /**
     * The physical data address.
     */
    uint64_t physical_address;
    /**
     * The cgroup's ID.
     */
    uint64_t cgroup;
    /**
     * The size of the data address's page.
     */
    uint64_t data_page_size;
    /**
     * The size of the instruction's page.
     */
    uint64_t code_page_size;
    /**
     * Where its raw data lies.
     */
    uint64_t raw_offset;
    /**
     * The raw data's length.
     */
    uint64_t raw_length;
    /**
     * Where its copy of the user stack lies.
     */
    uint64_t user_stack_offset;
    /**
     * How much of the stack was copied.
     */
    uint64_t user_stack_length;
    /**
     * Where its AUX trace lies.
     */
    uint64_t aux_offset;
    /**
     * The trace's length.
     */
    uint64_t aux_length;
} ptcorr_perf_sample;

/**
 * One sampled register.
 */
typedef struct ptcorr_perf_register {
    /**
     * Its value.
     */
    uint64_t value;
    /**
     * Its bit in the event's mask of registers.
     */
    uint32_t number;
    /**
     * 1 if 32-bit code ran, 2 for 64-bit code.
     */
    uint32_t abi;
    /**
     * Its name on x86 or arm64, such as "AX" or "x0"; "" if the recording's architecture is not known.
     */
    char name[16];
} ptcorr_perf_register;

/**
 * One entry of a sample's branch stack.
 */
typedef struct ptcorr_perf_branch {
    /**
     * Its source.
     */
    uint64_t from;
    /**
     * Its target.
     */
    uint64_t to;
    /**
     * Packed counts of events since the branch before, or 0.
     */
    uint64_t counters;
    /**
     * `PTCORR_PERF_BRANCH_*` bits.
     */
    uint32_t flags;
    /**
     * Cycles since the branch before, or 0.
     */
    uint16_t cycles;
    /**
     * `PERF_BR_*`.
     */
    uint16_t kind;
} ptcorr_perf_branch;

/**
 * One counter value of a sample.
 */
typedef struct ptcorr_perf_counter {
    /**
     * The count.
     */
    uint64_t value;
    /**
     * The event's ID, or 0.
     */
    uint64_t id;
    /**
     * How many of its samples were lost, or 0.
     */
    uint64_t lost;
} ptcorr_perf_counter;

/**
 * Decodes the SAMPLE record that was read last.
 *
 * Returns `PTCORR_OK`; `PTCORR_ABSENT` after another kind of record; `PTCORR_E_FORMAT` if it is too short or
 * of no known event; or `PTCORR_E_STATE` with no record at hand. Borrows nothing more; no other thread may
 * advance `reader` meanwhile.
 */
ptcorr_status ptcorr_perf_reader_get_sample(const struct ptcorr_perf_reader *reader,
                                            struct ptcorr_perf_sample *sample,
                                            size_t sample_size);

/**
 * Gives the current sample's `PTCORR_PERF_REGS_*`: up to `capacity` of them, and their full number in `count`.
 *
 * Returns, borrows and needs what `ptcorr_perf_reader_get_sample` does; `PTCORR_ABSENT` also if the event does
 * not sample them.
 */
ptcorr_status ptcorr_perf_reader_get_registers(const struct ptcorr_perf_reader *reader,
                                               uint32_t which,
                                               struct ptcorr_perf_register *registers,
                                               size_t register_size,
                                               size_t capacity,
                                               size_t *count);

/**
 * Gives the current sample's call chain: up to `capacity` entries, and their full number in `count`.
 *
 * Returns, borrows and needs what `ptcorr_perf_reader_get_sample` does; `PTCORR_ABSENT` also if the event does
 * not sample it.
 */
ptcorr_status ptcorr_perf_reader_get_callchain(const struct ptcorr_perf_reader *reader,
                                               uint64_t *addresses,
                                               size_t capacity,
                                               size_t *count);

/**
 * Gives the current sample's branches, latest first: up to `capacity` of them, and their full number in `count`.
 *
 * Returns, borrows and needs what `ptcorr_perf_reader_get_sample` does; `PTCORR_ABSENT` also if the event does
 * not sample them.
 */
ptcorr_status ptcorr_perf_reader_get_branches(const struct ptcorr_perf_reader *reader,
                                              struct ptcorr_perf_branch *branches,
                                              size_t branch_size,
                                              size_t capacity,
                                              size_t *count);

/**
 * Gives the current sample's counter values: up to `capacity` of them, and their full number in `count`.
 *
 * Returns, borrows and needs what `ptcorr_perf_reader_get_sample` does; `PTCORR_ABSENT` also if the event does
 * not sample them.
 */
ptcorr_status ptcorr_perf_reader_get_counters(const struct ptcorr_perf_reader *reader,
                                              struct ptcorr_perf_counter *counters,
                                              size_t counter_size,
                                              size_t capacity,
                                              size_t *count);

/**
 * Buffers are snapshots, which may overlap.
 */
#define PTCORR_PERF_TRACE_SNAPSHOT 1

/**
 * There is a ring for each CPU, not for each thread.
 */
#define PTCORR_PERF_TRACE_PER_CPU 2

/**
 * TSC packets are on.
 */
#define PTCORR_PERF_TRACE_TSC 4

/**
 * MTC and TMA packets are on.
 */
#define PTCORR_PERF_TRACE_MTC 8

/**
 * CYC packets are on.
 */
#define PTCORR_PERF_TRACE_CYC 16

/**
 * Branches are traced.
 */
#define PTCORR_PERF_TRACE_BRANCH 32

/**
 * Event Trace is on.
 */
#define PTCORR_PERF_TRACE_EVENTS 64

/**
 * User mode is not traced.
 */
#define PTCORR_PERF_TRACE_EXCLUDE_USER 128

/**
 * Kernel mode is not traced.
 */
#define PTCORR_PERF_TRACE_EXCLUDE_KERNEL 256

/**
 * The event asked to leave out guests.
 */
#define PTCORR_PERF_TRACE_EXCLUDE_GUEST 512

/**
 * Address filters are set.
 */
#define PTCORR_PERF_TRACE_FILTERED 1024

/**
 * An ETMv3 or PTM source.
 */
#define PTCORR_PERF_ETM3 1

/**
 * An ETMv4 source.
 */
#define PTCORR_PERF_ETM4 2

/**
 * An ETE source.
 */
#define PTCORR_PERF_ETE 3

/**
 * The set-up of an Intel PT recording. What it does not say is 0.
 */
typedef struct ptcorr_perf_pt {
    /**
     * `PTCORR_PERF_TRACE_*` bits.
     */
    uint32_t flags;
    /**
     * An MTC comes every 2 to this power ticks of the crystal clock.
     */
    uint32_t mtc_period;
    /**
     * A PSB comes about every 2 KiB times 2 to this power.
     */
    uint32_t psb_period;
    /**
     * TSC ticks in `tsc_ctc_denominator` ticks of the crystal clock.
     */
    uint32_t tsc_ctc_numerator;
    /**
     * See `tsc_ctc_numerator`.
     */
    uint32_t tsc_ctc_denominator;
    /**
     * The TSC's frequency in bus clocks.
     */
    uint32_t max_non_turbo_ratio;
    /**
     * The processor's family.
     */
    uint16_t cpu_family;
    /**
     * The processor's model.
     */
    uint16_t cpu_model;
    /**
     * The processor's stepping.
     */
    uint32_t cpu_stepping;
    /**
     * The file offset of the address filters' text.
     */
    uint64_t filter_offset;
    /**
     * That text's length.
     */
    uint64_t filter_length;
} ptcorr_perf_pt;

/**
 * One CPU's CoreSight source.
 */
typedef struct ptcorr_perf_etm {
    /**
     * `PTCORR_PERF_ETM3`, `PTCORR_PERF_ETM4` or `PTCORR_PERF_ETE`.
     */
    uint32_t kind;
    /**
     * `PTCORR_PERF_TRACE_SNAPSHOT` or 0.
     */
    uint32_t flags;
    /**
     * The CPU.
     */
    uint32_t cpu;
    /**
     * Its ID in formatter frames, unless an AUX_OUTPUT_HW_ID record for this CPU gives another.
     */
    uint16_t trace_id;
    /**
     * How many of `registers` are filled.
     */
    uint16_t register_count;
    /**
     * Its registers in perf's order, starting with the configuration and the trace ID.
     */
    uint64_t registers[12];
} ptcorr_perf_etm;

/**
 * Gives the Intel PT set-up.
 *
 * Returns `PTCORR_OK`; `PTCORR_ABSENT` if the recording is not of Intel PT; or `PTCORR_E_FORMAT` if it lacks
 * the PT event. Borrows nothing more; any thread may call it.
 */
ptcorr_status ptcorr_perf_file_get_pt(const struct ptcorr_perf_file *file,
                                      struct ptcorr_perf_pt *pt,
                                      size_t pt_size);

/**
 * Gives the CoreSight sources: up to `capacity` of them, and their full number in `count`.
 *
 * Returns `PTCORR_OK`, or `PTCORR_ABSENT` if the recording is not of CoreSight. Borrows nothing more; any
 * thread may call it.
 */
ptcorr_status ptcorr_perf_file_get_etms(const struct ptcorr_perf_file *file,
                                        struct ptcorr_perf_etm *sources,
                                        size_t source_size,
                                        size_t capacity,
                                        size_t *count);

/* ========================================================================================================
 * 17. The pKVM tracker.
 * ======================================================================================================== */

/**
 * The CPU entered the hypervisor. Argument: vcpu (a thread id, or 0).
 */
#define PTCORR_PKVM_HYP_ENTER 1

/**
 * The CPU left the hypervisor. Argument: vcpu (a thread id, or 0).
 */
#define PTCORR_PKVM_HYP_EXIT 2

/**
 * The trace buffer dropped events; this has no time. Argument: count (0 if not known).
 */
#define PTCORR_PKVM_LOST 3

/**
 * A hypercall from the host. Arguments: id, invalid.
 */
#define PTCORR_PKVM_HOST_HCALL 4

/**
 * A secure monitor call from the host. Arguments: id, forwarded.
 */
#define PTCORR_PKVM_HOST_SMC 5

/**
 * A stage-2 fault of the host. Arguments: esr, addr.
 */
#define PTCORR_PKVM_HOST_MEM_ABORT 6

/**
 * An FF-A call from the host. Arguments: func_id, res_a1 to res_a4, handled, err (sign-extended).
 */
#define PTCORR_PKVM_HOST_FFA_CALL 7

/**
 * A change to an IOMMU's identity map. Arguments: from, to, prot.
 */
#define PTCORR_PKVM_IOMMU_IDMAP 8

/**
 * A change to PSCI's memory protection. Arguments: count, was.
 */
#define PTCORR_PKVM_PSCI_MEM_PROTECT 9

/**
 * The end of a change to an IOMMU's identity map. Argument: map.
 */
#define PTCORR_PKVM_IOMMU_IDMAP_COMPLETE 10

/**
 * A trap that a protected guest may not take. Argument: esr.
 */
#define PTCORR_PKVM_VCPU_ILLEGAL_TRAP 11

/**
 * Names a `PTCORR_PKVM_*` kind of event, such as "host_smc".
 */
#define PTCORR_PKVM_NAME_KIND 1

/**
 * Names an SMCCC function id (architectural, PSCI, TRNG or FF-A), such as "PSCI_CPU_ON".
 */
#define PTCORR_PKVM_NAME_SMCCC_CALL 2

/**
 * Names the owner of an SMCCC function id, such as "SiP service call".
 */
#define PTCORR_PKVM_NAME_SMCCC_OWNER 3

/**
 * Names the exception class of an ESR value, such as "data abort".
 */
#define PTCORR_PKVM_NAME_ESR_CLASS 4

/**
 * Names the fault in an abort's ESR value, such as "translation fault".
 */
#define PTCORR_PKVM_NAME_ESR_FAULT 5

/**
 * A kind of pKVM event with its arguments.
 */
typedef struct ptcorr_pkvm_body {
    /**
     * A `PTCORR_PKVM_*` kind.
     */
    uint32_t kind;
    /**
     * How many arguments that kind has. Ignored on input.
     */
    uint32_t argument_count;
    /**
     * The arguments, in the order that the kind's comment gives.
     */
    uint64_t arguments[8];
} ptcorr_pkvm_body;

/**
 * One pKVM event: what `ptcorr_pkvm_line_parse` gives and `ptcorr_pkvm_tracker_feed` takes.
 */
typedef struct ptcorr_pkvm_event {
    /**
     * `sizeof(ptcorr_pkvm_event)`.
     */
    uint32_t size;
    /**
     * The CPU that logged it.
     */
    uint32_t cpu;
    /**
     * CLOCK_BOOTTIME.
     */
    uint64_t time_ns;
    /**
     * What happened.
     */
    struct ptcorr_pkvm_body body;
    /**
     * Mainline Linux's reason for an enter or exit, such as "hvc", or "".
     */
    char reason[24];
} ptcorr_pkvm_event;

/**
 * One stay of a CPU in the hypervisor.
 */
typedef struct ptcorr_pkvm_slice {
    /**
     * The CPU.
     */
    uint32_t cpu;
    /**
     * How many of `details` are filled.
     */
    uint32_t detail_count;
    /**
     * The time of hyp_enter.
     */
    uint64_t start_ns;
    /**
     * The time of hyp_exit; never before the start.
     */
    uint64_t end_ns;
    /**
     * The vCPU's thread id in mainline Linux, or 0.
     */
    uint64_t vcpu;
    /**
     * Mainline Linux's reason for the enter, or "".
     */
    char enter_reason[24];
    /**
     * Mainline Linux's reason for the exit, or "".
     */
    char exit_reason[24];
    /**
     * The last event of each kind within the slice, oldest first. The last of them is its cause.
     */
    struct ptcorr_pkvm_body details[4];
} ptcorr_pkvm_slice;

/**
 * What a pKVM tracker has seen.
 */
typedef struct ptcorr_pkvm_counts {
    /**
     * Complete slices.
     */
    uint64_t slices;
    /**
     * Enters that found a slice open. The earlier slice was dropped.
     */
    uint64_t doubled_enters;
    /**
     * Exits that found no slice open.
     */
    uint64_t stray_exits;
    /**
     * Other events that found no slice open.
     */
    uint64_t stray_details;
    /**
     * Places where the trace buffer dropped events.
     */
    uint64_t losses;
    /**
     * Events dropped there, as far as the trace says.
     */
    uint64_t lost_events;
    /**
     * Events that were earlier than the one before.
     */
    uint64_t backward_steps;
    /**
     * Slices dropped because of a loss, a backward step or the end of the trace.
     */
    uint64_t unfinished;
} ptcorr_pkvm_counts;

/**
 * Pairs one CPU's pKVM events into slices. Keep one for each CPU. It may be moved or copied.
 */
typedef struct ptcorr_pkvm_tracker {
    uint64_t opaque[96];
} ptcorr_pkvm_tracker;

/**
 * Reads one line of a pKVM trace_pipe, with or without its line end.
 *
 * Returns `PTCORR_OK` with `event` filled; `PTCORR_ABSENT` for a blank line, a comment or another
 * kind of event; or `PTCORR_E_FORMAT`. Borrows nothing after it returns; any thread may call it.
 */
ptcorr_status ptcorr_pkvm_line_parse(const char *line,
                                     size_t length,
                                     struct ptcorr_pkvm_event *event,
                                     size_t event_size);

/**
 * Prepares a tracker for one CPU. It borrows nothing, and one thread at a time may use it.
 */
ptcorr_status ptcorr_pkvm_tracker_init(struct ptcorr_pkvm_tracker *tracker, size_t tracker_size);

/**
 * Takes the next event of the tracker's CPU.
 *
 * Returns `PTCORR_OK` with `slice` filled if the event completes one, `PTCORR_NEED_MORE` if it does
 * not, or `PTCORR_E_RANGE` for an unknown kind. A doubled enter, a stray exit or a loss spoils one
 * slice at most, and is counted. Borrows nothing after it returns.
 */
ptcorr_status ptcorr_pkvm_tracker_feed(struct ptcorr_pkvm_tracker *tracker,
                                       const struct ptcorr_pkvm_event *event,
                                       struct ptcorr_pkvm_slice *slice,
                                       size_t slice_size);

/**
 * Ends the trace: a slice that is still open is dropped and counted as unfinished.
 */
ptcorr_status ptcorr_pkvm_tracker_finish(struct ptcorr_pkvm_tracker *tracker);

/**
 * Gives what the tracker has seen so far. Threads may share a tracker that none of them changes.
 */
ptcorr_status ptcorr_pkvm_tracker_counts(const struct ptcorr_pkvm_tracker *tracker,
                                         struct ptcorr_pkvm_counts *counts,
                                         size_t counts_size);

/**
 * Names `value` as `what`, a `PTCORR_PKVM_NAME_*`, says.
 *
 * Returns `PTCORR_OK` with a static string in `name`, `PTCORR_ABSENT` if the value has no name, or
 * `PTCORR_E_RANGE` for an unknown `what`. Any thread may call it.
 */
ptcorr_status ptcorr_pkvm_value_name(uint32_t what, uint64_t value, const char **name);

/**
 * Names argument `index` of a `PTCORR_PKVM_*` kind of event, as Perfetto does.
 *
 * Returns `PTCORR_OK` with a static string in `name`, `PTCORR_ABSENT` past the last argument, or
 * `PTCORR_E_RANGE` for an unknown kind. Any thread may call it.
 */
ptcorr_status ptcorr_pkvm_argument_name(uint32_t kind, uint32_t index, const char **name);

/* ========================================================================================================
 * 18. Overlap between consecutive snapshots.
 * ======================================================================================================== */

/**
 * The bytes that two snapshots share.
 *
 * The stream is the earlier snapshot up to `earlier_start + len`, then the later one from
 * `later_start + len`.
 */
typedef struct ptcorr_snapshot_repeat {
    /**
     * Where they start in the earlier snapshot. At most 7 zeros of padding follow them there.
     */
    size_t earlier_start;
    /**
     * Where they start in the later snapshot: 0 unless it reaches further back than the earlier.
     */
    size_t later_start;
    /**
     * How many there are.
     */
    size_t len;
} ptcorr_snapshot_repeat;

/**
 * Finds where a snapshot continues the one before, from their bytes alone, as Intel PT needs.
 *
 * Returns `PTCORR_ABSENT` if nothing proves a continuation: assume a gap. Takes linear time.
 * Borrows nothing after it returns; any thread may call it.
 */
ptcorr_status ptcorr_snapshot_overlap(const uint8_t *earlier,
                                      size_t earlier_len,
                                      const uint8_t *later,
                                      size_t later_len,
                                      struct ptcorr_snapshot_repeat *repeat,
                                      size_t repeat_size);

/**
 * Finds where a snapshot continues the one before, from the stream offset of each one's first byte.
 *
 * Use it where the head only grows, as CoreSight's does. Snapshots that only touch give a repeat of
 * length 0. Returns `PTCORR_ABSENT` for a gap, or if the bytes disagree with the offsets.
 * Borrows nothing after it returns; any thread may call it.
 */
ptcorr_status ptcorr_snapshot_overlap_at(const uint8_t *earlier,
                                         size_t earlier_len,
                                         uint64_t earlier_offset,
                                         const uint8_t *later,
                                         size_t later_len,
                                         uint64_t later_offset,
                                         struct ptcorr_snapshot_repeat *repeat,
                                         size_t repeat_size);

/* ========================================================================================================
 * 19. KVM's and the scheduler's tracepoints.
 * ======================================================================================================== */

/**
 * `kvm_entry`: `ip` and `vcpu_id`, as `flags` says.
 */
#define PTCORR_TRACEPOINT_ENTRY 1

/**
 * `kvm_exit`: `ip`, `vcpu_id`, `isa` with `exit_reason`, `qualification` and a port's access, as `flags` says.
 */
#define PTCORR_TRACEPOINT_EXIT 2

/**
 * `kvm_msr`, `kvm_pio`, `kvm_mmio`, `kvm_fast_mmio` or a hypercall: `access` and `address`.
 */
#define PTCORR_TRACEPOINT_ACCESS 3

/**
 * `kvm_userspace_exit`: `userspace_reason` and `error`.
 */
#define PTCORR_TRACEPOINT_USERSPACE_EXIT 4

/**
 * `kvm_vcpu_wakeup`: `halt_ns`.
 */
#define PTCORR_TRACEPOINT_HALT_END 5

/**
 * `kvm_write_tsc_offset`: `vcpu_id`, `previous_offset` and `next_offset`.
 */
#define PTCORR_TRACEPOINT_TSC_OFFSET 6

/**
 * `sched_waking` or `sched_wakeup`: `next_tid` is made ready to run.
 */
#define PTCORR_TRACEPOINT_WAKEUP 7

/**
 * `sched_switch`: both threads, with their names.
 */
#define PTCORR_TRACEPOINT_SWITCH 8

/**
 * `ip` is known.
 */
#define PTCORR_TRACEPOINT_HAS_IP 1

/**
 * `vcpu_id` is known.
 */
#define PTCORR_TRACEPOINT_HAS_VCPU_ID 2

/**
 * `isa` and `exit_reason` are known.
 */
#define PTCORR_TRACEPOINT_HAS_REASON 4

/**
 * `qualification` is known.
 */
#define PTCORR_TRACEPOINT_HAS_QUALIFICATION 8

/**
 * The access is a write.
 */
#define PTCORR_TRACEPOINT_WRITE 16

/**
 * The halted vCPU's thread slept. Without this it polled throughout.
 */
#define PTCORR_TRACEPOINT_SLEPT 32

/**
 * The thread that is switched out could have run on.
 */
#define PTCORR_TRACEPOINT_PREEMPTED 64

/**
 * The tracepoint does not say whose exit reason it has.
 */
#define PTCORR_ISA_UNKNOWN 0

/**
 * The exit reason is the VMCS's whole field.
 */
#define PTCORR_ISA_VMX 1

/**
 * The exit reason is SVM's exit code.
 */
#define PTCORR_ISA_SVM 2

/**
 * The exit reason is the exception class of a trap on Arm.
 */
#define PTCORR_ISA_ARM_TRAP 3

/**
 * The exit reason is another exception on Arm: 0 an IRQ, 1 an SError, 3 an illegal return.
 */
#define PTCORR_ISA_ARM_EXCEPTION 4

/**
 * No access is known.
 */
#define PTCORR_ACCESS_NONE 0

/**
 * The address is an I/O port.
 */
#define PTCORR_ACCESS_PORT 1

/**
 * The address is an MSR's number.
 */
#define PTCORR_ACCESS_MSR 2

/**
 * The address is guest-physical.
 */
#define PTCORR_ACCESS_MMIO 3

/**
 * The address is a hypercall's number: KVM's own on x86, the function ID on Arm.
 */
#define PTCORR_ACCESS_HYPERCALL 4

/**
 * The address is a Hyper-V hypercall's code.
 */
#define PTCORR_ACCESS_HYPERV_CALL 5

/**
 * What a tracepoint's sample says. Fields that its kind does not name are 0.
 */
typedef struct ptcorr_tracepoint {
    /**
     * From `PTCORR_TRACEPOINT_ENTRY` to `PTCORR_TRACEPOINT_SWITCH`.
     */
    uint32_t kind;
    /**
     * Bits from `PTCORR_TRACEPOINT_HAS_IP` to `PTCORR_TRACEPOINT_PREEMPTED`.
     */
    uint32_t flags;
    /**
     * The guest's instruction pointer.
     */
    uint64_t ip;
    /**
     * VMX's exit qualification, or SVM's EXITINFO1.
     */
    uint64_t qualification;
    /**
     * The port, MSR, address or hypercall.
     */
    uint64_t address;
    /**
     * How long the halt was.
     */
    uint64_t halt_ns;
    /**
     * The TSC offset until now.
     */
    uint64_t previous_offset;
    /**
     * The TSC offset from now on.
     */
    uint64_t next_offset;
    /**
     * KVM's number for the vCPU.
     */
    uint32_t vcpu_id;
    /**
     * `PTCORR_ISA_*`.
     */
    uint32_t isa;
    /**
     * Why the guest exited.
     */
    uint32_t exit_reason;
    /**
     * `PTCORR_ACCESS_*`.
     */
    uint32_t access;
    /**
     * `KVM_EXIT_*`. It means nothing if `error` is negative.
     */
    uint32_t userspace_reason;
    /**
     * What `KVM_RUN` returns: -4 for a signal.
     */
    int32_t error;
    /**
     * The thread that leaves the CPU; 0 is the idle task.
     */
    uint32_t previous_tid;
    /**
     * The thread that comes, or is woken.
     */
    uint32_t next_tid;
    /**
     * The name of the thread that leaves. It may hold any bytes.
     */
    char previous_name[16];
    /**
     * The name of the thread that comes.
     */
    char next_name[16];
} ptcorr_tracepoint;

/**
 * Names an exit reason of a `PTCORR_ISA_*` as `perf kvm stat` does, in a static string such as
 * "IO_INSTRUCTION"; null if it has no name. Borrows nothing; any thread may call it.
 */
const char *ptcorr_tracepoint_reason_name(uint32_t isa, uint32_t exit_reason);

/**
 * Says what lies at an address of a `PTCORR_ACCESS_*`, by architecture or PC convention, in a static string
 * such as "serial"; null if that is not known. Borrows nothing; any thread may call it.
 */
const char *ptcorr_tracepoint_access_name(uint32_t access, uint64_t address);

/**
 * Tracepoints were recorded, but their formats were not.
 */
#define PTCORR_TRACEPOINT_PROBLEM_NO_DATA 1

/**
 * The tracing data is cut or damaged at `offset`. The formats before that are used.
 */
#define PTCORR_TRACEPOINT_PROBLEM_DAMAGED 2

/**
 * The format of `tracepoint` has no usable `field`.
 */
#define PTCORR_TRACEPOINT_PROBLEM_MISSING_FIELD 3

/**
 * Where the fields of each known tracepoint lie in one recording. It borrows nothing; it may be moved or
 * copied, and shared between threads.
 */
typedef struct ptcorr_tracepoint_formats {
    uint64_t opaque[256];
} ptcorr_tracepoint_formats;

/**
 * Something that keeps tracepoints from being read in full.
 */
typedef struct ptcorr_tracepoint_problem {
    /**
     * `PTCORR_TRACEPOINT_PROBLEM_*`.
     */
    uint32_t kind;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * The place of damage in the tracing data.
     */
    uint64_t offset;
    /**
     * The tracepoint that lacks a field, such as "kvm:kvm_exit".
     */
    char tracepoint[32];
    /**
     * That field's name.
     */
    char field[32];
} ptcorr_tracepoint_problem;

/**
 * Reads the formats that a whole perf.data carries, in file or pipe form. With no tracepoint there are none.
 *
 * Returns `PTCORR_OK`, also if there are problems; or `PTCORR_E_FORMAT` if the bytes are no perf.data. Borrows
 * nothing.
 */
ptcorr_status ptcorr_tracepoint_formats_init(struct ptcorr_tracepoint_formats *formats,
                                             size_t formats_size,
                                             const uint8_t *bytes,
                                             size_t length);

/**
 * Reads the formats in perf's tracing data alone, as far as it is sound.
 *
 * Returns `PTCORR_OK`, also if there are problems. Borrows nothing.
 */
ptcorr_status ptcorr_tracepoint_formats_init_tracing_data(struct ptcorr_tracepoint_formats *formats,
                                                          size_t formats_size,
                                                          const uint8_t *bytes,
                                                          size_t length);

/**
 * Gives the problem with this index.
 *
 * Returns `PTCORR_OK`, or `PTCORR_ABSENT` past the last. Borrows nothing; any thread may call it.
 */
ptcorr_status ptcorr_tracepoint_formats_get_problem(const struct ptcorr_tracepoint_formats *formats,
                                                    uint32_t index,
                                                    struct ptcorr_tracepoint_problem *problem,
                                                    size_t problem_size);

/**
 * Decodes a sample's raw data. `id` is the `config` of its event, whose type is `PERF_TYPE_TRACEPOINT`.
 *
 * Returns `PTCORR_OK`; `PTCORR_ABSENT` for a tracepoint that the library does not read; or `PTCORR_E_FORMAT`
 * if the data or its format lacks a field that is needed. Borrows nothing; any thread may call it.
 */
ptcorr_status ptcorr_tracepoint_decode(const struct ptcorr_tracepoint_formats *formats,
                                       uint64_t id,
                                       const uint8_t *raw,
                                       size_t length,
                                       struct ptcorr_tracepoint *tracepoint,
                                       size_t tracepoint_size);

/* ========================================================================================================
 * 20. Writing perf.data.
 * ======================================================================================================== */

/**
 * User mode is not traced.
 */
#define PTCORR_WRITER_EXCLUDE_USER (1 << 0)

/**
 * Kernel mode is not traced.
 */
#define PTCORR_WRITER_EXCLUDE_KERNEL (1 << 1)

/**
 * What a recording says of the traced machine, beyond a `ptcorr_config`. Set `tsc_hz` or the `time_` fields.
 */
typedef struct ptcorr_writer_setup {
    /**
     * `sizeof(ptcorr_writer_setup)`.
     */
    uint32_t size;
    /**
     * `PTCORR_WRITER_*`.
     */
    uint32_t flags;
    /**
     * IA32_RTIT_CTL, or Linux's `attr.config`; its MTC fields are ignored. 0 means TSC packets and branches.
     */
    uint64_t control;
    /**
     * The TSC's frequency, for a recording whose time is 0 when the TSC is.
     */
    uint64_t tsc_hz;
    /**
     * As in Linux's `perf_event_mmap_page`: nanoseconds are `time_zero + (tsc * time_mult >> time_shift)`.
     */
    uint64_t time_zero;
    /**
     * See `time_zero`.
     */
    uint32_t time_mult;
    /**
     * See `time_zero`; at most 32.
     */
    uint32_t time_shift;
    /**
     * EAX of CPUID leaf 1, which decides the errata that readers allow for. With 0, they allow for all.
     */
    uint32_t cpu_signature;
    /**
     * Zero.
     */
    uint32_t reserved;
} ptcorr_writer_setup;

/**
 * Writes one CPU's trace into a perf.data in pipe form. It borrows nothing, and may be copied or moved.
 */
typedef struct ptcorr_writer {
    uint64_t opaque[24];
} ptcorr_writer;

/**
 * Takes the next bytes of the output, which are valid during the call. It returns nonzero if it could not.
 *
 * The call that ran it then sends no more and returns `PTCORR_E_STOPPED`; the output may end inside a record.
 */
typedef int32_t (*ptcorr_send_fn)(void *context, const uint8_t *bytes, size_t len);

/**
 * Sends the header of a recording, and prepares `writers[n]` for CPU `n`. `writer_size` is `sizeof *writers`.
 *
 * The output is whole after every call, so nothing ends it. ptcorr reads it as it is; for perf,
 * `ptcorr convert` turns it into file form. Calls that send to one output must take turns. Returns
 * `PTCORR_E_RANGE` unless just one of `tsc_hz` and `time_mult` is set.
 */
ptcorr_status ptcorr_writer_init(struct ptcorr_writer *writers,
                                 size_t writer_size,
                                 size_t cpu_count,
                                 const struct ptcorr_config *config,
                                 const struct ptcorr_writer_setup *setup,
                                 ptcorr_send_fn send,
                                 void *context);

/**
 * Sends the packets that end in a CPU's next chunk, which may be cut anywhere. That adds 48 to 55 bytes.
 *
 * `tsc` is a host TSC from after the chunk was traced, or 0; it helps to solve stamps that are still in guest
 * time. At the start and after a loss, bytes that nothing can decode are left out, up to the next PSB.
 */
ptcorr_status ptcorr_writer_write(struct ptcorr_writer *writer,
                                  const uint8_t *chunk,
                                  size_t len,
                                  uint64_t tsc,
                                  ptcorr_send_fn send,
                                  void *context);

/**
 * Records that a CPU's next chunk does not continue its last. `tsc` is about when that was noticed, or 0.
 */
ptcorr_status ptcorr_writer_mark_loss(struct ptcorr_writer *writer,
                                      uint64_t tsc,
                                      ptcorr_send_fn send,
                                      void *context);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* PTCORR_H */
