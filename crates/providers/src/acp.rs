//! A client of version 1 of the Agent Client Protocol. Nothing outside this module knows its types.

mod calls;
mod connection;
mod conversation;
mod lines;
mod permission;
mod porter;

pub(crate) use connection::{Connection, Message, Stop};
pub(crate) use conversation::{Conversation, Opening, ToolProcess};
pub(crate) use permission::Permission;
