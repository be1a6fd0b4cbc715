//! One line links two machines, and an invite links no more than that.

use envlink_mesh::oauth::PairingError;
use envlink_policy::Rejection;
use serde_json::json;

use crate::harness::*;
use crate::peer::{Peer, shell_command};

#[test]
fn piping_an_invite_into_link_pairs_two_machines() {
    let (laptop, target) = (Machine::start("laptop"), Machine::start("box"));
    let invite =
        target.run("invite --access auto-accept-edits --approvals caller --project app").exited(0);
    assert_eq!(invite.stdout.lines().count(), 1, "the invite is alone on standard output");
    assert_says!(invite.stderr, "that person can approve anything");
    assert_says!(invite.stderr, "you pay");

    let linked = laptop.pipe("link -", &invite.bytes).exited(0);
    assert_eq!(
        linked.stdout,
        "Linked to \"box\" with auto-accept-edits access. You answer its approvals here.\n"
    );
    assert_has!(laptop.json("links"), {
        "environmentId": laptop.id(),
        "links": [{
            "environmentId": target.id(), "label": "box", "access": "auto-accept-edits",
            "status": "reachable", "addresses": [target.address], "expiresAt": null, "lastError": null,
        }],
        "grants": [],
    });
    assert_has!(target.json("links"), {
        "links": [],
        "grants": [{
            "environmentId": laptop.id(), "label": "laptop", "access": "auto-accept-edits",
            "projects": ["app"], "providers": null, "approvals": "caller", "see": "own", "onward": false,
        }],
    });
    assert_eq!(
        each(&target.json("audit")["entries"], "action"),
        ["project_changed", "invited", "paired"]
    );
}

#[test]
fn an_invite_works_after_a_chat_window_a_wrapped_terminal_or_powershell() {
    let (laptop, target) = (Machine::start("laptop"), Machine::start("box"));
    let trips: [fn(&str) -> Vec<u8>; 3] = [
        |invite| format!("here you go: `{invite}` (15 min!)").into(),
        |invite| invite.as_bytes().chunks(40).collect::<Vec<_>>().join(&b"\r\n  "[..]),
        |invite| {
            format!("\u{feff}{invite}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect()
        },
    ];
    for trip in trips {
        let invite = trip(target.invite("--access auto").trim());
        assert_has!(laptop.pipe("link - --json", &invite).exited(0).json(), { "status": "reachable" });
    }
}

#[test]
fn an_invite_without_an_access_level_lists_the_levels() {
    assert_says!(Machine::start("box").fails(2, "invite")["help"], "--access with read-only,");
}

#[test]
fn a_bad_invite_gets_one_clear_error_and_changes_nothing() {
    let (laptop, target) = (Machine::start("laptop"), Machine::start("box"));
    let expired = target.json("invite --access auto --valid-for 1ms");
    let good = target.invite("--access auto");
    let mistyped =
        format!("{}{}{}", &good[..60], if &good[60..61] == "a" { "b" } else { "a" }, &good[61..]);

    for (invite, status, code, message) in [
        (mistyped.as_str(), 2, "invalid_request", "the invite is mistyped or damaged"),
        (&good[..70], 2, "invalid_request", "the invite is cut short"),
        ("hello", 2, "invalid_request", "that is not an invite: an invite begins with envlink1"),
        (text(&expired["invite"]), 3, "pairing_rejected", "this invite has expired or was closed"),
        (
            &laptop.invite("--access auto"),
            2,
            "invalid_request",
            "this is this machine's own invite",
        ),
    ] {
        assert_has!(laptop.fails(status, &format!("link {invite}")), { "code": code, "message": message });
        assert_has!(laptop.json("links"), { "links": [], "grants": [] });
        assert_has!(target.json("links"), { "grants": [] });
    }
    laptop.ok(&format!("link {good}"));
}

#[test]
fn a_used_invite_works_for_nobody_and_leaves_the_link_alone() {
    let (laptop, target, third) =
        (Machine::start("laptop"), Machine::start("box"), Machine::start("third"));
    let link = format!("link {}", target.invite("--access full-access"));
    laptop.ok(&link);
    for machine in [&laptop, &third] {
        assert_has!(machine.fails(3, &link), { "code": "pairing_rejected", "message": "this invite has already been used" });
    }
    assert_eq!(laptop.ok(&format!("run {ON_BOX} 'echo linked'")), "linked\n");
}

#[test]
fn of_two_machines_that_redeem_one_invite_at_once_one_is_linked() {
    let (one, other, target) =
        (Machine::start("one"), Machine::start("other"), Machine::start("box"));
    let link = format!("link {} --grant auto", target.invite("--access auto --mutual"));
    let mut ends =
        [&one, &other].map(|it| (it, it.spawn(&link))).map(|(it, link)| (it, link.finish()));
    ends.sort_by_key(|(_, end)| end.status);
    let [(winner, won), (loser, lost)] = ends;
    won.exited(0);
    assert_says!(lost.exited(3).stderr, "this invite has already been used");
    assert_has!(loser.json("links"), { "links": [], "grants": [] });
    let only = json!([{ "environmentId": winner.id() }]);
    assert_has!(target.json("links"), { "links": only, "grants": only });
}

#[test]
fn only_the_same_key_may_repeat_a_redemption_whose_answer_was_lost() {
    let target = Machine::start("box");
    let (mut peer, thief) = (Peer::stranger_to(&target), Peer::stranger_to(&target));
    let invite = target.invite("--access full-access");
    let is_used =
        |peer: &Peer| matches!(peer.redeem(&invite), Err(PairingError::Rejected(Rejection::Used)));

    peer.redeem(&invite).unwrap();
    assert!(is_used(&thief));
    peer.token = peer.redeem(&invite).unwrap().token;
    peer.deliver(&shell_command("true", None)).unwrap();
    assert!(is_used(&peer), "the token has been used, so its answer was not lost");
}

#[test]
fn an_invite_outlasts_an_attempt_at_the_wrong_address() {
    let (laptop, target, other) =
        (Machine::start("laptop"), Machine::start("box"), Machine::start("other"));
    let invite = target.invite("--access auto");
    let error = laptop.fails(4, &format!("link {invite} --address {}", other.address));
    assert_has!(error, { "code": "link_identity_mismatch" });

    let both = format!("link {invite} --address {} --address {}", other.address, target.address);
    assert_has!(laptop.json(&both), { "label": "box", "status": "reachable" });
}

#[test]
fn labels_are_this_machines_own_and_unique() {
    let (laptop, first) = linked("--access full-access");
    let (second, third) = (Machine::start("box"), Machine::start("box"));
    assert_has!(laptop.link_to(&second, "--access full-access"), { "label": "box-2" });

    let invite = third.invite("--access auto");
    assert_says!(
        laptop.fails(2, &format!("link {invite} --as BOX"))["message"],
        "is already named"
    );
    assert_has!(laptop.json(&format!("link {invite} --as mini")), { "label": "mini" });

    for (peer, machine) in [("box", &first), ("box-2", &second), (&second.id()[..10], &second)] {
        let task = laptop.json(&format!("run --on {peer} --provider shell true"));
        assert_eq!(task["remoteChild"]["environmentId"], json!(machine.id()));
    }
}

#[test]
fn no_peer_gets_this_machines_own_label() {
    let (here, there) = (Machine::start("box"), Machine::start("box"));
    let invite = there.invite("--access full-access");
    assert_says!(here.fails(2, &format!("link {invite} --as BOX"))["message"], "itself is named");
    assert_has!(here.json(&format!("link {invite}")), { "label": "box-2" });
    assert_has!(there.json("links")["grants"], [{ "label": "box-2" }]);
    let task = here.json("run --on box --provider shell --mode full-access true");
    assert_has!(task, { "remoteChild": null });
}

#[test]
fn the_demo_tells_the_whole_story_and_cleans_up() {
    let mut machine = Machine::new("any");
    machine.env.push(("TMPDIR".into(), machine.path("app").display().to_string()));
    let story = machine.ok("demo");
    for line in [
        "laptop$ ssh box envlink invite --access approval-required | envlink link -",
        "box$ envlink approve",
        " an uncommitted edit\n+and-a-line-from-box",
        "Hello from a file that only box has.",
        "error: the link to \"box\" was approved with approval-required access",
    ] {
        assert_says!(story, line);
    }
    assert_eq!(std::fs::read_dir(machine.path("app")).unwrap().count(), 0);
    assert!(!machine.path("home").exists());
}

#[test]
fn a_malformed_form_gets_the_error_that_oauth_prescribes() {
    use axum::http::Request;
    use tower::ServiceExt;
    let target = Machine::start("box");
    let peer = Peer::stranger_to(&target);
    for path in ["/oauth/token", "/oauth/revoke"] {
        let request =
            Request::post(path).header("content-type", "application/x-www-form-urlencoded");
        let request = request.body(tonic::body::Body::new(String::from("grant_type=x"))).unwrap();
        let answer = peer.block_on(peer.channel.clone().oneshot(request)).unwrap();
        assert_eq!(answer.status(), 400);
        let body =
            peer.block_on(axum::body::to_bytes(axum::body::Body::new(answer.into_body()), 1_000));
        assert_has!(serde_json::from_slice::<serde_json::Value>(&body.unwrap()).unwrap(), { "error": "invalid_request" });
    }
}
