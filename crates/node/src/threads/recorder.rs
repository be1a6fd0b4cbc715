//! Writing down what a provider does during a run, and passing the node's word back to it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use envlink_lifecycle::{Answer, ItemKind, Position};
use envlink_policy::text::one_line;
use envlink_policy::{Modes, Result, ThreadId, limits};
use envlink_providers::{self as providers, Event, Question, Stream};
use envlink_store::NewItem;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::{Command, approvals, transcript};
use crate::node::Node;
use crate::signals::Topic;
use crate::step::Step;

/// How often output alone moves `lastActivityAt`, each time at the cost of an event on the link.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// Small pieces of output that arrive together are stored as one item of up to this size.
const ITEM_BYTES: usize = 64 << 10;

/// Past the limit on output, a run leaves the store alone for this many times as long as it has used it.
/// Its pipe fills meanwhile, so a command that prints without end slows only itself.
const FLOOD_PAUSE: u32 = 4;
/// A stop is not heard during that pause.
const LONGEST_FLOOD_PAUSE: Duration = Duration::from_millis(250);

type Reply = oneshot::Sender<providers::Answer>;

pub(super) struct Recorder {
    node: Node,
    log: Log,
    stop: CancellationToken,
    modes: watch::Sender<Modes>,
    /// A person is shown one question at a time.
    open: Option<Reply>,
    /// It was withdrawn after it was answered. That answer must not go to the next question.
    is_answered: bool,
    unasked: VecDeque<(Question, Reply)>,
}

/// A run's part of the transcript, held to the limit on stored output.
#[derive(Clone)]
struct Log {
    thread: ThreadId,
    run: u32,
    /// The bytes of output and of tool calls that are stored.
    kept: u64,
    /// The last position of the head, which always stays.
    head: Position,
    /// The note that stands for the middle, and how many bytes that had.
    gap: Option<(Position, u64)>,
}

impl Recorder {
    pub(super) fn new(
        node: Node,
        thread: ThreadId,
        run: u32,
        stop: CancellationToken,
        modes: watch::Sender<Modes>,
    ) -> Self {
        let log = Log { thread, run, kept: 0, head: 0, gap: None };
        Self { node, log, stop, modes, open: None, is_answered: false, unasked: VecDeque::new() }
    }

    /// Attends the run until the provider is `done` and all that it said is stored. If the store
    /// fails, the run is stopped, since it would go on unrecorded.
    pub(super) async fn attend(
        mut self,
        mut events: mpsc::Receiver<Event>,
        commands: &mut mpsc::UnboundedReceiver<Command>,
        done: &CancellationToken,
    ) -> Result<()> {
        let stop_on_failure = self.stop.clone().drop_guard();
        let mut batch = Vec::new();
        loop {
            tokio::select! {
                biased;
                Some(command) = commands.recv() => self.obey(command),
                1.. = events.recv_many(&mut batch, usize::MAX) => self.record(std::mem::take(&mut batch)).await?,
                () = done.cancelled() => break,
                Some(()) = withdrawn(&mut self.open), if !self.is_answered => self.withdraw().await?,
            }
            self.ask_next().await?;
        }
        stop_on_failure.disarm();
        Ok(())
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Stop { .. } => self.stop.cancel(),
            Command::ChangeModes(modes) => drop(self.modes.send_replace(modes)),
            Command::Resume(answer) => {
                let answer = match answer {
                    Answer::Allow => providers::Answer::Allow,
                    Answer::Deny { message } => providers::Answer::Deny { message },
                };
                // An agent that has dropped its question has no use for the answer.
                let _ = self.open.take().map(|reply| reply.send(answer));
                self.is_answered = false;
            }
            Command::Begin(_) => tracing::error!("a run was begun while another was under way"),
        }
    }

    async fn record(&mut self, batch: Vec<Event>) -> Result<()> {
        let mut events: Vec<Event> = Vec::new();
        for event in batch {
            match (events.last_mut(), event) {
                (_, Event::Question(question, reply)) => self.unasked.push_back((question, reply)),
                (Some(Event::Output(last, joined)), Event::Output(stream, bytes))
                    if *last == stream && joined.len() + bytes.len() <= ITEM_BYTES =>
                {
                    joined.extend(bytes)
                }
                (_, event) => events.push(event),
            }
        }
        if !events.is_empty() {
            let (mut log, began) = (self.log.clone(), Instant::now());
            self.log = self.node.step(move |step| log.write(step, events).map(|()| log)).await?;
            if self.log.gap.is_some() {
                tokio::time::sleep((began.elapsed() * FLOOD_PAUSE).min(LONGEST_FLOOD_PAUSE)).await;
            }
        }
        Ok(())
    }

    async fn withdraw(&mut self) -> Result<()> {
        let thread = self.log.thread.clone();
        self.is_answered = !self.node.step(move |step| approvals::withdraw(step, &thread)).await?;
        self.open.take_if(|_| !self.is_answered);
        Ok(())
    }

    async fn ask_next(&mut self) -> Result<()> {
        while self.open.is_none()
            && let Some((question, reply)) = self.unasked.pop_front()
        {
            if reply.is_closed() {
                continue;
            }
            let thread = self.log.thread.clone();
            match self.node.step(move |step| approvals::open(step, &thread, question)).await? {
                approvals::Asked::Open => self.open = Some(reply),
                approvals::Asked::AllowedBefore => drop(reply.send(providers::Answer::Allow)),
            }
        }
        Ok(())
    }
}

/// Resolves when the provider has dropped the open question.
async fn withdrawn(open: &mut Option<Reply>) -> Option<()> {
    open.as_mut()?.closed().await;
    Some(())
}

impl Log {
    fn write(&mut self, step: &mut Step<'_>, events: Vec<Event>) -> Result<()> {
        let mut thread = super::load(step, &self.thread)?;
        let mut changed = step.now >= thread.last_activity_at + HEARTBEAT;
        for event in events {
            match event {
                Event::Output(stream, bytes) => {
                    self.keep(step, ItemKind::Reply, &bytes, stream == Stream::Stderr)?
                }
                Event::Tool(text) => {
                    self.keep(step, ItemKind::Tool, one_line(&text, 2_000).as_bytes(), false)?
                }
                Event::Note(text) => transcript::note(step, &thread, &text)?,
                Event::Handover(reply) => drop(reply.send(transcript::handover(step, &thread)?)),
                Event::Conversation(id) => {
                    changed |= thread.conversation.replace(id.clone()) != Some(id)
                }
                Event::Question(..) => {}
            }
        }
        step.publish(Topic::Thread(self.thread.clone()));
        if changed { super::save(step, &mut thread, None) } else { Ok(()) }
    }

    fn keep(
        &mut self,
        step: &Step<'_>,
        kind: ItemKind,
        content: &[u8],
        stderr: bool,
    ) -> Result<()> {
        let (items, thread) = (&step.tx.items, &self.thread);
        let item = NewItem { run: self.run, kind, content, stderr, sender: None };
        let position = items.append(thread, item)?;
        self.kept += content.len() as u64;
        if self.gap.is_none() && self.kept <= limits::RUN_OUTPUT_BYTES / 2 {
            self.head = position;
        }

        // The note takes the place of the latest piece to go. So a reader that has missed anything
        // has the note still ahead of it, however far it had come.
        while self.kept > limits::RUN_OUTPUT_BYTES {
            let (after, lost) = self.gap.unwrap_or((self.head, 0));
            let Some((oldest, length)) = items.next_output(thread, after)? else { break };
            if self.gap.is_some() {
                items.remove(thread, after)?;
            }
            let note = format!(
                "{} bytes of output are left out here: a run keeps {} MiB",
                lost + length,
                limits::RUN_OUTPUT_BYTES >> 20
            );
            items.put(
                thread,
                oldest,
                NewItem { kind: ItemKind::Note, content: note.as_bytes(), stderr: false, ..item },
            )?;
            (self.kept, self.gap) = (self.kept - length, Some((oldest, lost + length)));
        }
        Ok(())
    }
}
