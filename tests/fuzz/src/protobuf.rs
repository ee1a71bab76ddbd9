#![no_main]

#[allow(dead_code, reason = "the command uses the rest")]
#[path = "../../../cli/src/activity/perfetto/read.rs"]
mod read;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    read::is_well_framed(data);
    // Any verdict will do, so long as one comes within the fuzzer's limits on time and memory.
    let _ = read::read(data, data.len() as u64, &mut |_| Ok(()));
});
