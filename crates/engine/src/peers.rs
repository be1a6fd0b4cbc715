//! Both ends of a connected link.
//!
//! On the caller's side, `sender` empties the outbox and `receiver` stores the events that come back.
//! On the host's side, `delivery` executes the commands and `stream` gives out the events.

pub mod delivery;
pub mod receiver;
mod resync;
pub mod sender;
pub mod stream;
