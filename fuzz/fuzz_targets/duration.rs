#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| _ = envlink_fuzz::duration(text));
