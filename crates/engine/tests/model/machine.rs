//! One node of the model: an engine, its store, and what its effects have asked for.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroU32;
use std::path::PathBuf;

use envlink_api::Event;
use envlink_engine::auth::{Authenticated, Credentials};
use envlink_engine::disk::{DiskFacts, Query, RepositoryStatus};
use envlink_engine::recovery::{self, Markers};
use envlink_engine::{
    Effect, Engine, Failure, Folders, ProviderInfo, Result, Settings, Topic, Txn, WorkerCommand,
};
use envlink_lifecycle::{PeerCommand, Task, Thread};
use envlink_policy::{
    Description, EnvironmentId, Error, Host, Offer, PeerRef, ProjectName, ProviderId, RuntimeMode,
    Tag, ThreadId,
};
use envlink_store::{Cursor, Store};
use jiff::Timestamp;

pub(crate) const SLOTS: u32 = 2;
pub(crate) const TAG: &str = "pool";

pub(crate) struct Machine {
    pub(crate) peer: PeerRef,
    pub(crate) store: Store,
    pub(crate) now: Timestamp,
    path: PathBuf,
    engine: Engine,
    /// The runs that a worker would be busy with, and all that have ever begun.
    pub(crate) workers: Vec<(ThreadId, u32)>,
    begun: HashSet<(ThreadId, u32)>,
    /// What has been handed to the outbox sender and to the event stream.
    pub(crate) commands: HashMap<EnvironmentId, Vec<PeerCommand>>,
    pub(crate) events: Vec<Event>,
    /// They have been told to read the store.
    pub(crate) backlogs: HashSet<EnvironmentId>,
    pub(crate) has_stored_events: bool,
}

impl Machine {
    /// `path` is a store with nothing in it, or one that an earlier machine of this name has left.
    pub(crate) fn start(label: &str, path: PathBuf, now: Timestamp) -> Self {
        let environment_id = [label.as_bytes()[0]; 32].into();
        let peer = PeerRef { environment_id, label: label.parse().unwrap() };
        let (store, engine) = (Store::open_unsynced(&path).unwrap(), Engine::new(settings(&peer)));
        let (workers, begun, commands, events, backlogs, has_stored_events) = Default::default();
        let mut machine = Self {
            peer,
            store,
            now,
            path,
            engine,
            workers,
            begun,
            commands,
            events,
            backlogs,
            has_stored_events,
        };
        let markers = Markers { found: vec!["marker".into()], new: "marker".into() };
        machine.write(|txn| recovery::recover(txn, 0, &markers)).unwrap();
        machine
    }

    /// Nothing is kept but the store's file: no cache, no connection and no state of the engine.
    pub(crate) fn restart(&mut self) {
        let restarted = Self::start(self.peer.label.as_str(), self.path.clone(), self.now);
        for run in std::mem::replace(self, restarted).begun {
            assert!(self.begun.insert(run), "a run began again after a restart");
        }
    }

    pub(crate) fn write<T>(&mut self, work: impl FnOnce(&mut Txn<'_>) -> Result<T>) -> Result<T> {
        self.write_with(&DiskFacts::default(), work)
    }

    /// The only thing that the model's disk is asked is whether a client's folder is in a repository.
    pub(crate) fn write_as<T>(
        &mut self,
        who: &Credentials,
        work: impl Fn(&mut Txn<'_>, &Authenticated) -> Result<T>,
    ) -> Result<T, Error> {
        let mut facts = DiskFacts::default();
        loop {
            match self.write_with(&facts, |txn| txn.write_as(who, &work)) {
                Ok(answer) => return answer,
                Err(Failure::Refused(error)) => return Err(error),
                Err(Failure::Fault(error)) => panic!("{error}"),
                Err(Failure::NeedsFacts) => match &facts.take_missing()[..] {
                    [Query::Repository(folder)] => {
                        let missing =
                            RepositoryStatus::Missing(Error::invalid("it is no repository"));
                        facts.repositories.insert(folder.clone(), Ok(missing));
                    }
                    other => panic!("{other:?}"),
                },
            }
        }
    }

    fn write_with<T>(
        &mut self,
        facts: &DiskFacts,
        work: impl FnOnce(&mut Txn<'_>) -> Result<T>,
    ) -> Result<T> {
        let db = self.store.tx();
        db.begin().unwrap();
        let outcome = db.attempt(|| {
            Txn::new(&self.engine, &self.engine.settings(), &db, facts, self.now).run(work)
        });
        db.commit().unwrap();
        let (value, effects) = outcome?;
        effects.into_iter().for_each(|effect| self.perform(effect));
        Ok(value)
    }

    fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Worker(thread, WorkerCommand::Begin(run)) => {
                assert!(self.begun.insert((thread.clone(), run.spec.number)), "a run began twice");
                self.workers.push((thread, run.spec.number));
            }
            Effect::Worker(thread, WorkerCommand::Stop { run }) => self.workers.push((thread, run)),
            Effect::Send(peer, command) => self.commands.entry(peer).or_default().push(*command),
            Effect::Emit(_, event) => self.events.push(*event),
            Effect::Publish(Topic::Outbox(peer)) => drop(self.backlogs.insert(peer)),
            Effect::Publish(Topic::Events(_) | Topic::Grants) => self.has_stored_events = true,
            Effect::Answer(command, answer) => self.engine.answers.wake(&command, *answer),
            Effect::Confirm(peer) => self.engine.confirm(&peer),
            _ => {}
        }
    }

    /// Newest first.
    pub(crate) fn tasks(&self) -> Vec<Task> {
        let page = self.store.tx().tasks.page(None, Cursor::MAX, u32::MAX).unwrap();
        page.into_iter().map(|(_, task)| task).collect()
    }

    pub(crate) fn threads(&self) -> Vec<Thread> {
        let page = self.store.tx().threads.page(None, Cursor::MAX, u32::MAX).unwrap();
        page.into_iter().map(|(_, thread)| thread).collect()
    }
}

pub(crate) fn description() -> Description {
    Description {
        system: Tag::suggest("linux"),
        architecture: Tag::suggest("x86_64"),
        processors: 2,
        memory_mib: 1_024,
        gpus: Vec::new(),
        tags: vec![Tag::suggest(TAG)],
        projects: vec![ProjectName::scratch()],
        providers: vec![ProviderId::shell()],
    }
}

fn settings(PeerRef { environment_id, label }: &PeerRef) -> Settings {
    let (id, folder) = (ProviderId::shell(), |name: &str| PathBuf::from("/home").join(name));
    let runtime_modes = vec![RuntimeMode::ApprovalRequired, RuntimeMode::FullAccess];
    let offer = Offer { provider: id.clone(), runtime_modes, plan: false };
    Settings {
        sandbox: Default::default(),
        description: description(),
        host: Host {
            environment_id: environment_id.clone(),
            label: label.clone(),
            max_runtime_mode: None,
        },
        folders: Folders {
            home: folder(""),
            attachments: folder("attachments"),
            mirrors: folder("mirrors"),
            scratch: folder("scratch"),
            worktrees: folder("worktrees"),
        },
        max_running: NonZeroU32::new(SLOTS).unwrap(),
        channels: Vec::new(),
        public_url: None,
        default_provider: None,
        providers: vec![ProviderInfo {
            offer_in_sandbox: offer.clone(),
            id,
            driver: "shell",
            steers: Default::default(),
            offer_to_owner: offer.clone(),
            offer_to_guests: offer,
        }],
    }
}
