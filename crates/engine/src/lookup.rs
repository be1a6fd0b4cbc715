//! From what a caller typed to the peer, task or thread that it means.
//!
//! What a caller may not see is left out before matching, so it answers as not found.

mod ids;
mod peers;
mod relations;
mod work;

pub(crate) use ids::{id_prefix, unique};
pub(crate) use peers::{Route, grant, link, link_of, peer_among, route};
pub use peers::{forward_to_link, forward_to_read};
pub(crate) use relations::{may_read, reach, reach_task};
pub use work::locate_thread;
pub(crate) use work::{
    Target, accepted_task, assignment, load_task, load_thread, no_task, target, task,
    task_or_child, thread,
};
