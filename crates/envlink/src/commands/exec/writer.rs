//! Sending a command its input, each piece until it has been taken.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use envlink_api::{InputState, InputWritten, WriteInput};
use envlink_client::Client;
use envlink_lifecycle::WindowSize;
use envlink_policy::{Class, Result, TaskId};

/// The pause after a call that got nowhere. It doubles with each in a row.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Writer<'a> {
    client: &'a Client,
    /// What every request has in common. Its offset is how much has been taken.
    next: WriteInput,
}

impl<'a> Writer<'a> {
    pub(super) fn new(client: &'a Client, task: &TaskId) -> Self {
        let writer = RandomState::new().hash_one(std::process::id());
        Self {
            client,
            next: WriteInput { task: task.to_string(), writer, ..WriteInput::default() },
        }
    }

    /// Asks once to be the writer of a terminal.
    pub(super) async fn try_claim(&mut self, size: WindowSize) -> Result<InputState> {
        let request = WriteInput { claim: true, size: Some(size), ..self.next.clone() };
        Ok(self.client.call(request).await?.state)
    }

    /// Waits until the command runs, and becomes its writer. Returns whether it wants input.
    pub(super) async fn claim(&mut self, size: Option<WindowSize>) -> Result<bool> {
        self.send(WriteInput { claim: true, size, ..self.next.clone() }).await
    }

    /// Returns whether the command wants more.
    pub(super) async fn write(&mut self, bytes: Vec<u8>, size: Option<WindowSize>) -> Result<bool> {
        self.send(WriteInput { bytes, size, ..self.next.clone() }).await
    }

    pub(super) async fn end(mut self) -> Result<()> {
        self.send(WriteInput { end: true, ..self.next.clone() }).await.map(drop)
    }

    async fn send(&mut self, request: WriteInput) -> Result<bool> {
        let (goal, mut pause) = (request.offset + request.bytes.len() as u64, FIRST_PAUSE);
        loop {
            match self.client.call(WriteInput { wait: true, ..request.clone() }).await {
                Ok(InputWritten { state: InputState::Closed, .. }) => return Ok(false),
                Ok(InputWritten { state: InputState::Open, received })
                    if received >= goal && !request.end =>
                {
                    self.next.offset = goal;
                    return Ok(true);
                }
                Ok(_) => {}
                // The follower reports an outage, and decides when to give up.
                Err(error) if error.retryable || error.code.class() == Class::Unreachable => {}
                Err(error) => return Err(error),
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}
