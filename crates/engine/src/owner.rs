//! What only the owner changes.

pub mod config;
pub mod devices;
pub mod grants;
pub mod links;
pub mod projects;
