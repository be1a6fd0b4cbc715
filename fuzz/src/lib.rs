//! What must hold for the parsers that envlink has written, whatever they are given.
//!
//! Each function panics if it does not hold, and says whether the input was taken. The seeded tests here
//! and the targets of `cargo fuzz` call the same ones.

mod wire;

use envlink_mesh::{Address, Invite, InviteKind};
use envlink_policy::Error;
use envlink_policy::text::is_hidden;
pub use wire::wire;

pub fn duration(text: &str) -> bool {
    let Some(length) = accepted(envlink_policy::duration::parse(text)) else { return false };
    assert!(!length.is_zero());
    if length.as_secs() > 0 {
        let spoken = envlink_policy::duration::rough(length);
        let again = accepted(envlink_policy::duration::parse(&spoken));
        assert!(again.is_none_or(|again| again.abs_diff(length) <= length / 2), "{spoken}");
    }
    true
}

/// No search finds a checksum, so the text is also tried as the addresses of a real invite.
pub fn invite(text: &str) -> bool {
    let found = accepted(Invite::find(text));
    let addresses = Address::parse_known(text.split(','));
    let was_taken = found.is_some() || !addresses.is_empty();
    for invite in found.into_iter().chain(accepted(Invite::new(
        [7; 32].into(),
        addresses,
        InviteKind::OneWay,
    ))) {
        let again =
            accepted(invite.to_line()).and_then(|line| accepted(Invite::find(line.expose())));
        assert_eq!(again, Some(invite));
    }
    was_taken
}

/// A refusal is one short line that cannot act on a terminal, however long and odd the input was.
fn accepted<T>(outcome: Result<T, Error>) -> Option<T> {
    let check = |error: &Error| {
        let text = error.to_string();
        assert!(text.len() < 2_000 && !text.contains(is_hidden), "{text:?}");
    };
    outcome.inspect_err(check).ok()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use proptest::prelude::*;
    use proptest::test_runner::{RngSeed, TestRunner};

    const CASES: u32 = 5_000;

    /// Also fails if too few inputs were accepted, or too few refused, to show anything.
    fn holds<S: Strategy>(inputs: S, property: impl Fn(S::Value) -> bool) {
        let (rng_seed, failure_persistence) = (RngSeed::Fixed(1), None);
        let config =
            ProptestConfig { cases: CASES, rng_seed, failure_persistence, ..Default::default() };
        let accepted = Cell::new(0);
        let outcome = TestRunner::new(config).run(&inputs, |input| {
            accepted.set(accepted.get() + u32::from(property(input)));
            Ok(())
        });
        assert!(outcome.is_ok(), "{outcome:?}");
        assert!(
            (CASES / 20..CASES - CASES / 20).contains(&accepted.get()),
            "{accepted:?} were taken"
        );
    }

    #[test]
    fn any_text_is_a_length_of_time_or_is_refused_in_one_line() {
        let inputs = r"(-?[0-9]{1,9}(\.[0-9]{1,3})? ?(s|m|h|d|w|mo|y|ms| ago|\x1b)){1,2}|.{0,30}";
        holds(inputs, |text| super::duration(&text));
    }

    #[test]
    fn any_text_is_an_invite_or_is_refused_and_any_address_survives_one() {
        let inputs = r"envlink1[a-z2-7]{0,120}|(([a-z0-9.-]{1,12}|\[[0-9a-f:]{2,12}\]):[0-9]{1,6},?){1,3}|.{0,60}";
        holds(inputs, |text| super::invite(&text));
    }

    #[test]
    fn any_message_is_refused_or_means_the_same_when_it_is_sent_on() {
        holds(prop::collection::vec(any::<u8>(), 1..12), |bytes| super::wire(&bytes));
    }
}
