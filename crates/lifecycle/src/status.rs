//! How a task or a thread is doing.

envlink_policy::words! {
    Status, "a status" {
        /// Waiting for its link, or for a slot to run in.
        Queued = "queued",
        Running = "running",
        /// Waiting for a person.
        Waiting = "waiting",
        /// Told to stop, and not yet known to have stopped.
        CancelRequested = "cancel_requested",
        /// Of a thread only: between runs, while its own tasks are open.
        Idle = "idle",
        Completed = "completed",
        Failed = "failed",
        Cancelled = "cancelled",
        /// Ended by a restart, or by a change of access.
        Interrupted = "interrupted",
    }
}

impl Status {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled | Self::Interrupted)
    }
}
