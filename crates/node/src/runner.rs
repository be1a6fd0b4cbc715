//! Running providers. A `worker` drives one thread's provider, and its `recorder` stores what happens.

mod pool;
mod recorder;
mod requests;
mod sandbox;
pub(crate) mod time_limit;
mod worker;
mod worktree;

pub(crate) use pool::Pool;
pub(crate) use worker::Workers;
