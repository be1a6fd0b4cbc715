//! Who may do what: modes, ceilings, permits, refusals and their wording.
//!
//! Every decision is a pure function that returns either a permit, which only this crate can
//! construct, or an [`Error`] that carries its reason. Nothing here knows I/O, a clock, protobuf
//! or SQL.
//!
//! This crate is internal to envlink and has no stable API.

mod actor;
mod allowed_command;
mod audit;
mod ceiling;
pub mod duration;
mod error;
mod escalation;
mod files;
mod grant;
mod host;
pub mod limits;
mod link;
mod link_error;
mod machine;
mod mode;
mod name;
mod place;
pub mod protected;
mod reach;
mod reauthorize;
mod resolve;
mod sandbox;
mod secret;
mod start;
pub mod text;
mod thread;
pub mod words;

pub use actor::{Actor, Caller, Claims, ClientId, Guest, Host, OwnerPermit};
pub use allowed_command::AllowedCommand;
pub use audit::Action;
pub use ceiling::{Ceiling, Ceilings, Limit, Source, describe_limits};
pub use error::{Class, Code, Error, Result};
pub use files::{Leftover, LeftoverKind, Listing, is_plain_name};
pub use grant::{Answerer, Grant, GrantChange, Sight};
pub use host::{AllowedHost, is_public};
pub use link::{LinkRef, PeerRef, Rejection, Terms};
pub use link_error::LinkFault;
pub use machine::{Description, Load};
pub use mode::{Access, InteractionMode, Mode, Modes, RuntimeMode};
pub use name::{
    ApprovalId, AttachmentId, CommandId, EnvironmentId, Label, ObjectId, ProjectName, ProviderId,
    Tag, TaskId, ThreadId,
};
pub use place::{Place, WorktreeInfo};
pub use reach::{
    AnswerPermit, ConfigurePermit, InputPermit, Reach, SendAs, SendPermit, StopPermit,
};
pub use reauthorize::{ModePermit, ProceedPermit, proceed, reauthorize, set_mode};
pub use resolve::{Asked, Offer, Preference, Resolution, resolve};
pub use sandbox::{REGISTRIES, Sandbox};
pub use secret::Secret;
pub use start::{
    ForwardPermit, Relation, Start, StartPermit, forward, forward_claims, forward_read,
    forward_to_any, start,
};
pub use thread::{Lineage, ThreadFacts, ThreadRef};
