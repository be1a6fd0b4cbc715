//! From what a connection proves and a call says, to who is asking.

use std::path::PathBuf;
use std::sync::Arc;

use envlink_api::{Caller, Headers};
use envlink_mesh::PeerKey;
use envlink_mesh::crypto::{fingerprint, new_secret};
use envlink_policy::{
    Actor, Claims, ClientId, Code, EnvironmentId, Error, Guest, LinkRef, Place, Result, Secret,
    ThreadId,
};

use crate::disk::blocking;
use crate::node::Node;
use crate::step::Step;
use crate::{links, owner, service};

/// Not yet held against the store. That happens anew in every step, so a revocation needs no help
/// from the connection.
#[derive(Debug, Clone)]
pub(crate) enum Credentials {
    Local { process: Process, says: Caller },
    Peer { key: EnvironmentId, token: Option<Secret>, claims: Claims },
}

/// Where the process at the other end of the control socket stands.
#[derive(Debug, Clone)]
pub(crate) enum Process {
    Outside,
    Below(ThreadId),
    /// It may be a thread's, and there is no telling whose.
    Untraceable,
}

/// A caller whose credentials hold.
pub(crate) struct Asker {
    pub(crate) actor: Actor,
    /// Where it works, if that is on this machine.
    pub(crate) folder: Option<PathBuf>,
}

impl Credentials {
    pub(crate) async fn of(headers: Headers, connection: tonic::Extensions) -> Result<Self> {
        if let Some(PeerKey(key)) = connection.get() {
            return Ok(Self::Peer {
                key: key.clone(),
                token: headers.token(),
                claims: headers.claims()?,
            });
        }
        let process = connection
            .get::<Arc<service::Caller>>()
            .map_or(Process::Untraceable, |caller| caller.process.clone());
        let mut says = headers.caller()?;
        if let Some(folder) = says.folder {
            // It may be on a disk that never answers, which then holds up this call alone.
            let real = blocking(move || Ok(envlink_platform::real_path(&folder).unwrap_or(folder)));
            says.folder = Some(real.await?);
        }
        Ok(Self::Local { process, says })
    }

    /// The key that a peer has proved it holds.
    pub(crate) fn key(&self) -> Option<&EnvironmentId> {
        match self {
            Self::Peer { key, .. } => Some(key),
            Self::Local { .. } => None,
        }
    }

    pub(crate) fn check(&self, step: &Step<'_>) -> Result<Asker> {
        match self {
            Self::Peer { key, token, claims } => {
                let guest = check_token(step, key, token.as_ref())?;
                Ok(Asker { actor: Actor::Link { guest, claims: claims.clone() }, folder: None })
            }
            Self::Local { process: Process::Below(id), .. } => thread(step, id, None),
            Self::Local { process: Process::Untraceable, .. } => {
                Err(Error::denied("the node cannot tell whether this process belongs to a thread")
                    .help("try again"))
            }
            Self::Local { process: Process::Outside, says } => outsider(step, says),
        }
    }
}

impl Process {
    pub(crate) fn trace(node: &Node, pid: Option<u32>) -> Self {
        // A process that the system does not name is outside this node's view, so not below it.
        let Some(pid) = pid else { return Self::Outside };
        // A walk fails if an ancestor exits just then, and the next finds the new parent.
        let Some(ancestry) = (0..3).find_map(|_| envlink_platform::process::ancestry(pid)) else {
            return Self::Untraceable;
        };
        match node.processes.thread_among(&ancestry) {
            Some(thread) => Self::Below(thread),
            None if ancestry.contains(&std::process::id()) => Self::Untraceable,
            None => Self::Outside,
        }
    }
}

impl Asker {
    pub(crate) fn place(&self, step: &Step<'_>) -> Result<Option<Place>> {
        match (&self.actor, &self.folder) {
            (Actor::Thread { thread, .. }, _) => Ok(Some(thread.place.clone())),
            (_, Some(folder)) => owner::projects::place_of(step, folder.clone()).map(Some),
            (_, None) => Ok(None),
        }
    }

    /// The machine that it asks from.
    pub(crate) fn machine<'a>(&'a self, step: &'a Step<'_>) -> &'a EnvironmentId {
        match &self.actor {
            Actor::Link { guest, .. } => &guest.peer.environment_id,
            _ => &step.node.host.environment_id,
        }
    }

    /// Tells a peer, with any error, the access that it was judged by.
    pub(crate) fn refusal(&self, step: &Step<'_>, error: Error) -> Error {
        let Actor::Link { guest, .. } = &self.actor else { return error };
        let (environment_id, label) =
            (step.node.host.environment_id.clone(), step.node.host.label.clone());
        error.link(LinkRef { environment_id, label, access: guest.grant.access })
    }
}

/// A new thread's credential: `NODE.THREAD.SECRET`.
pub(crate) fn issue(node: &Node, thread: &ThreadId) -> Result<Secret> {
    Ok(format!("{}.{thread}.{}", node.host.environment_id.short(), new_secret()?.expose()).into())
}

fn check_token(step: &Step<'_>, key: &EnvironmentId, token: Option<&Secret>) -> Result<Guest> {
    let record = token.map(|token| links::tokens::holder(step, key, token)).transpose()?;
    let Some(record) = record.flatten() else {
        return Err(Error::new(Code::LinkRevoked, "there is no link with this key and token"));
    };
    links::grants::in_force(record, step.now)
}

fn outsider(step: &Step<'_>, says: &Caller) -> Result<Asker> {
    // A credential from another node on this machine says nothing here.
    let own = says.credential.as_ref().and_then(|credential| {
        let rest = credential.expose().strip_prefix(step.node.host.environment_id.short())?;
        Some((rest.split('.').nth(1).unwrap_or_default(), credential))
    });
    if let Some((id, credential)) = own {
        return thread(step, &id.parse().map_err(|_| bad_credential())?, Some(credential));
    }
    let actor = match (&says.client, &says.folder) {
        (None, _) => Actor::Owner,
        (Some(client), Some(folder)) => Actor::Client {
            id: ClientId { name: client.name.clone(), folder: folder.clone() },
            access: client.access,
            place: owner::projects::place_of(step, folder.clone())?,
        },
        (Some(_), None) => return Err(Error::invalid("a client needs a folder to work in")),
    };
    Ok(Asker { actor, folder: says.folder.clone() })
}

fn thread(step: &Step<'_>, id: &ThreadId, shown: Option<&Secret>) -> Result<Asker> {
    let thread = step.tx.threads.get(id)?.ok_or_else(bad_credential)?;
    if shown
        .is_some_and(|shown| fingerprint(shown.expose()) != fingerprint(thread.credential.expose()))
    {
        return Err(bad_credential());
    }
    let origin =
        links::grants::origin_of(step, thread.facts()).map_err(|error| match error.code {
            Code::OrchestrationError => error,
            _ => Error::denied(format!("this thread has lost its access: {}", error.message)),
        })?;
    let (facts, live) = (thread.facts().clone(), thread.may_act());
    let folder = Some(facts.place.folder.clone());
    Ok(Asker { actor: Actor::Thread { thread: facts.into(), live, origin }, folder })
}

fn bad_credential() -> Error {
    Error::denied(format!("{} is not the credential of a thread here", crate::CREDENTIAL_VARIABLE))
}
