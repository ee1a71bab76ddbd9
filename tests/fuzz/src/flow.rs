#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| ptcorr_tests::flow::any_bytes(data));
