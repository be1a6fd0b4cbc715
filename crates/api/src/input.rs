//! Giving a command its input.

use envlink_lifecycle::WindowSize;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InputState {
    /// The command has not started, and nothing was taken.
    Waiting,
    Open,
    /// The input or the command has ended.
    Closed,
}

messages! {
    #[derive(Default)]
    WriteInput = v1::WriteInputRequest {
        task: String,
        writer: u64,
        claim: bool,
        offset: u64,
        bytes: Vec<u8>,
        end: bool,
        size: Option<WindowSize>,
        wait: bool,
    }
    InputWritten = v1::InputWritten { state: InputState, received: u64 }
}
