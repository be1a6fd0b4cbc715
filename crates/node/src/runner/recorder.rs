//! Storing a run's events, and passing the node's commands to it.

use std::time::Instant;

use envlink_engine::threads::recording::{self, Batch};
use envlink_engine::{Topic, WorkerCommand as Command};
use envlink_lifecycle::{RunCommand, RunEvent};
use envlink_policy::{Error, Result, ThreadId};
use envlink_providers::RunHandle;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::requests::{Request, Requests};
use crate::node::Node;
use crate::output::writer::Writer;

/// Small pieces of output that arrive together are stored as one item of up to this size.
const ITEM_BYTES: usize = 64 << 10;

pub(super) struct Recorder {
    node: Node,
    thread: ThreadId,
    run: u32,
    handle: RunHandle,
    output: Writer,
    requests: Requests,
    warnings: Vec<String>,
    has_changed_modes: bool,
}

pub(super) struct Recorded {
    /// For the run's outcome: the provider's warnings, and whether output was dropped unread.
    pub(super) note: Option<String>,
    pub(super) was_stopped: bool,
    pub(super) has_changed_modes: bool,
}

/// What the store did not take.
pub(super) enum Failure {
    Output(Error),
    Approval(Error),
}

impl Recorder {
    pub(super) fn new(node: Node, thread: ThreadId, run: u32, handle: RunHandle) -> Self {
        let output = Writer::new(node.clone(), thread.clone(), run);
        let requests = Requests::new(node.clone(), thread.clone());
        Self {
            node,
            thread,
            run,
            handle,
            output,
            requests,
            warnings: Vec::new(),
            has_changed_modes: false,
        }
    }

    /// Returns when the provider is `done` and all of its events are durable. If the store fails, it
    /// returns early and so drops the handle, which stops the run.
    pub(super) async fn record_run(
        mut self,
        commands: &mut mpsc::UnboundedReceiver<Command>,
        done: &CancellationToken,
    ) -> Result<Recorded, Failure> {
        let reader = self.node.signals.subscribe([Topic::Pace(self.thread.clone()), Topic::Queue]);
        let mut events = Vec::new();
        loop {
            // Events that are not taken fill their queue and then the command's pipe, so the command waits.
            let is_ahead =
                self.output.is_ahead() && !self.handle.is_stopped() && !done.is_cancelled();
            tokio::select! {
                biased;
                Some(command) = commands.recv() => self.forward(command),
                count = self.handle.events.recv_many(&mut events, usize::MAX), if !is_ahead => match count {
                    0 => break,
                    _ => self.record(std::mem::take(&mut events)).await?,
                },
                () = self.requests.hear_tool() => {}
                () = reader.changed(), if is_ahead => {}
                () = done.cancelled(), if is_ahead => {}
            }
            self.requests.show_next(&self.handle).await.map_err(Failure::Approval)?;
        }
        self.warnings.extend(self.output.finish().await.map_err(Failure::Output)?);
        let note = Some(self.warnings.join("; ")).filter(|note| !note.is_empty());
        Ok(Recorded {
            note,
            was_stopped: self.handle.is_stopped(),
            has_changed_modes: self.has_changed_modes,
        })
    }

    fn forward(&mut self, command: Command) {
        match command {
            Command::Stop { .. } => self.handle.send(RunCommand::Stop),
            Command::SetModes(modes) => {
                self.has_changed_modes = true;
                self.handle.send(RunCommand::SetModes(modes));
            }
            Command::HoldAnswer(answer) => self.requests.hold(answer),
            Command::Answer(answer) => self.requests.answer(answer, &self.handle),
            Command::Steer(steer) => self.handle.send(RunCommand::Steer(steer)),
            Command::Begin(_) => tracing::error!("a run was begun while another was under way"),
        }
    }

    async fn record(&mut self, events: Vec<RunEvent>) -> Result<(), Failure> {
        let (mut batch, mut is_active) = (Batch::default(), false);
        for event in join_output(events) {
            match event.into_item() {
                Ok(item) => batch.items.push((item, None)),
                Err(RunEvent::Conversation(id)) => batch.conversation = Some(id),
                Err(RunEvent::HistoryRequested) => batch.wants_history = true,
                Err(RunEvent::Warning(text)) => self.warnings.push(text),
                Err(RunEvent::ApprovalRequested(request)) => {
                    self.requests.add(request.id, Request::Approval(request))
                }
                Err(RunEvent::Asked { id, form }) => self.requests.add(id, Request::Question(form)),
                Err(RunEvent::Withdrawn { id }) => self.requests.withdraw(id),
                Err(RunEvent::Usage(usage)) => batch.usage.get_or_insert_default().add(usage),
                Err(RunEvent::Steered(message)) => batch.steered.push(message),
                Err(_) => is_active = true,
            }
        }
        if is_active
            || !batch.steered.is_empty()
            || !batch.items.is_empty()
            || batch.conversation.is_some()
            || batch.wants_history
            || batch.usage.is_some()
        {
            self.store(batch).await.map_err(Failure::Output)?;
        }
        Ok(())
    }

    async fn store(&mut self, mut batch: Batch) -> Result<()> {
        let (thread, run, began) = (self.thread.clone(), self.run, Instant::now());
        self.output.write(&mut batch.items).await?;
        let mut stored =
            self.node.write(move |txn| recording::store(txn, &thread, run, batch)).await?;
        if let Some(history) = stored.history.take() {
            self.handle.send(RunCommand::History(history));
        }
        self.output.committed(stored, began).await
    }
}

fn join_output(mut events: Vec<RunEvent>) -> Vec<RunEvent> {
    events.dedup_by(|next, last| match (last, next) {
        (RunEvent::Output { bytes: joined, stderr: was }, RunEvent::Output { bytes, stderr })
            if was == stderr && joined.len() + bytes.len() <= ITEM_BYTES =>
        {
            joined.append(bytes);
            true
        }
        _ => false,
    });
    events
}
