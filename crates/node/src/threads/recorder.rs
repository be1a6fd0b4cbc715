//! Writing down what a provider does during a run, and passing the node's word back to it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use envlink_lifecycle::{Answer, ItemKind};
use envlink_policy::text::one_line;
use envlink_policy::{Error, Modes, Result, ThreadId};
use envlink_providers::{self as providers, Event, Question, Stream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::{Command, approvals, transcript};
use crate::node::Node;
use crate::output::writer::{Added, Piece, Writer};
use crate::signals::Topic;
use crate::step::Step;

/// How often output alone moves `lastActivityAt`, each time at the cost of an event on the link.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// Small pieces of output that arrive together are stored as one item of up to this size.
const ITEM_BYTES: usize = 64 << 10;

type Reply = oneshot::Sender<providers::Answer>;

pub(super) struct Recorder {
    node: Node,
    thread: ThreadId,
    run: u32,
    output: Writer,
    stop: CancellationToken,
    modes: watch::Sender<Modes>,
    /// A person is shown one question at a time.
    open: Option<Reply>,
    /// It was withdrawn after it was answered. That answer must not go to the next question.
    is_answered: bool,
    unasked: VecDeque<(Question, Reply)>,
    warnings: Vec<String>,
}

/// What the store did not take.
pub(super) enum Failure {
    Output(Error),
    Question(Error),
}

enum Entry {
    Piece(Piece),
    Other(Event),
}

impl Recorder {
    pub(super) fn new(
        node: Node,
        thread: ThreadId,
        run: u32,
        stop: CancellationToken,
        modes: watch::Sender<Modes>,
    ) -> Self {
        let (output, unasked) = (Writer::new(node.clone(), thread.clone(), run), VecDeque::new());
        Self {
            node,
            thread,
            run,
            output,
            stop,
            modes,
            open: None,
            is_answered: false,
            unasked,
            warnings: Vec::new(),
        }
    }

    /// Attends the run until the provider is `done` and all that it said is durable. If the store
    /// fails, the run is stopped, since it would go on unrecorded.
    ///
    /// Returns a note for the run's outcome if the provider gave a warning, or output was dropped unread.
    pub(super) async fn attend(
        mut self,
        mut events: mpsc::Receiver<Event>,
        commands: &mut mpsc::UnboundedReceiver<Command>,
        done: &CancellationToken,
    ) -> Result<Option<String>, Failure> {
        let stop_on_failure = self.stop.clone().drop_guard();
        let reader = self.node.signals.subscribe([Topic::Pace(self.thread.clone()), Topic::Queue]);
        let mut batch = Vec::new();
        loop {
            // Events that are not taken fill their queue and then the command's pipe, so the command waits.
            let is_ahead = self.output.is_ahead() && !self.stop.is_cancelled();
            tokio::select! {
                biased;
                Some(command) = commands.recv() => self.obey(command),
                1.. = events.recv_many(&mut batch, usize::MAX), if !is_ahead => {
                    self.record(std::mem::take(&mut batch)).await.map_err(Failure::Output)?;
                }
                () = done.cancelled() => break,
                () = reader.changed(), if is_ahead => {}
                Some(()) = withdrawn(&mut self.open), if !self.is_answered => {
                    self.withdraw().await.map_err(Failure::Question)?;
                }
            }
            self.ask_next().await.map_err(Failure::Question)?;
        }
        let rest = std::iter::from_fn(|| events.try_recv().ok()).collect();
        self.record(rest).await.map_err(Failure::Output)?;
        self.warnings.extend(self.output.finish().await.map_err(Failure::Output)?);
        stop_on_failure.disarm();
        Ok(Some(self.warnings.join("; ")).filter(|note| !note.is_empty()))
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
                (_, Event::Warning(text)) => self.warnings.push(text),
                (Some(Event::Output(last, joined)), Event::Output(stream, bytes))
                    if *last == stream && joined.len() + bytes.len() <= ITEM_BYTES =>
                {
                    joined.extend(bytes)
                }
                (_, event) => events.push(event),
            }
        }
        if events.is_empty() {
            return Ok(());
        }
        let (mut entries, began) =
            (Vec::from_iter(events.into_iter().map(Entry::of)), Instant::now());
        self.output.write(entries.iter_mut().filter_map(Entry::piece).collect()).await?;
        let (thread, run) = (self.thread.clone(), self.run);
        let added = self.node.step(move |step| add(step, &thread, run, entries)).await?;
        self.output.committed(added, began).await
    }

    async fn withdraw(&mut self) -> Result<()> {
        let thread = self.thread.clone();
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
            let thread = self.thread.clone();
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

fn add(step: &mut Step<'_>, id: &ThreadId, run: u32, entries: Vec<Entry>) -> Result<Added> {
    let (mut thread, mut added) = (super::load(step, id)?, Added::default());
    let mut changed = step.now >= thread.last_activity_at + HEARTBEAT;
    for entry in entries {
        match entry {
            Entry::Piece(piece) => piece.add(step, id, run, &mut added)?,
            Entry::Other(Event::Note(text)) => transcript::note(step, &thread, &text)?,
            Entry::Other(Event::Handover(reply)) => {
                drop(reply.send(transcript::handover(step, &thread)?))
            }
            Entry::Other(Event::Conversation(id)) => {
                changed |= thread.conversation.replace(id.clone()) != Some(id)
            }
            Entry::Other(
                Event::Output(..) | Event::Tool(_) | Event::Question(..) | Event::Warning(_),
            ) => {}
        }
    }
    step.publish(Topic::Thread(id.clone()));
    if changed {
        super::save(step, &mut thread, None)?;
    }
    Ok(added)
}

impl Entry {
    fn of(event: Event) -> Self {
        match event {
            Event::Output(stream, bytes) => {
                Self::Piece(Piece::new(ItemKind::Reply, bytes, stream == Stream::Stderr))
            }
            Event::Tool(text) => {
                Self::Piece(Piece::new(ItemKind::Tool, one_line(&text, 2_000).into(), false))
            }
            other => Self::Other(other),
        }
    }

    fn piece(&mut self) -> Option<&mut Piece> {
        match self {
            Self::Piece(piece) => Some(piece),
            Self::Other(_) => None,
        }
    }
}
