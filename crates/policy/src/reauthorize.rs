//! Rechecks an existing thread against the current limits, which may be narrower than when it began.

use crate::{
    Actor, Asked, Ceilings, Code, Error, Guest, Host, InteractionMode, Modes, Offer, OwnerPermit,
    Result, RuntimeMode, SendPermit, Source, ThreadFacts, resolve,
};

/// Permission to put a thread in this runtime mode.
#[derive(Debug, Clone, Copy)]
pub struct ModePermit(RuntimeMode);

impl ModePermit {
    pub fn mode(self) -> RuntimeMode {
        self.0
    }
}

/// The mode that `thread` may run in now: its own, or the nearest narrower one.
///
/// `origin` is the grant of the link that the thread came from, if it came from one.
pub fn reauthorize(
    thread: &ThreadFacts,
    origin: Option<&Guest>,
    host: &Host,
    offer: &Offer,
) -> Result<ModePermit> {
    let ceiling = ceilings(thread, origin, host)?.narrowest();
    offer.keeps(thread.modes.interaction)?;
    let mode = thread.modes.runtime;
    offer.at_most(ceiling.map_or(mode, |ceiling| ceiling.min(mode))).map(ModePermit)
}

/// The owner sets a thread's mode. The link that it came from and the machine's ceiling still bind.
pub fn set_mode(
    _owner: &OwnerPermit,
    mode: RuntimeMode,
    thread: &ThreadFacts,
    origin: Option<&Guest>,
    host: &Host,
    offer: &Offer,
) -> Result<ModePermit> {
    let asked = Asked { runtime: Some(mode), interaction: Some(thread.modes.interaction) };
    match resolve(asked, &ceilings(thread, origin, host)?, InteractionMode::Default, None, offer) {
        Ok(resolution) => Ok(ModePermit(resolution.modes.runtime)),
        Err(error) if error.code == Code::RuntimeModeEscalationDenied => {
            Err(error.help("choose a narrower mode, or raise that ceiling first"))
        }
        Err(error) => Err(error),
    }
}

/// Permission to take a thread out of plan mode, into these modes.
#[derive(Debug, Clone, Copy)]
pub struct ProceedPermit(Modes);

impl ProceedPermit {
    pub fn modes(self) -> Modes {
        self.0
    }
}

/// The thread gets no more than its own runtime mode, which its machine's owner may have set, and no more than
/// `actor` could give a new task.
pub fn proceed(
    _send: &SendPermit,
    actor: &Actor,
    host: &Host,
    thread: &ThreadFacts,
    offer: &Offer,
) -> Result<ProceedPermit> {
    if thread.modes.interaction != InteractionMode::Plan {
        return Err(
            Error::invalid("that thread is not in plan mode").help("send it a plain message")
        );
    }
    let asked = Asked { runtime: None, interaction: Some(InteractionMode::Default) };
    Ok(ProceedPermit(actor.resolve(host, asked, Some(thread.modes.runtime), offer)?.modes))
}

fn ceilings(thread: &ThreadFacts, origin: Option<&Guest>, host: &Host) -> Result<Ceilings> {
    let ceilings = Ceilings::default().and(Source::EnvironmentPolicy, host.max_runtime_mode);
    let Some(guest) = origin else { return Ok(ceilings) };
    if guest.grant.sandbox.is_some() && !thread.sandboxed {
        return Err(Error::denied(
            "the link's work now runs in a sandbox, and this thread began outside one",
        )
        .help("start a new task"));
    }
    guest.grant.check(&guest.peer.label, &thread.place, &thread.provider)?;
    match guest.grant.access.mode() {
        Some(mode) => Ok(ceilings.and(Source::LinkAccess, mode)),
        None => Err(Error::denied("the link has read-only access, so its threads cannot run")),
    }
}
