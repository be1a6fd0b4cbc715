//! Who is asking, with everything that limits them.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use crate::{
    Access, Ceilings, Code, EnvironmentId, Error, Grant, InteractionMode, Label, PeerRef, Place,
    ProjectName, ProviderId, Result, RuntimeMode, Sight, Source, ThreadFacts, ThreadId, ThreadRef,
};

/// A caller, with the facts about it as they stand in the current transaction.
#[derive(Debug, Clone)]
pub enum Actor {
    /// The person whose machine this is.
    Owner,
    /// The owner, on a phone that was paired with the console. Its tasks are the owner's.
    Device { name: Label, may_start: bool },
    /// An agent that was started outside envlink.
    Client { id: ClientId, access: Access, place: Place },
    /// One of this node's threads. It is `live` while it has a run under way.
    Thread { thread: Box<ThreadFacts>, live: bool, origin: Option<Guest> },
    /// Another machine.
    Link { guest: Guest, claims: Claims },
}

/// A peer whose grant is in force.
#[derive(Debug, Clone)]
pub struct Guest {
    pub peer: PeerRef,
    pub grant: Grant,
}

/// What a node says about the caller on whose behalf it asks.
///
/// A grant is enforced even if these are false: ceilings only narrow, and the thread is treated as one
/// of that node's own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claims {
    pub ceilings: Ceilings,
    pub interaction: InteractionMode,
    pub thread_id: Option<ThreadId>,
    pub depth: u32,
    /// The machines that the caller's work came through, nearest first.
    pub path: Vec<PeerRef>,
    pub ancestors: Vec<ThreadRef>,
    /// The thread at the top of the caller's tree.
    pub root: Option<ThreadId>,
    /// The caller runs in a sandbox.
    pub sandboxed: bool,
}

/// The machine that decides.
#[derive(Debug, Clone)]
pub struct Host {
    pub environment_id: EnvironmentId,
    pub label: Label,
    pub max_runtime_mode: Option<RuntimeMode>,
}

/// A client is known by its folder and name, so it finds its tasks again after a restart.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClientId {
    pub name: Label,
    pub folder: PathBuf,
}

/// An [`Actor`]'s lasting identity: whose a task or a request key is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Caller {
    Owner,
    Client(ClientId),
    Thread(ThreadId),
    Link(EnvironmentId),
}

/// Proof that the owner asked.
#[derive(Debug)]
pub struct OwnerPermit(());

impl Actor {
    pub fn caller(&self) -> Caller {
        match self {
            Self::Owner | Self::Device { .. } => Caller::Owner,
            Self::Client { id, .. } => Caller::Client(id.clone()),
            Self::Thread { thread, .. } => Caller::Thread(thread.id.clone()),
            Self::Link { guest, .. } => Caller::Link(guest.peer.environment_id.clone()),
        }
    }

    /// The thread that is asking, here or on the far side of a link.
    pub fn thread_ref(&self, host: &Host) -> Option<ThreadRef> {
        let (environment_id, thread_id) = match self {
            Self::Owner | Self::Device { .. } | Self::Client { .. } => return None,
            Self::Thread { thread, .. } => (&host.environment_id, &thread.id),
            Self::Link { guest, claims } => {
                (&guest.peer.environment_id, claims.thread_id.as_ref()?)
            }
        };
        Some(ThreadRef { environment_id: environment_id.clone(), thread_id: thread_id.clone() })
    }

    /// The link whose grant limits this actor: the actor itself, or the link that its work came over.
    pub fn guest(&self) -> Option<&Guest> {
        match self {
            Self::Owner | Self::Device { .. } | Self::Client { .. } => None,
            Self::Thread { origin, .. } => origin.as_ref(),
            Self::Link { guest, .. } => Some(guest),
        }
    }

    /// Permits what only the owner may do: `act` completes "only the owner may".
    pub fn owner(&self, act: &str) -> Result<OwnerPermit> {
        match self {
            Self::Owner => Ok(OwnerPermit(())),
            Self::Device { .. } => {
                Err(Error::denied(format!("no device may {act}"))
                    .help("do it on the machine itself"))
            }
            _ => Err(Error::denied(format!("only the owner of this machine may {act}"))
                .help("ask your user to do it")),
        }
    }

    /// Whether it is the owner, at this machine or on a device.
    pub fn is_person(&self) -> bool {
        matches!(self, Self::Owner | Self::Device { .. })
    }

    /// As [`Self::owner`], for what the owner's devices may do too.
    pub fn person(&self, act: &str) -> Result<()> {
        if self.is_person() { Ok(()) } else { self.owner(act).map(drop) }
    }

    /// Refuses a device that may only attend to work that is under way. `act` completes "it may not".
    pub fn may_direct(&self, act: &str) -> Result<()> {
        match self {
            Self::Device { name, may_start: false } => {
                Err(Error::denied(format!("the device \"{name}\" may not {act}"))
                    .help("revoke it, and pair it again with `envlink device add --start`"))
            }
            _ => Ok(()),
        }
    }

    /// Refuses any device what concerns this machine's own files and ports.
    fn not_from_device(&self, act: &str) -> Result<()> {
        if self.is_person() { self.owner(act).map(drop) } else { Ok(()) }
    }

    /// Whether it is a thread in a sandbox, here or on the far side of a link.
    pub fn is_sandboxed(&self) -> bool {
        match self {
            Self::Owner | Self::Device { .. } | Self::Client { .. } => false,
            Self::Thread { thread, .. } => thread.sandboxed,
            Self::Link { claims, .. } => claims.sandboxed,
        }
    }

    /// Whether all that it starts is in a sandbox.
    pub fn needs_sandbox(&self) -> bool {
        self.is_sandboxed() || self.guest().is_some_and(|guest| guest.grant.sandbox.is_some())
    }

    pub fn is_read_only(&self) -> bool {
        matches!(self, Self::Client { access: Access::ReadOnly, .. })
            || self.guest().is_some_and(|guest| guest.grant.access == Access::ReadOnly)
    }

    /// Refuses an actor that may start and change nothing.
    pub fn may_write(&self) -> Result<()> {
        if self.guest().is_some_and(|guest| guest.grant.access == Access::ReadOnly) {
            return Err(Error::denied(
                "the link has read-only access, so it cannot start or change anything",
            ));
        }
        match self {
            Self::Client { access: Access::ReadOnly, .. } => Err(Error::denied(
                "this client was started with read-only access, so it cannot start or change anything",
            )
            .help("ask your user to start `envlink mcp` with a broader --access")),
            Self::Thread { live: false, .. } => Err(Error::new(
                Code::ParentNotActive,
                "the calling thread has no active run, so it cannot start or change anything",
            )),
            _ => Ok(()),
        }
    }

    /// The thread that may put a question to whoever started it.
    pub fn asking_thread(&self) -> Result<&ThreadId> {
        match self {
            Self::Thread { thread, .. } => self.may_write().map(|()| &thread.id),
            _ => Err(Error::denied("only a thread that envlink runs has a caller to ask")
                .help("ask your user directly")),
        }
    }

    pub fn sees_project(&self, project: &ProjectName) -> bool {
        self.guest().is_none_or(|guest| guest.grant.covers_project(project))
            && self.confinement().is_none_or(|own| own.project.as_ref() == Some(project))
    }

    pub fn sees_provider(&self, provider: &ProviderId) -> bool {
        self.guest().is_none_or(|guest| guest.grant.covers_provider(provider))
    }

    pub fn sees_thread(&self, thread: &ThreadFacts) -> bool {
        self.grant_lets_see(thread)
            && self.confinement().is_none_or(|own| own.includes(&thread.place))
    }

    /// Whether this actor's sandbox and the grant of its link, if it has them, let it see `thread`.
    pub(crate) fn grant_lets_see(&self, thread: &ThreadFacts) -> bool {
        if self.is_sandboxed() && !self.shares_sandbox(thread) {
            return false;
        }
        self.guest().is_none_or(|guest| {
            // What a peer may see is not for that peer's own guests to see.
            let sees_all = guest.grant.see == Sight::All
                && self.path().is_empty()
                && thread.place.project.is_some();
            guest.grant.covers(&thread.place) && (sees_all || self.shares_origin(thread))
        })
    }

    fn shares_sandbox(&self, thread: &ThreadFacts) -> bool {
        thread.sandboxed
            && self.shares_origin(thread)
            && self.root().as_ref() == Some(&thread.lineage.root)
    }

    /// Whether `thread` came over this actor's link, and through the same machines before it.
    pub(crate) fn shares_origin(&self, thread: &ThreadFacts) -> bool {
        let link = self.guest().map(|guest| &guest.peer.environment_id);
        let (own, its) = (self.path(), &thread.lineage.path);
        thread.lineage.link_origin.as_ref() == link
            && own.len() <= its.len()
            && own.iter().zip(its).all(|(own, its)| own.environment_id == its.environment_id)
    }

    /// The top of the tree that this actor's new threads count toward. A peer can name only its own.
    pub fn root(&self) -> Option<ThreadRef> {
        match self {
            Self::Owner | Self::Device { .. } | Self::Client { .. } => None,
            Self::Thread { thread, .. } => Some(thread.lineage.root.clone()),
            Self::Link { guest, claims } => Some(ThreadRef {
                environment_id: guest.peer.environment_id.clone(),
                thread_id: claims.root.clone().or(claims.thread_id.clone())?,
            }),
        }
    }

    /// The machines that its work came through before the link that binds it.
    pub(crate) fn path(&self) -> &[PeerRef] {
        match self {
            Self::Owner | Self::Device { .. } | Self::Client { .. } => &[],
            Self::Thread { thread, .. } => &thread.lineage.path,
            Self::Link { claims, .. } => &claims.path,
        }
    }

    /// The thread that delegated or launched this actor, if `typed` is its whole id.
    pub fn starter_named(&self, typed: &str) -> Option<&ThreadRef> {
        let Self::Thread { thread, .. } = self else { return None };
        thread.lineage.starter().filter(|starter| starter.thread_id.as_str() == typed.trim())
    }

    pub fn is_ancestor_of(&self, host: &Host, thread: &ThreadFacts) -> bool {
        self.thread_ref(host).is_some_and(|asking| thread.lineage.ancestors.contains(&asking))
    }

    /// A caller attaches only what it could read without asking. `file` has its links resolved, and
    /// `received` is the folder of the caller's own attachments, and `home` is the node's.
    pub fn may_attach(&self, file: &Path, received: Option<&Path>, home: &Path) -> Result<()> {
        self.not_from_device("attach this machine's files")?;
        let Some(own) = self.confinement() else { return Ok(()) };
        let is_plain = !file.components().any(|part| part == Component::ParentDir);
        // If the caller's folder includes the node's home, other threads' files in there are still off
        // limits.
        let is_the_nodes =
            file.starts_with(home) && (own.folder == home || !own.folder.starts_with(home));
        let folders = [Some(own.folder.as_path()).filter(|_| !is_the_nodes), received];
        if is_plain && folders.into_iter().flatten().any(|folder| file.starts_with(folder)) {
            return Ok(());
        }
        Err(Error::denied(format!(
            "{}, a caller attaches only files that are in its own folder",
            self.why_confined()
        ))
        .help("name a file in your folder, or ask your user to send this one"))
    }

    /// A caller fetches only to where it could write without asking. `file` has its links resolved.
    pub fn may_fetch_to(&self, file: &Path, home: &Path) -> Result<()> {
        let (claims, ask) = (self.claims(), "ask your user to run `envlink get`");
        if claims.interaction == InteractionMode::Plan
            || claims.ceilings.narrowest() == Some(RuntimeMode::ApprovalRequired)
        {
            return Err(Error::denied(
                "a fetch writes files, which this caller may not do without approval",
            )
            .help(ask));
        }
        let is_free = |own: &Place| {
            self.may_attach(file, None, home).is_ok()
                && file
                    .strip_prefix(&own.folder)
                    .is_ok_and(|path| !crate::protected::includes(path))
        };
        match self.confinement().is_none_or(is_free) {
            true => Ok(()),
            false => Err(Error::denied(format!(
                "{}, a caller fetches only into its own folder, and no file that configures a tool",
                self.why_confined()
            ))
            .help(ask)),
        }
    }

    /// To open a port on this machine is as much as to run a command.
    pub fn may_listen(&self) -> Result<()> {
        self.not_from_device("forward a port")?;
        self.may_write()?;
        match self.confinement().is_none() && self.claims().interaction != InteractionMode::Plan {
            true => Ok(()),
            false => Err(Error::denied(format!(
                "{}, a caller cannot forward a port",
                self.why_confined()
            ))
            .help("ask your user to run `envlink forward`")),
        }
    }

    /// Whether it may reach `port` on this machine's loopback.
    pub fn may_connect(&self, host: &Host, port: u16) -> Result<()> {
        let Some(Guest { peer, grant }) = self.guest() else { return self.may_listen() };
        self.may_write()?;
        let ceilings = self.claims().ceilings.and(Source::EnvironmentPolicy, host.max_runtime_mode);
        if ceilings.narrowest() == Some(RuntimeMode::FullAccess)
            || grant.allow_ports.contains(&port)
        {
            return Ok(());
        }
        // The option replaces the list.
        let options = Vec::from_iter(
            grant.allow_ports.iter().chain([&port]).map(|port| format!("--allow-port {port}")),
        );
        Err(Error::denied(format!(
            "below full-access, the link's grant has to list the port {port}"
        ))
        .help(format!(
            "that machine's owner can run `envlink access {} {}`",
            peer.label,
            options.join(" ")
        )))
    }

    /// A worktree gets a whole repository. So a caller that is confined to its `project`, or to code
    /// that a link sent, may send only a repository within that. `top` is the top of its checkout.
    pub fn may_send_checkout(&self, top: &Path, project: Option<&Path>) -> Result<()> {
        let Some(own) = self.confinement() else { return Ok(()) };
        let boundary = own.worktree.as_ref().map(|site| site.top.as_path()).or(project);
        match boundary.is_none_or(|boundary| top.starts_with(boundary)) {
            true => Ok(()),
            false => Err(Error::denied(
                format!("the caller's project is only a part of its repository, and {} it cannot send the rest", self.why_confined()),
            )
            .help("work in a project's folder as it is, with shared isolation, or attach the files")),
        }
    }

    /// In a sandbox or below `full-access`, a thread or client sees and starts work only in its own project.
    pub(crate) fn confinement(&self) -> Option<&Place> {
        let place = match self {
            Self::Owner | Self::Device { .. } | Self::Link { .. } => return None,
            Self::Client { place, .. } => place,
            Self::Thread { thread, .. } => &thread.place,
        };
        let is_narrow = self.claims().ceilings.narrowest() != Some(RuntimeMode::FullAccess);
        (is_narrow || self.is_sandboxed()).then_some(place)
    }

    pub(crate) fn why_confined(&self) -> &'static str {
        if self.is_sandboxed() { "in a sandbox" } else { "below full-access" }
    }

    /// What limits this actor wherever it acts.
    pub(crate) fn claims(&self) -> Claims {
        let free = Claims::default();
        let mut claims = match self {
            Self::Owner | Self::Device { .. } => free,
            Self::Client { access, .. } => Claims {
                ceilings: free.ceilings.and(Source::ClientApproval, access.mode()),
                ..free
            },
            Self::Thread { thread, origin, .. } => Claims {
                ceilings: free.ceilings.and(Source::ParentThread, thread.modes.runtime),
                interaction: thread.modes.interaction,
                thread_id: Some(thread.id.clone()),
                depth: thread.lineage.depth,
                path: (origin.iter().map(|guest| &guest.peer).chain(&thread.lineage.path).cloned())
                    .collect(),
                root: Some(thread.lineage.root.thread_id.clone()),
                ancestors: thread.lineage.ancestors.clone(),
                sandboxed: thread.sandboxed,
            },
            Self::Link { claims, .. } => claims.clone(),
        };
        let link = self.guest().and_then(|guest| guest.grant.access.mode());
        claims.ceilings = claims.ceilings.and(Source::LinkAccess, link);
        claims
    }
}

/// The claims made for an owner, whom nothing limits.
impl Default for Claims {
    fn default() -> Self {
        let (ceilings, interaction) = (Ceilings::default(), InteractionMode::Default);
        Self {
            ceilings,
            interaction,
            thread_id: None,
            depth: 0,
            path: Vec::new(),
            ancestors: Vec::new(),
            root: None,
            sandboxed: false,
        }
    }
}

impl Caller {
    pub fn thread_id(&self) -> Option<&ThreadId> {
        match self {
            Self::Thread(id) => Some(id),
            _ => None,
        }
    }
}

/// Names the actor in the audit log and in notes.
impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Owner => f.write_str("the owner"),
            Self::Device { name, .. } => write!(f, "device \"{name}\""),
            Self::Client { id, .. } => write!(f, "client \"{}\"", id.name),
            Self::Thread { thread, .. } => write!(f, "thread {}", thread.id),
            Self::Link { guest, claims } => {
                claims.thread_id.iter().try_for_each(|thread| write!(f, "thread {thread} on "))?;
                write!(f, "\"{}\"", guest.peer.label)?;
                let source = claims.path.last();
                source
                    .iter()
                    .try_for_each(|source| write!(f, " (for \"{}\", it says)", source.label))
            }
        }
    }
}
