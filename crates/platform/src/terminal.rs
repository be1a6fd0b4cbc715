//! Terminals: a new one for a command, and this process's own. Windows has neither.

#[cfg_attr(unix, path = "terminal/unix.rs")]
#[cfg_attr(windows, path = "terminal/windows.rs")]
mod system;

pub use system::{Keyboard, RawMode, Resizes, Screen, Window, is_raw, open, own_size};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}
