//! From what a connection proves and a call says, to who is asking.

use std::ops::Deref;
use std::path::PathBuf;

use envlink_api::Caller;
use envlink_crypto::{fingerprint, new_secret};
use envlink_policy::{
    Actor, Claims, ClientId, Code, EnvironmentId, Error, Guest, LinkRef, Place, Secret, ThreadId,
};
use envlink_store::{DeviceRecord, GrantRecord};

use crate::effect::Topic;
use crate::failure::{CatchRefusal, Result, refuse};
use crate::txn::Txn;
use crate::{grants, projects};

/// They are checked again in every transaction, so a revocation needs no help from the connection.
#[derive(Debug, Clone)]
pub enum Credentials {
    Local { process: Process, says: Caller },
    Peer { key: EnvironmentId, token: Option<Secret>, claims: Claims },
}

/// Whose process is at the other end of the control socket.
#[derive(Debug, Clone)]
pub enum Process {
    Outside,
    Below(ThreadId),
    /// The system does not name it, and it has not shown the owner's token.
    Unnamed,
    /// It may be a thread's, and the node cannot tell whose.
    Untraceable,
}

/// A caller whose credentials are valid.
pub struct Authenticated {
    pub actor: Actor,
    /// Where it works, if that is on this machine.
    pub(crate) folder: Option<PathBuf>,
    /// It is the owner, who sees the answer as it comes.
    pub is_attended: bool,
}

impl Deref for Authenticated {
    type Target = Actor;

    fn deref(&self) -> &Actor {
        &self.actor
    }
}

impl Credentials {
    /// The node's own, for what its command line asked of it.
    pub fn owner() -> Self {
        Self::Local { process: Process::Outside, says: Caller::default() }
    }

    pub fn may_be_thread(&self) -> bool {
        matches!(self, Self::Local { process, says } if matches!(process, Process::Below(_)) || says.credential.is_some())
    }

    /// The key that a peer has proved it holds.
    pub fn key(&self) -> Option<&EnvironmentId> {
        match self {
            Self::Peer { key, .. } => Some(key),
            Self::Local { .. } => None,
        }
    }
}

pub(crate) fn authenticate(txn: &Txn<'_>, credentials: &Credentials) -> Result<Authenticated> {
    match credentials {
        Credentials::Peer { key, token, claims } => {
            let record = token.as_ref().map(|token| grant_of(txn, key, token)).transpose()?;
            let record = record.flatten().ok_or_else(|| {
                Error::new(Code::LinkRevoked, "there is no link with this key and token")
            })?;
            Ok(Authenticated::link(grants::in_force(record, txn.now)?, claims.clone()))
        }
        Credentials::Local { process: Process::Below(id), .. } => thread(txn, id, None),
        Credentials::Local { process: Process::Outside, says } => outsider(txn, says),
        Credentials::Local { process: Process::Unnamed, says } => by_credential(txn, says)?
            .ok_or_else(|| {
                let help =
                    "send the content of state/owner-token in the node's home, as the CLI does";
                Error::denied(
                    "the node cannot see this process, which has not proved that it is the owner's",
                )
                .help(help)
                .into()
            }),
        Credentials::Local { process: Process::Untraceable, .. } => refuse(
            Error::denied("the node cannot tell whether this process belongs to a thread")
                .help("try again"),
        ),
    }
}

/// The grant that this key and token stand for, in force or not.
pub(crate) fn grant_of(
    txn: &Txn<'_>,
    key: &EnvironmentId,
    token: &Secret,
) -> Result<Option<GrantRecord>> {
    let hash = fingerprint(token.expose());
    let matches = |record: &GrantRecord| {
        record.token_hash == hash || record.earlier_token_hashes.contains(&hash)
    };
    Ok(txn.db.peers.grant(key)?.filter(matches))
}

/// The first use of a token shows that it arrived, and so ends the tokens that it replaces.
pub(crate) fn note_token_use(txn: &mut Txn<'_>, credentials: &Credentials) -> Result<()> {
    if let Credentials::Peer { key, token: Some(token), .. } = credentials
        && let Some(record) = txn.db.peers.grant(key)?.filter(|record| !record.token_used)
        && record.token_hash == fingerprint(token.expose())
    {
        let used = GrantRecord { token_used: true, earlier_token_hashes: Vec::new(), ..record };
        txn.db.peers.put_grant(&used)?;
        txn.publish(Topic::Grants);
    }
    Ok(())
}

/// A new thread's credential: `NODE.THREAD.SECRET`.
pub(crate) fn new_credential(txn: &Txn<'_>, thread: &ThreadId) -> Result<Secret> {
    Ok(format!("{}.{thread}.{}", txn.here().short(), new_secret()?.expose()).into())
}

impl Authenticated {
    pub(crate) fn link(guest: Guest, claims: Claims) -> Self {
        Self { actor: Actor::Link { guest, claims }, folder: None, is_attended: false }
    }

    /// Refuses anyone but a linked machine. `what` completes "only a linked machine".
    pub fn peer(&self, what: &str) -> Result<&Guest> {
        match &self.actor {
            Actor::Link { guest, .. } => Ok(guest),
            _ => refuse(Error::denied(format!("only a linked machine {what}"))),
        }
    }

    pub(crate) fn place(&self, txn: &Txn<'_>) -> Result<Option<Place>> {
        match (&self.actor, &self.folder) {
            (Actor::Thread { thread, .. }, _) => Ok(Some(thread.place.clone())),
            (_, Some(folder)) => projects::place_of(txn, folder.clone()).map(Some),
            (_, None) => Ok(None),
        }
    }

    /// The project that it works in.
    pub(crate) fn project(&self, txn: &Txn<'_>) -> Result<Option<envlink_store::Project>> {
        self.place(txn)?.map_or(Ok(None), |place| projects::of_place(txn, &place))
    }

    /// The machine that it asks from.
    pub(crate) fn machine<'a>(&'a self, txn: &Txn<'a>) -> &'a EnvironmentId {
        match &self.actor {
            Actor::Link { guest, .. } => &guest.peer.environment_id,
            _ => txn.here(),
        }
    }

    /// Makes a refusal the answer, which keeps it out of the audit log.
    pub fn unaudited<T>(&self, txn: &Txn<'_>, result: Result<T>) -> Result<Result<T, Error>> {
        Ok(result.catch_refusal()?.map_err(|error| self.with_access(txn, error)))
    }

    /// Tells a peer, with any refusal, the access that it was judged by.
    pub(crate) fn with_access(&self, txn: &Txn<'_>, error: Error) -> Error {
        let Actor::Link { guest, .. } = &self.actor else { return error };
        let (environment_id, label) = (txn.here().clone(), txn.host().label.clone());
        error.link(LinkRef { environment_id, label, access: guest.grant.access })
    }
}

/// The thread whose credential the caller shows, if it shows one.
fn by_credential(txn: &Txn<'_>, says: &Caller) -> Result<Option<Authenticated>> {
    // A credential from another node on this machine says nothing here.
    let own = says.credential.as_ref().and_then(|credential| {
        let rest = credential.expose().strip_prefix(txn.here().short())?;
        Some((rest.split('.').nth(1).unwrap_or_default(), credential))
    });
    own.map(|(id, credential)| {
        thread(txn, &id.parse().map_err(|_| bad_credential())?, Some(credential))
    })
    .transpose()
}

fn outsider(txn: &Txn<'_>, says: &Caller) -> Result<Authenticated> {
    if let Some(thread) = by_credential(txn, says)? {
        return Ok(thread);
    }
    if let Some(token) = &says.device_token {
        return device(txn, token);
    }
    let actor = match (&says.client, &says.folder) {
        (None, _) => Actor::Owner,
        (Some(client), Some(folder)) => Actor::Client {
            id: ClientId { name: client.name.clone(), folder: folder.clone() },
            access: client.access,
            place: projects::place_of(txn, folder.clone())?,
        },
        (Some(_), None) => return refuse(Error::invalid("a client needs a folder to work in")),
    };
    let is_attended = says.attended && matches!(actor, Actor::Owner);
    Ok(Authenticated { actor, folder: says.folder.clone(), is_attended })
}

fn device(txn: &Txn<'_>, token: &Secret) -> Result<Authenticated> {
    let hash = fingerprint(token.expose());
    let is_its =
        |record: &DeviceRecord| record.guesses_left.is_none() && record.secret_hash == hash;
    let Some(DeviceRecord { name, may_start, .. }) = txn.db.devices.all()?.into_iter().find(is_its)
    else {
        let error = Error::new(Code::LinkRevoked, "this device is not paired, or was revoked");
        return refuse(error.help("run `envlink device add` for a code"));
    };
    Ok(Authenticated { actor: Actor::Device { name, may_start }, folder: None, is_attended: false })
}

fn thread(txn: &Txn<'_>, id: &ThreadId, shown: Option<&Secret>) -> Result<Authenticated> {
    let thread = txn.db.threads.get(id)?.ok_or_else(bad_credential)?;
    let hash = |secret: &Secret| fingerprint(secret.expose());
    if shown.is_some_and(|shown| hash(shown) != hash(&thread.credential)) {
        return refuse(bad_credential());
    }
    let origin = grants::origin_of(txn, thread.facts()).catch_refusal()?.map_err(|error| {
        Error::denied(format!("this thread has lost its access: {}", error.message))
    })?;
    let (facts, live) = (thread.facts().clone(), thread.may_act());
    let folder = Some(facts.place.folder.clone());
    Ok(Authenticated {
        actor: Actor::Thread { thread: facts.into(), live, origin },
        folder,
        is_attended: false,
    })
}

fn bad_credential() -> Error {
    Error::denied("ENVLINK_CREDENTIAL is not the credential of a thread here")
}
