//! The life of threads, runs and tasks, as pure state machines.
//!
//! A [`Task`] is the caller's record of some work, and an [`Assignment`] is the record of the same
//! work on the machine that does it, where a [`Thread`] runs it. Time is passed in, and what must
//! happen in the world comes back as a [`RunAction`]. Nothing here knows I/O, protobuf or SQL.
//!
//! Their fields are public so that the store can write and rebuild them. A field that has methods is
//! changed only through those.
//!
//! This crate is internal to envlink and has no stable API.

mod approval;
mod assignment;
mod attachment;
mod code;
mod command;
mod exec;
pub mod history;
pub mod inbox;
mod item;
mod question;
mod run;
mod run_model;
pub mod schedule;
mod status;
mod task;
mod thread;
mod time_limit;
mod usage;

pub use approval::{Answer, Approval, ApprovalKind};
pub use assignment::Assignment;
pub use attachment::Attachment;
pub use code::{Changes, CodeOrigin, Isolation, Repository, SentFiles};
pub use command::{
    Feature, Message, PeerCommand, Receipt, SendMode, SenderTask, StopTarget, TaskSpec, Work,
    check_message,
};
pub use exec::{Exec, Terminal, Variable, WindowSize};
pub use item::{Item, ItemKind, Position};
pub use question::{Field, Form, Question, Reading};
pub use run::{Outcome, Phase, Run, Slot, StopReason};
pub use run_model::{
    ApprovalRequest, EventId, ItemDraft, RunCommand, RunEvent, RunSpec, SandboxSpec, Steer,
};
pub use status::Status;
pub use task::{Child, Progress, Report, Task, TaskState};
pub use thread::{Children, Delivery, RunAction, Thread};
pub use time_limit::TimeLimit;
pub use usage::Usage;

#[cfg(test)]
mod tests;
