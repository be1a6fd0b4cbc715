//! Machines to test with: each is a real node in a temporary folder, on loopback.

mod command;
mod console;
pub(crate) mod guide;
mod machine;

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub(crate) use command::{Finished, Started};
pub(crate) use console::{Console, Session, Site};
pub(crate) use machine::{ENVLINK, Machine};
use serde_json::Value;

/// Far longer than anything takes. It only keeps a failing test from hanging.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// "laptop", linked to "box" by an invite with these options. The box has a project "app".
pub(crate) fn linked(options: &str) -> (Machine, Machine) {
    let (laptop, target) = (Machine::start("laptop"), Machine::start("box"));
    laptop.link_to(&target, options);
    (laptop, target)
}

/// Polls until the value is `wanted`. At the deadline, fails with the last value.
#[track_caller]
pub(crate) fn eventually<T: Debug>(look: impl FnMut() -> T, wanted: impl Fn(&T) -> bool) -> T {
    within(PATIENCE, look, wanted)
}

/// As [`eventually`], with a deadline of its own.
#[track_caller]
pub(crate) fn within<T: Debug>(
    patience: Duration,
    mut look: impl FnMut() -> T,
    wanted: impl Fn(&T) -> bool,
) -> T {
    let began = Instant::now();
    loop {
        let seen = look();
        if wanted(&seen) {
            return seen;
        }
        assert!(began.elapsed() < patience, "it never came to be; the last state was {seen:#?}");
        // Most looks start a process, which would slow down what a long wait is waiting for.
        let pause =
            (began.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_millis(400));
        std::thread::park_timeout(pause);
    }
}

#[track_caller]
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not a string: {value}"))
}

#[track_caller]
pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("not a list: {value}"))
}

/// One field of every entry of a list.
#[track_caller]
pub(crate) fn each<'a>(entries: &'a Value, field: &str) -> Vec<&'a str> {
    list(entries).iter().map(|entry| text(&entry[field])).collect()
}

/// Whether a process exists and has not yet exited.
pub(crate) fn is_alive(pid: &str) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let pid = rustix::process::Pid::from_raw(pid.parse().unwrap()).unwrap();
    rustix::process::test_kill_process(pid).is_ok() && !stat.contains(") Z ")
}

/// Asserts that `value` has the given fields with the given values, whatever others it has.
macro_rules! assert_has {
    ($value:expr, $($expected:tt)+) => {{
        let (value, expected) = (&$value, serde_json::json!($($expected)+));
        assert!($crate::harness::has(value, &expected), "expected {expected:#}\nin {value:#}");
    }};
}
pub(crate) use assert_has;

pub(crate) fn has(value: &Value, expected: &Value) -> bool {
    match (value, expected) {
        (Value::Object(value), Value::Object(expected)) => {
            expected.iter().all(|(name, part)| value.get(name).is_some_and(|own| has(own, part)))
        }
        (Value::Array(value), Value::Array(expected)) => {
            value.len() == expected.len()
                && value.iter().zip(expected).all(|(own, part)| has(own, part))
        }
        _ => value == expected,
    }
}

/// Asserts that a text, or a JSON string, holds another.
macro_rules! assert_says {
    ($text:expr, $part:expr) => {{
        let (whole, part) = (serde_json::json!($text), &$part);
        let whole = $crate::harness::text(&whole);
        assert!(whole.contains(AsRef::<str>::as_ref(part)), "expected {part:?} in:\n{whole}");
    }};
}
pub(crate) use assert_says;

/// The flags of `run` for a command in the project "app" on "box".
pub(crate) const ON_BOX: &str = "--on box --project app --provider shell";

/// The same with `exec`, up to its own flags.
pub(crate) const EXEC: &str = "exec --on box --project app";

/// A command that waits until the test makes the file `app/go`, for a minute at most.
pub(crate) const UNTIL_GO: &str = "for i in $(seq 1200); do [ -e go ] && break; sleep 0.05; done";
