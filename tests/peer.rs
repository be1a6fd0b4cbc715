//! A peer that speaks the protocol directly, and so checks nothing before it sends.

use envlink_api::status::Failure;
use envlink_api::{Call, Deliver, Greeting, Headers, Part, Subscribe};
use envlink_crypto::random;
use envlink_lifecycle::{PeerCommand, Receipt, TaskSpec, Work};
use envlink_mesh::oauth::{self, ClientInfo, IssuedToken, LinkBack, PairingError};
use envlink_mesh::{Dialer, Identity, Invite};
use envlink_policy::{Asked, Claims, CommandId, Error, Relation, RuntimeMode, Secret};
use tokio::runtime::Runtime;
use tonic::transport::Channel;

use crate::harness::{Machine, PATIENCE};

pub(crate) struct Peer {
    identity: Identity,
    pub(crate) channel: Channel,
    pub(crate) token: Secret,
    pub(crate) runtime: Runtime,
}

impl Peer {
    /// A new key, which `target` has never heard of.
    pub(crate) fn stranger_to(target: &Machine) -> Self {
        let runtime = Runtime::new().unwrap();
        let identity = Identity::load_or_create(tempfile::tempdir().unwrap().path()).unwrap();
        let dialer = Dialer::new(
            &identity,
            target.id().parse().unwrap(),
            vec![target.address.parse().unwrap()],
        );
        let channel = runtime.block_on(async { dialer.unwrap().channel() });
        Self { identity, channel, token: "none".to_owned().into(), runtime }
    }

    /// Paired as "rogue", by an invite with these options.
    pub(crate) fn paired_with(target: &Machine, options: &str) -> Self {
        let mut peer = Self::stranger_to(target);
        peer.token = peer.redeem(&target.invite(options)).unwrap().token;
        peer
    }

    pub(crate) fn redeem(&self, invite: &str) -> Result<IssuedToken, PairingError> {
        self.redeem_with(invite, None)
    }

    pub(crate) fn redeem_with(
        &self,
        invite: &str,
        link_back: Option<LinkBack>,
    ) -> Result<IssuedToken, PairingError> {
        let (code, label) = (Invite::find(invite).unwrap().code, "rogue".parse().unwrap());
        let introduction = ClientInfo { label, link_back };
        self.block_on(oauth::redeem(self.channel.clone(), self.identity.id(), &introduction, &code))
    }

    pub(crate) fn id(&self) -> String {
        self.identity.id().to_string()
    }

    pub(crate) fn call<C: Call>(&self, request: C) -> Result<C::Reply, Error> {
        let headers = Headers::peer(&self.token, Claims::default());
        self.block_on(request.send(self.channel.clone(), headers)).map_err(refusal)
    }

    pub(crate) fn deliver(&self, command: &PeerCommand) -> Result<Receipt, Error> {
        self.call(Deliver { orders: vec![Part::Known(command.clone())], cursor: 0 })?
            .answers
            .remove(0)
    }

    pub(crate) fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await }).unwrap()
    }
}

pub(crate) fn refusal(failure: Failure) -> Error {
    match failure {
        Failure::Refused(error) => error,
        other => panic!("the call was not answered: {other:?}"),
    }
}

/// The request for the event stream of a peer that waits for nothing.
pub(crate) fn subscription() -> Subscribe {
    Subscribe {
        cursor: 0,
        greeting: Greeting::new(None),
        open_tasks: Vec::new(),
        addresses: Vec::new(),
    }
}

pub(crate) fn peer_command(work: Work) -> PeerCommand {
    PeerCommand {
        id: CommandId::new(Default::default(), random().unwrap()),
        claims: Claims::default(),
        work,
    }
}

/// A peer command that runs `command` in the project "app".
pub(crate) fn shell_command(command: &str, mode: Option<RuntimeMode>) -> PeerCommand {
    let spec = TaskSpec {
        message: command.into(),
        project: Some("app".into()),
        provider: Some("shell".into()),
        asked: Asked { runtime: mode, interaction: None },
        ..TaskSpec::default()
    };
    peer_command(Work::Start {
        relation: Relation::Delegated,
        task_id: random().unwrap().into(),
        spec,
    })
}
