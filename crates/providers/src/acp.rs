//! A client of version 1 of the Agent Client Protocol. Nothing outside this module knows its types.

mod authenticate;
mod calls;
mod connection;
mod conversation;
mod decoder;
mod dispatcher;
mod elicitation;
mod lines;
mod login;
mod message;
mod options;
mod permission;
mod printed;

pub(crate) use calls::CallProgress;
pub(crate) use connection::Connection;
pub(crate) use conversation::{Conversation, SessionOptions, ToolServer};
pub(crate) use elicitation::Elicitation;
pub use login::{AgentInfo, LoginState};
pub(crate) use message::{Message, StopReason, error_of};
pub use options::Choices;
pub(crate) use permission::Permission;
