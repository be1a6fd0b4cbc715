//! Whether a caller may start a thread here, or send a request over a link.

use crate::escalation::Via;
use crate::resolve::within;
use crate::{
    Access, Actor, Asked, Claims, Code, Error, Host, Limit, Lineage, LinkRef, Offer, Place,
    Preference, Resolution, Result, RuntimeMode, Source, Terms, ThreadFacts, ThreadId, ThreadRef,
    limits, resolve, words,
};

words! {
    /// How a new thread is related to whoever started it.
    Relation, "a relation" {
        /// A child: its result goes to the caller, and the caller's stop reaches it.
        Delegated = "delegated",
        /// A top-level thread that only remembers who launched it.
        Launched = "launched",
    }
}

/// A thread that someone wants started on this machine.
#[derive(Debug)]
pub struct Start<'a> {
    pub id: ThreadId,
    pub relation: Relation,
    pub asked: Asked,
    /// Its caller asks for a sandbox. One that is bound to a sandbox gets it either way.
    pub sandbox: bool,
    pub place: Place,
    pub project_default: Option<RuntimeMode>,
    pub offer: &'a Offer,
}

/// Permission to create exactly this thread.
#[derive(Debug)]
pub struct StartPermit {
    thread: ThreadFacts,
    limited_by: Vec<Limit>,
}

impl StartPermit {
    pub fn thread(&self) -> &ThreadFacts {
        &self.thread
    }

    pub fn limited_by(&self) -> &[Limit] {
        &self.limited_by
    }
}

/// Permission to put a request on a link, with the claims that must go with it.
#[derive(Debug)]
pub struct ForwardPermit(pub(crate) Claims);

impl ForwardPermit {
    /// Refuses work from a sandbox for a machine that would not know what that means.
    pub fn check_sandbox(&self, link: &LinkRef, terms: &Terms) -> Result<()> {
        if !self.0.sandboxed || terms.knows_sandboxes {
            return Ok(());
        }
        let cause = format!("\"{}\" runs an older version of envlink", link.label);
        Err(link
            .not_sent(Error::no_sandbox(&cause).help(format!("upgrade envlink on {}", link.label))))
    }

    /// For stopping a task that was sent over the link, or fetching its changes. Neither widens
    /// anything, and both must go through whatever has become of the caller since.
    pub fn for_own_task() -> Self {
        Self(Claims::default())
    }

    pub fn into_claims(self) -> Claims {
        self.0
    }
}

/// Decides a start on the machine that would run it, for local and remote callers alike.
pub fn start(actor: &Actor, host: &Host, request: Start<'_>) -> Result<StartPermit> {
    let Start { id, relation, asked, sandbox, place, project_default, offer } = request;
    actor.may_write()?;
    actor.may_direct("start tasks")?;
    if actor.confinement().is_some_and(|own| {
        !own.includes(&place) && (own.project.is_none() || own.project != place.project)
    }) {
        let message =
            format!("{}, a caller starts work only in its own project", actor.why_confined());
        return Err(Error::denied(message).help("leave the project out"));
    }
    let sandboxed = sandbox || actor.needs_sandbox();
    // Whatever is planted in a person's checkout runs later, outside the sandbox.
    let is_parents =
        actor.is_sandboxed() && actor.confinement().is_some_and(|own| own.top() == place.top());
    if sandboxed && !is_parents && !place.is_made_for(&id) {
        return Err(Error::denied("a sandbox works on a copy of the code, and never in a checkout")
            .help("run it from your own clone of the repository, with a worktree, or, if that is granted, name the project \"scratch\""));
    }
    if let Some(guest) = actor.guest() {
        guest.grant.check(&guest.peer.label, &place, &offer.provider)?;
    }
    let Claims { depth, mut ancestors, .. } = actor.claims();
    let depth = depth.saturating_add(1);
    limits::DEPTH.check((depth as usize).max(ancestors.len()).max(actor.path().len()))?;
    let Resolution { modes, limited_by } =
        actor.resolve_for(sandboxed, host, asked, project_default, offer)?;

    let starter = actor.thread_ref(host);
    match relation {
        Relation::Delegated => drop(ancestors.splice(..0, starter.clone())),
        Relation::Launched => ancestors.clear(),
    }
    let lineage = Lineage {
        path: actor.path().to_vec(),
        ancestors,
        delegated_from: starter.clone().filter(|_| relation == Relation::Delegated),
        launched_by: starter.filter(|_| relation == Relation::Launched),
        link_origin: actor.guest().map(|guest| guest.peer.environment_id.clone()),
        root: actor.root().unwrap_or_else(|| ThreadRef {
            environment_id: host.environment_id.clone(),
            thread_id: id.clone(),
        }),
        depth,
    };
    let provider = offer.provider.clone();
    Ok(StartPermit {
        thread: ThreadFacts { id, place, provider, modes, lineage, sandboxed },
        limited_by,
    })
}

impl Actor {
    /// Runs the resolver with every ceiling that binds this actor on `host`.
    pub fn resolve(
        &self,
        host: &Host,
        asked: Asked,
        project_default: Option<RuntimeMode>,
        offer: &Offer,
    ) -> Result<Resolution> {
        self.resolve_for(false, host, asked, project_default, offer)
    }

    fn resolve_for(
        &self,
        sandboxed: bool,
        host: &Host,
        asked: Asked,
        project_default: Option<RuntimeMode>,
        offer: &Offer,
    ) -> Result<Resolution> {
        let Claims { ceilings, interaction, .. } = self.claims();
        let ceilings = ceilings.and(Source::EnvironmentPolicy, host.max_runtime_mode);
        let default = match (project_default, self) {
            (Some(mode), _) => Some(Preference::Project(mode)),
            (None, Self::Owner | Self::Device { .. }) if sandboxed => Some(Preference::Unasked),
            (None, Self::Owner | Self::Device { .. }) => Some(Preference::Supervised),
            (None, _) => None,
        };
        let via = Via { from: self.guest(), to: None };
        resolve(asked, &ceilings, interaction, default, offer).map_err(|error| via.reword(error))
    }
}

/// Decides, on the caller's machine, whether a request that writes may cross `link`. If it starts a
/// thread, `starts` has the modes that it names.
///
/// The far side decides again from its own grant. This check avoids sending requests that it is known
/// to refuse.
pub fn forward(
    actor: &Actor,
    link: &LinkRef,
    terms: &Terms,
    starts: Option<Asked>,
) -> Result<ForwardPermit> {
    actor.may_write().map_err(|error| link.not_sent(error))?;
    let claims = forward_read(actor, link)?.into_claims();
    if starts.is_some() {
        actor.may_direct("start tasks")?;
    }
    forward_claims(claims, link, terms, starts)
        .map_err(|error| Via { from: actor.guest(), to: Some((link, terms)) }.reword(error))
}

/// Decides whether a task may go to a link that is yet to be chosen. Returns the claims for
/// [`forward_claims`], which decides for each.
pub fn forward_to_any(actor: &Actor, asked: Asked) -> Result<Claims> {
    actor.may_write()?;
    actor.may_direct("start tasks")?;
    check_onward(actor, "another machine")?;
    let claims = actor.claims();
    limits::DEPTH.check(claims.depth as usize + 1)?;
    within(asked, &claims.ceilings, claims.interaction)
        .map_err(|error| Via { from: actor.guest(), to: None }.reword(error))?;
    Ok(claims)
}

/// The part of [`forward`] that depends on the link, for a caller that has passed the rest.
pub fn forward_claims(
    claims: Claims,
    link: &LinkRef,
    terms: &Terms,
    starts: Option<Asked>,
) -> Result<ForwardPermit> {
    let permit = ForwardPermit(claims);
    permit.check_sandbox(link, terms)?;
    if link.access == Access::ReadOnly {
        return Err(link.read_only(terms));
    }
    if let Some(asked) = starts {
        let claims = &permit.0;
        let ceilings = (claims.ceilings.clone())
            .and(Source::LinkAccess, link.access.mode())
            .and(Source::EnvironmentPolicy, terms.max_runtime_mode);
        limits::DEPTH
            .check(claims.depth as usize + 1)
            .and_then(|()| within(asked, &ceilings, claims.interaction))
            .map_err(|error| link.refused_start(terms, error))?;
    }
    Ok(permit)
}

/// Decides whether a request that only reads may cross `link`.
pub fn forward_read(actor: &Actor, link: &LinkRef) -> Result<ForwardPermit> {
    check_onward(actor, format_args!("\"{}\"", link.label))
        .map_err(|error| error.link(link.clone()))?;
    Ok(ForwardPermit(actor.claims()))
}

fn check_onward(actor: &Actor, to: impl std::fmt::Display) -> Result<()> {
    let Some(guest) = actor.guest().filter(|guest| !guest.grant.onward) else { return Ok(()) };
    let from = &guest.peer.label;
    let message =
        format!("this work came over the link from \"{from}\", which may not go onward to {to}");
    Err(Error::new(Code::CapabilityDenied, message)
        .help(format!("ask this machine's owner to run `envlink access {from} --onward`")))
}
