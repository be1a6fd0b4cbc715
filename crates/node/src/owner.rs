//! The machine as its owner sets it up and looks at it.

pub(crate) mod audit;
pub(crate) mod overview;
pub(crate) mod projects;
pub(crate) mod search;
pub(crate) mod status;
