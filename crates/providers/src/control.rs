//! The channels of a run: events out, commands in.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use envlink_lifecycle::{EventId, RunCommand, RunEvent, Steer};
use envlink_policy::Modes;
use tokio::sync::{Mutex, mpsc, watch};
use tokio_util::sync::CancellationToken;

/// Bounded, so that a provider that outruns the store is slowed down instead of buffered.
const QUEUED_EVENTS: usize = 16;

/// The provider's end.
#[derive(Debug, Clone)]
pub struct RunControl {
    events: mpsc::Sender<RunEvent>,
    pub(crate) modes: watch::Receiver<Modes>,
    pub(crate) stop: CancellationToken,
    commands: Arc<Mutex<mpsc::UnboundedReceiver<RunCommand>>>,
    steers: Arc<Mutex<mpsc::UnboundedReceiver<Steer>>>,
    last_id: Arc<AtomicU64>,
}

/// The node's end. Dropping it stops the run, which would otherwise go on unrecorded.
#[derive(Debug)]
pub struct RunHandle {
    pub events: mpsc::Receiver<RunEvent>,
    modes: watch::Sender<Modes>,
    stop: CancellationToken,
    /// Each of these answers an event, so the queue needs no bound of its own.
    commands: mpsc::UnboundedSender<RunCommand>,
    /// These are in the thread's queue too, which is bounded.
    steers: mpsc::UnboundedSender<Steer>,
}

impl RunControl {
    pub fn new(modes: Modes) -> (Self, RunHandle) {
        let (emitter, events) = mpsc::channel(QUEUED_EVENTS);
        let (commands, received) = mpsc::unbounded_channel();
        let (steers, unsteered) = mpsc::unbounded_channel();
        let (modes, stop) = (watch::Sender::new(modes), CancellationToken::new());
        let control = Self {
            events: emitter,
            modes: modes.subscribe(),
            stop: stop.clone(),
            commands: Arc::new(Mutex::new(received)),
            steers: Arc::new(Mutex::new(unsteered)),
            last_id: Arc::default(),
        };
        (control, RunHandle { events, modes, stop, commands, steers })
    }

    /// The same run, for a part of it whose events the caller reads first.
    pub fn intercept(&self) -> (Self, mpsc::Receiver<RunEvent>) {
        let (events, intercepted) = mpsc::channel(1);
        (Self { events, ..self.clone() }, intercepted)
    }

    pub async fn emit(&self, event: RunEvent) {
        // If nobody listens, the run has been told to stop.
        let _ = self.events.send(event).await;
    }

    pub fn next_id(&self) -> EventId {
        EventId(self.last_id.fetch_add(1, Ordering::Relaxed) + 1)
    }

    pub fn modes(&self) -> Modes {
        *self.modes.borrow()
    }

    /// Dropping the future loses nothing.
    pub(crate) async fn next_steer(&self) -> Option<Steer> {
        self.steers.lock().await.recv().await
    }

    /// Waits for the first command that `select` takes, and skips others, such as a late answer.
    /// `None` if the run is stopped first. Dropping the future loses nothing.
    pub(crate) async fn receive<T>(&self, select: impl Fn(RunCommand) -> Option<T>) -> Option<T> {
        let mut commands = self.commands.lock().await;
        loop {
            if let Some(selected) = select(self.stop.run_until_cancelled(commands.recv()).await??) {
                return Some(selected);
            }
        }
    }
}

impl RunHandle {
    pub fn send(&self, command: RunCommand) {
        match command {
            // These two apply whatever the provider is waiting for.
            RunCommand::Stop => self.stop.cancel(),
            RunCommand::SetModes(modes) => drop(self.modes.send_replace(modes)),
            RunCommand::Steer(steer) => drop(self.steers.send(steer)),
            command => drop(self.commands.send(command)),
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }
}

impl Drop for RunHandle {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
