//! How old a record is, when the system clock may have jumped since it was written.
//!
//! The node cannot tell a jump from time that it spent stopped or asleep: both are *gaps*, in which the
//! system clock moved and the node's timer did not. So a record's age is its age by the system clock,
//! less the longest gap since. One jump then ages nothing, and a machine that sleeps every night prunes
//! one night late.

use std::time::{Duration, Instant};

use envlink_store::{ClockGap, ClockRecord};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

/// The two clocks are not read at the same moment, and drift apart a little.
const TOLERANCE: SignedDuration = SignedDuration::from_secs(1);
/// Only a gap that is longer than every later one is kept, so there are rarely more than ten.
const MOST_GAPS: usize = 64;

pub struct Clock(Mutex<Reading>);

struct Reading {
    record: ClockRecord,
    /// The node's timer at `record.read_at`.
    timer: Instant,
}

impl Default for Clock {
    fn default() -> Self {
        let record = ClockRecord { read_at: Timestamp::now(), gaps: Vec::new() };
        Self(Mutex::new(Reading { record, timer: Instant::now() }))
    }
}

impl Clock {
    /// Whatever is dated before the result is older than `age`.
    pub fn cutoff(&self, now: Timestamp, age: Duration) -> Timestamp {
        let mut reading = self.0.lock();
        reading.advance(now, Instant::now());
        reading.cutoff(age)
    }

    /// Continues from what an earlier run of the node saved. The time since then counts as one gap.
    pub(crate) fn resume(&self, record: ClockRecord) {
        *self.0.lock() = Reading { record, timer: Instant::now() };
    }

    pub(crate) fn record(&self, now: Timestamp) -> ClockRecord {
        let mut reading = self.0.lock();
        reading.advance(now, Instant::now());
        reading.record.clone()
    }
}

impl Reading {
    fn advance(&mut self, now: Timestamp, timer: Instant) {
        let measured = timer.saturating_duration_since(self.timer).try_into().unwrap_or_default();
        let length = now.duration_since(self.record.read_at).saturating_sub(measured);
        (self.record.read_at, self.timer) = (now, timer);

        let gaps = &mut self.record.gaps;
        // The clock may have been set back, and no gap ended in the future.
        gaps.iter_mut().for_each(|gap| gap.ended_at = gap.ended_at.min(now));
        if length < TOLERANCE {
            return;
        }
        let mut length = length.unsigned_abs();
        gaps.retain(|gap| gap.length > length);
        if gaps.len() >= MOST_GAPS {
            // Counting a gap as longer than it was only keeps records longer.
            length = gaps.pop().map_or(length, |longer| longer.length);
        }
        gaps.push(ClockGap { ended_at: now, length });
    }

    fn cutoff(&self, age: Duration) -> Timestamp {
        let ago = |age| self.record.read_at.checked_sub(age).unwrap_or(Timestamp::MIN);
        let mut cutoff = ago(age);
        // Newest first, which is also shortest first.
        for gap in self.record.gaps.iter().rev() {
            if gap.ended_at > cutoff {
                cutoff = ago(age.saturating_add(gap.length));
            }
        }
        cutoff
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_hours(1);
    const DAY: Duration = Duration::from_hours(24);
    const KEEP: Duration = Duration::from_hours(90 * 24);
    const YEAR: SignedDuration = SignedDuration::from_hours(365 * 24);

    struct Machine(Reading);

    impl Machine {
        fn new() -> Self {
            let record =
                ClockRecord { read_at: "2030-01-01T00:00Z".parse().unwrap(), gaps: Vec::new() };
            Self(Reading { record, timer: Instant::now() })
        }

        fn now(&self) -> Timestamp {
            self.0.record.read_at
        }

        fn run(&mut self, time: Duration) {
            self.0.advance(self.now() + time, self.0.timer + time);
        }

        fn jump(&mut self, by: impl Into<jiff::TimestampArithmetic>) {
            self.0.advance(self.now().checked_add(by).unwrap(), self.0.timer);
        }

        fn prunes(&self, written: Timestamp) -> bool {
            written < self.0.cutoff(KEEP)
        }
    }

    #[test]
    fn a_record_goes_at_its_real_age_however_the_clock_jumped_forward() {
        for jumps in [&[YEAR][..], &[YEAR / 365], &[YEAR, -YEAR, YEAR]] {
            let mut machine = Machine::new();
            let written = machine.now();
            machine.run(KEEP - HOUR);
            jumps.iter().for_each(|by| machine.jump(*by));
            assert!(!machine.prunes(written), "{jumps:?}");
            machine.run(HOUR * 2);
            assert!(machine.prunes(written), "{jumps:?}");
        }
    }

    #[test]
    fn pruning_goes_on_after_a_clock_that_was_ahead_is_corrected() {
        let mut machine = Machine::new();
        machine.jump(YEAR);
        machine.jump(-YEAR);
        let written = machine.now();
        machine.run(KEEP + HOUR);
        assert!(machine.prunes(written));
    }

    #[test]
    fn a_machine_that_runs_a_minute_a_day_prunes_a_day_late() {
        let (mut machine, minute) = (Machine::new(), Duration::from_mins(1));
        let written = machine.now();
        let days = (1..1_000).find(|_| {
            machine.jump(DAY - minute);
            machine.run(minute);
            machine.prunes(written)
        });
        assert_eq!(days, Some(91));
    }

    #[test]
    fn the_list_of_gaps_is_bounded_and_keeps_the_longest() {
        let mut machine = Machine::new();
        let written = machine.now();
        machine.jump(YEAR);
        (1..500).rev().for_each(|seconds| machine.jump(Duration::from_secs(seconds)));
        assert_eq!(machine.0.record.gaps.len(), MOST_GAPS);
        assert!(!machine.prunes(written));
    }
}
