//! What a caller on this machine asks for, on its way to being a command.
//!
//! `start`, `send` and `stop` each turn a request into work, and `submit` is the one path that executes
//! it here or puts it in a link's outbox.

pub mod any;
mod configure;
pub mod each;
pub mod input;
mod keys;
mod payload;
mod send;
mod start;
mod stop;
mod submit;
mod wait;

pub use configure::{configure, route_configure, set_mode};
pub use keys::Key;
pub use payload::{CodePlan, CodeUse, Payload, PayloadPlan, RecordedCode, RecordedTree, SyncPlan};
pub use send::report;
pub use start::{Start, created_task, launched_thread, plan_preview};
pub use stop::{StoppedTask, stop_task};
pub use submit::{Request, Submission, Submitted, stop_waiting, submit};
pub use wait::{Wait, mark_seen};

pub use crate::tasks::outbox::made_by;
