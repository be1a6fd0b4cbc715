//! The same interface, where no terminal can be had.

use std::io;

use tokio::process::Command;

use super::Size;

pub type Screen = tokio::io::Empty;
pub type Keyboard = tokio::io::Sink;

#[derive(Debug)]
pub struct Window(());

#[derive(Debug)]
pub struct RawMode(());

#[derive(Debug)]
pub struct Resizes(());

pub fn open(_size: Size, _supervisor: &mut Command) -> io::Result<(Screen, Keyboard, Window)> {
    unsupported()
}

impl Window {
    pub fn resize(&self, _size: Size) -> io::Result<()> {
        unsupported()
    }
}

pub fn own_size() -> io::Result<Size> {
    unsupported()
}

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        unsupported()
    }
}

pub fn is_raw() -> bool {
    false
}

impl Resizes {
    pub fn listen() -> io::Result<Self> {
        unsupported()
    }

    pub async fn next(&mut self) -> Option<()> {
        None
    }
}

fn unsupported<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "envlink has no terminals on Windows"))
}
