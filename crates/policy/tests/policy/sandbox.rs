//! A sandbox is a ceiling: whatever it starts is in one, on every machine.

use envlink_policy::RuntimeMode::*;
use envlink_policy::*;
use jiff::Timestamp;

use crate::fixtures::*;

fn in_scratch(offer: &Offer) -> Start<'_> {
    let place = Place { folder: "scratch/child".into(), ..place("scratch") };
    Start { place, ..request(Asked::default(), None, offer) }
}

fn sandboxed_thread() -> Actor {
    thread(ThreadFacts { sandboxed: true, place: place("scratch"), ..facts("me", FullAccess) })
}

#[test]
fn what_a_sandbox_or_its_link_starts_is_in_a_sandbox_and_never_in_a_checkout() {
    let (host, offer) = (host(None), offer(RuntimeMode::ALL));
    let grant = Grant { sandbox: Some(Sandbox::default()), ..Grant::new(Access::FullAccess) };
    let link = Actor::Link { guest: guest(grant), claims: Claims::default() };
    for (caller, across) in
        [(sandboxed_thread(), None), (sandboxed_thread(), Some(Access::FullAccess)), (link, None)]
    {
        assert!(delegate(&caller, across, &host, in_scratch(&offer)).unwrap().thread().sandboxed);
        let in_checkout = delegate(&caller, across, &host, request(Asked::default(), None, &offer));
        assert_eq!(in_checkout.unwrap_err().code, Code::CapabilityDenied);
    }
}

#[test]
fn asking_for_a_sandbox_raises_the_owners_default_and_no_ceiling() {
    let offer = offer(RuntimeMode::ALL);
    let mode = |actor, ceiling| {
        let permit = start(&actor, &host(ceiling), Start { sandbox: true, ..in_scratch(&offer) });
        permit.unwrap().thread().modes.runtime
    };
    assert_eq!(mode(Actor::Owner, None), FullAccess);
    assert_eq!(mode(Actor::Owner, Some(Auto)), Auto);
    let link = Actor::Link {
        guest: guest(Grant::new(Access::ApprovalRequired)),
        claims: Claims::default(),
    };
    assert_eq!(mode(link, None), ApprovalRequired);
}

#[test]
fn a_sandbox_sends_nothing_to_a_version_that_has_none() {
    // As 0.1.0 sends them when it pairs.
    let sent = r#"{"grant": {"access": "full-access", "projects": null, "providers": null, "approvals": "here",
        "see": "own", "maxRunning": null, "expiresAt": null, "onward": false, "worktreeOnly": false,
        "newRepos": false}, "maxRuntimeMode": null, "knownAs": "laptop"}"#;
    let (link, terms) =
        (link(&host(None), Access::FullAccess).0, serde_json::from_str(sent).unwrap());
    assert!(forward(&Actor::Owner, &link, &terms, None).is_ok());
    assert_eq!(
        forward(&sandboxed_thread(), &link, &terms, None).unwrap_err().code,
        Code::SandboxUnavailable
    );
}

#[test]
fn a_sandbox_is_not_lifted_or_configured_by_accident() {
    let changed = |grant: Grant, change| grant.changed(change, Timestamp::UNIX_EPOCH);
    let (plain, none) = (Grant::new(Access::FullAccess), GrantChange::default);
    assert!(changed(plain.clone(), GrantChange { gpu: Some(true), ..none() }).is_err());

    let lent = changed(plain, GrantChange { sandbox: Some(true), ..none() }).unwrap();
    assert!(lent.worktree_only);
    assert!(changed(lent.clone(), GrantChange { worktree_only: Some(false), ..none() }).is_err());
    assert!(changed(lent.clone(), GrantChange { sandbox: Some(false), ..none() }).is_err());
    let lifted =
        changed(lent, GrantChange { sandbox: Some(false), access: Some(Access::Auto), ..none() });
    assert_eq!(lifted.unwrap().sandbox, None);
}
