//! What only the owner changes.

pub mod grants;
pub mod projects;
