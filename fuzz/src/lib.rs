//! What must hold for the parsers that envlink has written, whatever they are given.
//!
//! Each property panics if it does not hold, and says whether the input was taken. The seeded tests here
//! and the target of `cargo fuzz` call the same ones. A parser that is private to its crate has a seeded
//! test beside it, which uses [`holds`].

mod grant;
mod name;
mod question;
mod seeded;
mod wire;

use envlink_mesh::{Address, Invite, InviteKind};
use envlink_policy::Error;
use envlink_policy::text::is_hidden;
pub use seeded::holds;

const OF_TEXT: &[fn(&str) -> bool] = &[
    duration,
    invite,
    grant::shell_line,
    grant::host,
    grant::number,
    name::name,
    question::answer,
];

/// The first byte chooses a property, and the rest is its input. A byte past the table chooses the wire
/// types, which have the most code to reach.
pub fn any(input: &[u8]) -> bool {
    let Some((choice, rest)) = input.split_first() else { return false };
    match OF_TEXT.get(usize::from(choice % 16)) {
        Some(property) => property(&String::from_utf8_lossy(rest)),
        None => wire::wire(rest),
    }
}

fn duration(text: &str) -> bool {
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
fn invite(text: &str) -> bool {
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
pub fn accepted<T>(outcome: Result<T, Error>) -> Option<T> {
    let check = |error: &Error| {
        let text = error.to_string();
        assert!(text.len() < 2_000 && !text.contains(is_hidden), "{text:?}");
    };
    outcome.inspect_err(check).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{any, prop};

    use super::holds;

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
        holds(prop::collection::vec(any::<u8>(), 1..12), |bytes| super::wire::wire(&bytes));
    }
}
