//! One invite can link both ways, and a pairing that is cut off anywhere ends in one honest state.

use envlink_mesh::oauth::LinkBack;

use crate::fault_proxy::{Fault, FaultProxy};
use crate::harness::*;
use crate::peer::{Peer, shell_command, subscription};

const MUTUAL: &str = "--access full-access --mutual";

fn machines() -> (Machine, Machine) {
    (Machine::start("laptop"), Machine::start("box"))
}

#[track_caller]
fn assert_runs_on(caller: &Machine, peer: &str) {
    assert_eq!(caller.ok(&format!("run --on {peer} --provider shell 'echo ran'")), "ran\n");
}

#[test]
fn one_invite_links_both_ways_and_each_owner_decides_their_own_side() {
    let (laptop, target) = machines();
    let invite = target.run(&format!("invite {MUTUAL}")).exited(0);
    assert_says!(invite.stderr, "with --grant ACCESS to also give this machine access there");
    let linked =
        laptop.pipe("link - --grant approval-required --project app", &invite.bytes).exited(0);
    assert_says!(
        linked.stdout,
        "Linked to \"box\" with full-access access.\n\"box\" has approval-required access here:"
    );
    assert_eq!(linked.stderr, "");

    assert_has!(laptop.json("links"), {
        "links": [{ "label": "box", "access": "full-access", "status": "reachable" }],
        "grants": [{ "label": "box", "access": "approval-required", "projects": ["app"], "used": true }],
    });
    assert_has!(target.json("links"), {
        "links": [{ "label": "laptop", "access": "approval-required", "addresses": [laptop.address] }],
        "grants": [{ "label": "laptop", "access": "full-access", "projects": null }],
    });
    assert_runs_on(&laptop, "box");
    target.link_has("status", "reachable");
    let refusal =
        target.fails(3, "run --on laptop --project app --provider shell --mode full-access true");
    assert_says!(refusal["help"], "envlink access box full-access");

    laptop.ok("revoke box");
    target.link_has("status", "revoked");
    assert_runs_on(&laptop, "box");
}

#[test]
fn a_grant_that_has_been_given_says_when_it_ends() {
    let (laptop, target) = machines();
    let linked = laptop.ok(&format!("link {} --grant auto --expires 2d", target.invite(MUTUAL)));
    assert_says!(linked, "The access ends in 2 days.");
}

#[test]
fn a_mutual_invite_alone_lets_nobody_in() {
    let (laptop, target) = machines();
    let link = laptop.link_to(&target, MUTUAL);
    assert_says!(link["note"], "without --grant \"box\" has no access here");
    assert_has!(laptop.json("links"), { "grants": [] });
    assert_has!(target.json("links"), { "links": [] });
}

#[test]
fn a_grant_that_cannot_be_given_leaves_the_invite_unused() {
    let (laptop, target) = machines();
    let (plain, mutual) = (target.invite("--access auto"), target.invite(MUTUAL));
    for (invite, options, status, says) in [
        (&plain, "--grant auto", 2, "this invite is not mutual"),
        (&mutual, "--project app", 2, "so they need --grant"),
        (&mutual, "--own-address laptop", 2, "so they need --grant"),
        (&mutual, "--grant auto --own-address a:b", 2, "is not an address"),
        (&mutual, "--grant auto --project typo", 3, "typo"),
    ] {
        assert_says!(laptop.fails(status, &format!("link {invite} {options}"))["message"], says);
        assert_has!(laptop.json("links"), { "links": [], "grants": [] });
        assert_has!(target.json("links"), { "links": [], "grants": [] });
    }
    laptop.ok(&format!("link {mutual} --grant auto"));
}

#[test]
fn a_link_back_is_taken_only_with_a_mutual_invite() {
    for (options, links) in [("--access auto", 0), (MUTUAL, 1)] {
        let target = Machine::start("box");
        let mut peer = Peer::stranger_to(&target);
        let terms = peer.redeem(&target.invite("--access auto")).unwrap().issuer_info.terms;
        let offer = LinkBack { token: "mine".to_owned().into(), terms, addresses: Vec::new() };
        peer.token = peer.redeem_with(&target.invite(options), Some(offer)).unwrap().token;
        let mut news = peer.call(subscription()).unwrap();
        peer.block_on(futures::StreamExt::next(&mut news)).unwrap().unwrap();
        assert_eq!(list(&target.json("links")["links"]).len(), links);
    }
}

#[test]
fn when_the_answer_is_lost_nothing_is_half_linked_and_the_same_command_finishes_it() {
    for (grant, dies) in ["", "--grant full-access"]
        .into_iter()
        .flat_map(|grant| ["nobody", "laptop", "box"].map(|dies| (grant, dies)))
    {
        let (mut laptop, mut target) = machines();
        let proxy = FaultProxy::to(&target);
        proxy.set(Some(Fault::LoseAnswers));
        let link = format!("link {} --address {} {grant}", target.invite(MUTUAL), proxy.address);
        let attempt = laptop.spawn(&link);
        eventually(|| target.json("links"), |links| list(&links["grants"]).len() == 1);
        match dies {
            "nobody" => proxy.cut(),
            "laptop" => (laptop.kill(), laptop.serve()).1,
            _ => (target.kill(), target.serve()).1,
        }
        attempt.finish().exited(4);
        assert_has!(laptop.json("links"), { "links": [], "grants": [] });
        assert_has!(target.json("links"), { "links": [], "grants": [{ "used": false }] });
        assert_says!(target.ok("links"), "not used yet");

        proxy.set(None);
        laptop.ok(&link);
        assert_runs_on(&laptop, "box");
        match grant {
            "" => assert_has!(target.json("links"), { "links": [], "grants": [{ "used": true }] }),
            _ => assert_runs_on(&target, "laptop"),
        }
        let audit = target.json("audit");
        assert_eq!(
            each(&audit["entries"], "action").iter().filter(|it| **it == "paired").count(),
            1
        );
    }
}

#[test]
fn once_the_answer_is_stored_both_directions_come_up_whoever_dies() {
    let (mut laptop, mut target) = machines();
    let proxy = FaultProxy::to(&target);
    proxy.set(Some(Fault::OneMore));
    let link =
        format!("link {} --address {} --grant full-access", target.invite(MUTUAL), proxy.address);
    let linked = laptop.json(&link);
    assert_has!(linked, { "status": "unreachable", "grant": { "used": false } });
    assert_says!(linked["note"], "\"box\" has not reached this machine yet");

    laptop.kill();
    target.kill();
    proxy.set(None);
    target.serve();
    laptop.serve();
    target.link_has("status", "reachable");
    assert_runs_on(&target, "laptop");
    assert_runs_on(&laptop, "box");
}

#[test]
fn linking_again_disturbs_no_work_in_either_direction_even_if_an_answer_is_lost() {
    let (mut laptop, target) = machines();
    laptop.ok(&format!("link {} --grant full-access", target.invite(MUTUAL)));
    let there = laptop.detach(&format!("{ON_BOX} '{UNTIL_GO}'"));

    let proxy = FaultProxy::to(&target);
    proxy.set(Some(Fault::LoseAnswers));
    let link = format!("link {} --grant full-access", target.invite(MUTUAL));
    let _attempt = laptop.spawn(&format!("{link} --address {}", proxy.address));
    eventually(|| target.json("links"), |links| links["grants"][0]["used"] == false);
    laptop.kill();
    laptop.serve();
    assert_runs_on(&laptop, "box");

    let here = target.detach(&format!("--on laptop --project app --provider shell '{UNTIL_GO}'"));
    target.task_is(&here, "running");
    assert_has!(laptop.json(&link), { "status": "reachable", "grant": { "used": true } });
    [&laptop, &target].iter().for_each(|machine| machine.write("app/go", ""));
    laptop.task_is(&there, "completed");
    target.task_is(&here, "completed");
}

#[test]
fn an_earlier_token_ends_when_the_new_one_is_used_and_never_outlives_a_revocation() {
    let target = Machine::start("box");
    let mut peer = Peer::paired_with(&target, "--access full-access");
    let first = peer.token.clone();
    let second = peer.redeem(&target.invite("--access full-access")).unwrap().token;
    let works = |peer: &mut Peer, token: &envlink_policy::Secret| {
        peer.token = token.clone();
        peer.deliver(&shell_command("true", None)).is_ok()
    };
    assert_eq!([&first, &second, &first].map(|token| works(&mut peer, token)), [true, true, false]);

    target.ok("revoke rogue");
    let third = peer.redeem(&target.invite("--access full-access")).unwrap().token;
    assert_eq!([&second, &third].map(|token| works(&mut peer, token)), [false, true]);
}
