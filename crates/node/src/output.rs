//! The output of runs.
//!
//! A run's `writer` stores it, and waits for the one reader that sets the pace. Every other reader keeps
//! up or falls behind, and `retention` decides how far behind there is still something to read.

pub(crate) mod retention;
mod window;
pub(crate) mod writer;
