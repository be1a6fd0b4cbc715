//! The machines and callers that the tests are played with: "laptop" calls "box".

use envlink_policy::*;

pub(crate) fn host(max_runtime_mode: Option<RuntimeMode>) -> Host {
    Host { environment_id: [2; 32].into(), label: "box".parse().unwrap(), max_runtime_mode }
}

pub(crate) fn guest(grant: Grant) -> Guest {
    let peer = PeerRef { environment_id: [1; 32].into(), label: "laptop".parse().unwrap() };
    Guest { peer, grant }
}

pub(crate) fn place(project: &str) -> Place {
    Place { project: Some(project.parse().unwrap()), folder: project.into(), worktree: None }
}

pub(crate) fn facts(id: &str, runtime: RuntimeMode) -> ThreadFacts {
    let id: ThreadId = id.parse().unwrap();
    let lineage = Lineage {
        delegated_from: None,
        launched_by: None,
        link_origin: None,
        path: vec![],
        ancestors: vec![],
        root: ThreadRef { environment_id: [2; 32].into(), thread_id: id.clone() },
        depth: 1,
    };
    let modes = Modes { runtime, interaction: InteractionMode::Default };
    ThreadFacts {
        id,
        place: place("app"),
        provider: "agent".parse().unwrap(),
        modes,
        lineage,
        sandboxed: false,
    }
}

pub(crate) fn thread(facts: ThreadFacts) -> Actor {
    Actor::Thread { thread: Box::new(facts), live: true, origin: None }
}

pub(crate) fn client(access: Access) -> Actor {
    let id = ClientId { name: "claude".parse().unwrap(), folder: "app".into() };
    Actor::Client { id, access, place: place("app") }
}

pub(crate) fn offer(runtime_modes: &[RuntimeMode]) -> Offer {
    Offer { provider: "agent".parse().unwrap(), runtime_modes: runtime_modes.to_vec(), plan: true }
}

pub(crate) fn request(asked: Asked, default: Option<RuntimeMode>, offer: &Offer) -> Start<'_> {
    let (id, relation) = ("child".parse().unwrap(), Relation::Delegated);
    Start {
        id,
        relation,
        asked,
        sandbox: false,
        place: place("app"),
        project_default: default,
        offer,
    }
}

/// The link to `host` as the laptop knows it.
pub(crate) fn link(host: &Host, access: Access) -> (LinkRef, Terms) {
    let link =
        LinkRef { environment_id: host.environment_id.clone(), label: host.label.clone(), access };
    let known_as = "laptop".parse().unwrap();
    (
        link,
        Terms {
            grant: Grant::new(access),
            max_runtime_mode: host.max_runtime_mode,
            known_as,
            knows_sandboxes: true,
        },
    )
}

/// Starts a thread on `host` as the nodes do: over a link with this access if there is one.
pub(crate) fn delegate(
    caller: &Actor,
    access: Option<Access>,
    host: &Host,
    request: Start<'_>,
) -> Result<StartPermit> {
    let Some(access) = access else { return start(caller, host, request) };
    let (link, terms) = link(host, access);
    let claims = forward(caller, &link, &terms, Some(request.asked))?.into_claims();
    start(&Actor::Link { guest: guest(terms.grant), claims }, host, request)
}
