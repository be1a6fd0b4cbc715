//! Which run gets a slot next.

use std::num::NonZeroU32;

use envlink_policy::words;

use crate::{Phase, Run};

/// With this many approvals open, an origin's further runs stay in the queue. Each may hold a process,
/// and all are read for every listing.
const MOST_ASKING: u32 = 64;

words! {
    /// What a thread is doing, for the scheduler.
    Activity, "an activity" {
        Queued = "queued",
        Running = "running",
        /// It waits for a person.
        Waiting = "waiting",
        /// It has open tasks of its own, which may need its slot.
        Delegating = "delegating",
    }
}

impl Activity {
    /// `None` if the thread has no run and no open task.
    pub fn of(run: &Run, has_open_tasks: bool) -> Option<Self> {
        match run.phase {
            Phase::Queued | Phase::Approved => Some(Self::Queued),
            Phase::Waiting(_) | Phase::Asking(_) => Some(Self::Waiting),
            _ if has_open_tasks => Some(Self::Delegating),
            Phase::Running | Phase::Stopping(_) => Some(Self::Running),
            Phase::Ended(_) => None,
        }
    }
}

/// The runs of one origin: a link, or this machine's own callers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OriginQueue<T> {
    /// Its runs that take a slot. One that waits for a person or for its own tasks takes none, so a
    /// tree of threads cannot deadlock.
    pub running: u32,
    /// Its runs that wait for a person.
    pub waiting: u32,
    /// The grant's `max_running`.
    pub limit: Option<NonZeroU32>,
    /// When the oldest of its runs that are queued joined the queue.
    pub position: i64,
    /// That run.
    pub head: T,
}

/// The queue with the fewest runs goes first, so that one busy link cannot starve the others.
pub fn next<T>(queues: Vec<OriginQueue<T>>) -> Option<T> {
    let open = queues.into_iter().filter(|queue| {
        queue.waiting < MOST_ASKING && queue.limit.is_none_or(|max| queue.running < max.get())
    });
    open.min_by_key(|queue| (queue.running, queue.position)).map(|queue| queue.head)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue(head: &str, running: u32, limit: u32, position: i64) -> OriginQueue<&str> {
        OriginQueue { running, waiting: 0, limit: NonZeroU32::new(limit), position, head }
    }

    #[test]
    fn the_least_served_origin_goes_first_and_then_the_oldest_run() {
        assert_eq!(next(vec![queue("busy", 3, 0, 1), queue("quiet", 0, 0, 9)]), Some("quiet"));
        assert_eq!(next(vec![queue("young", 1, 0, 9), queue("old", 1, 0, 1)]), Some("old"));
    }

    #[test]
    fn a_link_at_its_own_limit_waits_and_holds_back_nobody() {
        assert_eq!(next(vec![queue("full", 1, 1, 1), queue("other", 4, 0, 9)]), Some("other"));
        assert_eq!(next(vec![queue("full", 1, 1, 1)]), None);
        let prompting = OriginQueue { waiting: MOST_ASKING, ..queue("prompting", 0, 0, 1) };
        assert_eq!(next(vec![prompting, queue("other", 4, 0, 9)]), Some("other"));
    }
}
