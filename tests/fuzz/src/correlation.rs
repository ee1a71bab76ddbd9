#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| ptcorr_tests::checks::correlation(data));
