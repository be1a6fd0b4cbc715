#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    envlink_fuzz::invite(text);
});
