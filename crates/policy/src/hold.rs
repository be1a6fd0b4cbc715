//! Rechecks an existing thread against the current limits, which may be narrower than when it began.

use crate::{
    Asked, Ceilings, Code, Error, Guest, Host, InteractionMode, Offer, OwnerPermit, Place,
    ProviderId, Result, RuntimeMode, Source, ThreadFacts, resolve,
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
pub fn hold(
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

fn ceilings(thread: &ThreadFacts, origin: Option<&Guest>, host: &Host) -> Result<Ceilings> {
    let ceilings = Ceilings::default().and(Source::EnvironmentPolicy, host.max_runtime_mode);
    let Some(guest) = origin else { return Ok(ceilings) };
    check_grant_covers(guest, &thread.place, &thread.provider)?;
    match guest.grant.access.mode() {
        Some(mode) => Ok(ceilings.and(Source::LinkAccess, mode)),
        None => Err(Error::denied("the link has read-only access, so nothing of its can run")),
    }
}

/// Refuses a place or a provider that the grant leaves out.
pub(crate) fn check_grant_covers(
    guest: &Guest,
    place: &Place,
    provider: &ProviderId,
) -> Result<()> {
    let (grant, label) = (&guest.grant, &guest.peer.label);
    let ask =
        |option: String| format!("that machine's owner can run `envlink access {label} {option}`");
    if !grant.covers(place) {
        return Err(Error::denied("the link's grant does not cover this project"));
    }
    if !grant.covers_provider(provider) {
        let message = format!("the link's grant does not cover the provider \"{provider}\"");
        // The option replaces the list.
        let all = grant.providers.iter().flatten().chain([provider]);
        let options: Vec<_> = all.map(|name| format!("--provider {name}")).collect();
        return Err(Error::denied(message).help(ask(options.join(" "))));
    }
    let checkout =
        place.project.as_ref().filter(|name| !name.is_scratch() && place.worksite.is_none());
    if let Some(project) = checkout.filter(|_| grant.worktree_only) {
        let message = format!("the link's grant keeps it out of the checkout of \"{project}\"");
        return Err(Error::denied(message)
            .help(format!("use a worktree, or {}", ask("--no-worktree-only".to_owned()))));
    }
    Ok(())
}
