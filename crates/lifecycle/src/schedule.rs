//! Which run gets a slot next.

use std::num::NonZeroU32;

use envlink_policy::words;

use crate::{Phase, Run, Slot};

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
        /// It waits for tasks of its own, between runs or in a call.
        Delegating = "delegating",
    }
}

impl Activity {
    /// `None` if the thread has no run and no open task.
    pub fn of(run: &Run, has_open_tasks: bool) -> Option<Self> {
        match (&run.phase, run.slot) {
            (Phase::Queued | Phase::Approved, _) => Some(Self::Queued),
            (Phase::Waiting(_) | Phase::Asking(_), _) => Some(Self::Waiting),
            (Phase::Running, Slot::Released) | (Phase::Ended(_), _) if has_open_tasks => {
                Some(Self::Delegating)
            }
            (Phase::Running, Slot::Released | Slot::Wanted) => Some(Self::Queued),
            (Phase::Running | Phase::Stopping(_), _) => Some(Self::Running),
            (Phase::Ended(_), _) => None,
        }
    }
}

/// The runs of one origin: a link, or this machine's own callers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OriginQueue<T> {
    /// Its runs that take a slot. One that waits for a person or for its own tasks takes none.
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

/// A run that takes a slot.
#[derive(Debug, Clone, Copy)]
pub struct Holder {
    pub depth: u32,
    pub has_open_tasks: bool,
}

/// How long a child waits before it may share a slot.
pub const SHARING_DELAY: std::time::Duration = std::time::Duration::from_secs(5);

/// Whether a run at `depth` fits within `limit`, if it shares the slots of the runs above it that have open
/// tasks. Those may be polling for it, which the node cannot see, and would then never end. Each level of a
/// tree adds at most `limit` runs this way.
pub fn fits_by_sharing(
    depth: u32,
    holders: impl Iterator<Item = Holder>,
    limit: NonZeroU32,
) -> bool {
    holders.filter(|holder| !holder.may_wait_for(depth)).count() < limit.get() as usize
}

impl Holder {
    pub fn may_wait_for(self, depth: u32) -> bool {
        self.has_open_tasks && self.depth < depth
    }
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
