#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    envlink_fuzz::any(bytes);
});
