//! Lengths of time as people type and read them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

use crate::text::quoted;
use crate::{Error, Result};

/// Reads `90s`, `15m`, `2 hours`, `7d` or `1h30m`. A month or a year has no one length, and is refused.
pub fn parse(text: &str) -> Result<Duration> {
    let span = text.trim().to_lowercase().parse::<Span>().ok();
    let length = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    length.filter(|length| length.is_positive()).map(|length| length.unsigned_abs()).ok_or_else(
        || {
            Error::invalid(format!("{} is not a length of time", quoted(text)))
                .help("give a number above zero with a unit, such as 90s, 15m, 12h, 7d or 2w")
        },
    )
}

/// To the nearest whole number of its largest unit: `15 minutes`.
pub fn rough(length: Duration) -> String {
    let seconds = length.as_secs_f64().round();
    let units = [("day", 86_400.0), ("hour", 3_600.0), ("minute", 60.0)];
    let (unit, size) =
        units.into_iter().find(|(_, size)| seconds >= size * 0.99).unwrap_or(("second", 1.0));
    let count = (seconds / size).round();
    format!("{count} {unit}{}", if count == 1.0 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_a_unit_and_a_length() {
        let seconds = |text| parse(text).map(|length| length.as_secs()).ok();
        assert_eq!(
            ["90s", "15m", "1h30m", "2 Hours", "7d", "2w"].map(seconds),
            [90, 900, 5_400, 7_200, 604_800, 1_209_600].map(Some)
        );
        assert_eq!(["", "15", "0s", "-1h", "1h ago", "1mo", "soon"].map(seconds), [None; 7]);
    }

    #[test]
    fn a_duration_is_read_out_in_one_unit() {
        let read = [1, 899, 3_600, 604_799].map(|seconds| rough(Duration::from_secs(seconds)));
        assert_eq!(read, ["1 second", "15 minutes", "1 hour", "7 days"]);
    }
}
