//! What callers read. All of it runs on a read connection.

pub mod machine;
pub mod overview;
pub mod tasks;
pub mod threads;
