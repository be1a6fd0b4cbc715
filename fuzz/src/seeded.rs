//! The quick search that `cargo test` runs.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

const CASES: u32 = 5_000;

/// Also fails if too few inputs were accepted, or too few refused, to show anything.
pub fn holds<S: Strategy>(inputs: S, property: impl Fn(S::Value) -> bool) {
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(1), None);
    let config =
        ProptestConfig { cases: CASES, rng_seed, failure_persistence, ..Default::default() };
    let accepted = Cell::new(0);
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        accepted.set(accepted.get() + u32::from(property(input)));
        Ok(())
    });
    assert!(outcome.is_ok(), "{outcome:?}");
    assert!((CASES / 20..CASES - CASES / 20).contains(&accepted.get()), "{accepted:?} were taken");
}
