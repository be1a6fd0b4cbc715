//! Each machine says what is so of its links: who is there, when they last were, and who ended what.

use jiff::Timestamp;
use serde_json::Value;

use crate::harness::*;
use crate::repository;

fn time(value: &Value) -> Timestamp {
    text(value).parse().unwrap()
}

fn grant(machine: &Machine, wanted: Value) -> Value {
    eventually(|| machine.json("links")["grants"][0].clone(), |grant| has(grant, &wanted))
}

fn audited(machine: &Machine, action: &str) -> Vec<String> {
    let log = machine.json("audit");
    let entries = list(&log["entries"]).iter().filter(|entry| entry["action"] == action);
    entries.map(|entry| text(&entry["message"]).to_owned()).collect()
}

#[test]
fn an_unlink_reaches_a_machine_that_was_down_even_after_a_restart() {
    let (mut laptop, mut target) = linked("--access full-access");
    target.kill();
    laptop.ok("unlink box");
    laptop.kill();
    laptop.serve();
    assert_has!(laptop.json("links"), { "links": [], "unlinking": [{ "label": "box" }] });

    target.serve();
    grant(&target, serde_json::json!({ "status": "revoked", "givenUp": true }));
    eventually(|| laptop.json("links"), |links| list(&links["unlinking"]).is_empty());
}

#[test]
fn linking_again_ends_an_unlink_that_was_still_on_its_way() {
    let (laptop, mut target) = linked("--access full-access");
    let invite = target.invite("--access full-access");
    target.kill();
    laptop.ok("unlink box");
    target.serve();
    laptop.pipe("link -", invite.as_bytes()).exited(0);
    assert_has!(laptop.json("links"), { "unlinking": [] });
    assert_eq!(laptop.ok(&format!("run {ON_BOX} 'echo linked'")), "linked\n");
}

#[test]
fn only_what_has_ended_can_be_forgotten_and_its_threads_stay() {
    let (laptop, target) = linked("--access full-access");
    laptop.ok(&format!("run {ON_BOX} true"));
    assert_has!(target.fails(3, "forget laptop"), { "code": "link_not_found" });
    target.ok("revoke laptop");
    grant(&target, serde_json::json!({ "status": "revoked", "givenUp": false }));
    target.ok("forget laptop");
    assert_has!(target.json("links"), { "grants": [] });
    assert_has!(target.json("threads"), { "threads": [{ "status": "completed" }] });
    assert_has!(laptop.fails(3, "threads --on box"), { "code": "link_revoked" });
}

#[test]
fn an_idle_link_was_last_reached_when_the_node_stopped() {
    let (mut laptop, mut target) = linked("--access full-access");
    let before = Timestamp::now();
    laptop.shut_down();
    target.kill();
    let after = Timestamp::now();
    laptop.serve();
    assert!(
        (before..after).contains(&time(&laptop.link_has("status", "unreachable")["lastReachedAt"]))
    );
}

#[test]
fn a_link_back_that_never_connected_was_never_reached() {
    let (laptop, target) = (Machine::start("laptop"), Machine::start("box"));
    let invite = target.invite("--access read-only --mutual");
    laptop.pipe("link - --grant read-only --own-address 127.0.0.1:1", invite.as_bytes()).exited(0);
    assert_has!(target.link_has("status", "unreachable"), { "lastReachedAt": null });
    assert_says!(target.ok("links"), "never");
}

#[test]
fn a_host_knows_whether_its_caller_is_there_and_when_it_last_was() {
    let (mut laptop, mut target) = linked("--access full-access");
    grant(&target, serde_json::json!({ "connected": true }));
    let before = Timestamp::now();
    laptop.kill();
    let seen = eventually(
        || grant(&target, serde_json::json!({ "connected": false })),
        |own| time(&own["lastSeenAt"]) > before,
    );
    target.kill();
    target.serve();
    assert_eq!(target.json("links")["grants"][0]["lastSeenAt"], seen["lastSeenAt"]);
}

#[test]
fn an_expiry_is_audited_once() {
    let (_laptop, mut target) = linked("--access full-access");
    target.ok("access laptop --expires 50ms");
    eventually(|| audited(&target, "expired"), |entries| !entries.is_empty());
    target.shut_down();
    target.serve();
    target.invite("--access read-only");
    assert_eq!(audited(&target, "expired"), ["the access of \"laptop\" expired"]);
}

#[test]
fn the_owner_is_told_the_real_reason_of_a_refusal_and_the_guest_is_not() {
    let (laptop, target) = linked("--access full-access --project scratch");
    let thread =
        target.json("run --project app --provider shell --mode full-access true")["childThreadId"]
            .clone();
    for project in ["app", "absent"] {
        let refusal =
            laptop.fails(3, &format!("run --on box --project {project} --provider shell true"));
        assert_says!(refusal["message"], format!("there is no project \"{project}\""));
    }
    laptop.fails(3, &format!("show {} --on box", text(&thread)));
    let uncovered = |what: &str| format!("asked for the {what}, which its access does not cover");
    assert_eq!(
        audited(&target, "refused"),
        [
            uncovered("project \"app\""),
            "there is no project \"absent\"".into(),
            uncovered(&format!("thread {thread}"))
        ]
    );
}

#[test]
fn what_a_thread_changed_for_its_hosts_owner_is_collected_on_request() {
    let (laptop, target) = repository::with_clones("--access full-access");
    let task = laptop.json("run --on box --provider shell 'echo one > first'");
    let (id, thread) = (repository::id(&task), text(&task["childThreadId"]));
    target.ok(&format!("send {thread} 'echo two > second'"));
    eventually(
        || target.json(&format!("show {thread}")),
        |shown| shown["thread"]["status"] == "completed",
    );
    assert_has!(laptop.json(&format!("show {id}")), { "changes": { "files": ["first"] } });

    assert_has!(laptop.json(&format!("collect {id}")), { "changes": { "files": ["first", "second"], "branch": task["changes"]["branch"] } });
    laptop.ok(&format!("apply {id}"));
    assert_eq!(laptop.read("work/second"), "two\n");
}

#[test]
fn a_machine_that_has_yet_to_hear_of_an_unlink_is_forgotten_only_with_force() {
    let (laptop, mut target) = linked("--access full-access");
    target.kill();
    laptop.ok("unlink box");
    assert_says!(laptop.fails(3, "forget box")["help"], "--force");
    assert_has!(laptop.json("links"), { "unlinking": [{ "label": "box" }] });
    laptop.ok("forget box --force");
    assert_has!(laptop.json("links"), { "unlinking": [] });
}
