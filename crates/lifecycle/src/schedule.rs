//! Which run gets room next.

use std::num::NonZeroU32;

use envlink_policy::words;

use crate::{Phase, Run};

/// With this many approvals open, an origin's further runs stay in the queue. Each may hold a process,
/// and all are read for every listing.
const MOST_ASKING: u32 = 64;

words! {
    /// How a thread that has not settled stands to the room that there is for runs.
    Room, "a standing in the queue" {
        Wants = "wants",
        Takes = "takes",
        /// It waits for a person.
        Asks = "asks",
        /// It has open tasks of its own, which may need its room.
        Yields = "yields",
    }
}

impl Room {
    /// `None` if the thread has settled.
    pub fn of(run: &Run, has_open_tasks: bool) -> Option<Self> {
        match run.phase {
            Phase::Queued | Phase::Approved => Some(Self::Wants),
            Phase::Waiting(_) => Some(Self::Asks),
            _ if has_open_tasks => Some(Self::Yields),
            Phase::Running | Phase::Stopping(_) => Some(Self::Takes),
            Phase::Ended(_) => None,
        }
    }
}

/// The runs of one origin: a link, or this machine's own callers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lane<T> {
    /// Its runs that take room. One that waits for a person or for its own tasks takes none, so a
    /// tree of threads cannot deadlock.
    pub running: u32,
    /// Its runs that wait for a person.
    pub asking: u32,
    /// The grant's `max_running`.
    pub limit: Option<NonZeroU32>,
    /// When the oldest of its runs that want room joined the queue.
    pub ticket: i64,
    /// That run.
    pub head: T,
}

/// The lane with the fewest runs goes first, so that one busy link cannot starve the others.
pub fn next<T>(lanes: Vec<Lane<T>>) -> Option<T> {
    let open = lanes.into_iter().filter(|lane| {
        lane.asking < MOST_ASKING && lane.limit.is_none_or(|max| lane.running < max.get())
    });
    open.min_by_key(|lane| (lane.running, lane.ticket)).map(|lane| lane.head)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lane(head: &str, running: u32, limit: u32, ticket: i64) -> Lane<&str> {
        Lane { running, asking: 0, limit: NonZeroU32::new(limit), ticket, head }
    }

    #[test]
    fn the_least_served_origin_goes_first_and_then_the_oldest_run() {
        assert_eq!(next(vec![lane("busy", 3, 0, 1), lane("quiet", 0, 0, 9)]), Some("quiet"));
        assert_eq!(next(vec![lane("young", 1, 0, 9), lane("old", 1, 0, 1)]), Some("old"));
    }

    #[test]
    fn a_link_at_its_own_limit_waits_and_holds_back_nobody() {
        assert_eq!(next(vec![lane("full", 1, 1, 1), lane("other", 4, 0, 9)]), Some("other"));
        assert_eq!(next(vec![lane("full", 1, 1, 1)]), None);
        let asks = Lane { asking: MOST_ASKING, ..lane("asks", 0, 0, 1) };
        assert_eq!(next(vec![asks, lane("other", 4, 0, 9)]), Some("other"));
    }
}
