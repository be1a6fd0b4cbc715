//! Making links and grants. `invites` is the side that grants, and `links` the side that redeems.

pub(crate) mod addresses;
pub mod invites;
mod labels;
pub mod links;
pub(crate) mod mutual;
mod records;
pub mod revocations;
pub mod workers;
