//! Work stays within the access that was approved, and a refusal says which limit it met.

use envlink_policy::{Code, RuntimeMode};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;
use crate::peer::{Peer, shell_command};

#[test]
fn a_mode_above_the_links_access_is_refused_with_nothing_sent() {
    let (laptop, target) = linked("--access approval-required");
    let (audit, id) = (target.json("audit"), target.id());

    // A node that is stopped answers nothing, so the refusal cannot have come from there.
    target.node().signal(Signal::STOP);
    let error = laptop.fails(3, &format!("run {ON_BOX} --mode auto 'touch ran'"));
    let shown = laptop.run(&format!("run {ON_BOX} --mode full-access true")).exited(3);
    target.node().signal(Signal::CONT);

    assert_eq!(
        error,
        json!({
            "code": "runtime_mode_escalation_denied",
            "message": "the link to \"box\" was approved with approval-required access, so a task there cannot run in auto",
            "help": "leave runtimeMode out to stay within the link's access, or on box run `envlink access laptop auto`",
            "retryable": false,
            "requested": "auto",
            "limits": [{ "source": "link_access", "mode": "approval-required" }],
            "link": { "environmentId": id, "label": "box", "access": "approval-required" },
        })
    );
    assert_says!(shown.stderr, "\nhelp: leave the mode out to stay within the link's access");

    // Commands keep their sequence, so anything that was sent would be there before this.
    laptop.detach(&format!("{ON_BOX} true"));
    let entries = target.json("audit")["entries"].take();
    assert_eq!(list(&entries).len(), list(&audit["entries"]).len() + 1);
    assert_eq!(each(&target.json("threads")["threads"], "title"), ["true"]);
    assert_eq!(list(&laptop.json("tasks")["tasks"]).len(), 1);
    assert!(each(&laptop.json("audit")["entries"], "action").contains(&"refused"));
}

#[test]
fn a_peer_that_skips_its_own_check_is_refused_in_the_same_words() {
    let target = Machine::start("box");
    let honest = Machine::start("rogue");
    honest.link_to(&target, "--access approval-required");
    let mut expected = honest.fails(3, &format!("run {ON_BOX} --mode full-access true"));
    expected["help"] = text(&expected["help"]).replace("rogue", "rogue-2").into();

    let mut peer = Peer::stranger_to(&target);
    let issued = peer.redeem(&target.invite("--access approval-required")).unwrap();
    peer.token = issued.token;
    let refusal =
        peer.deliver(&shell_command("touch ran", Some(RuntimeMode::FullAccess))).unwrap_err();
    let link = refusal.link.clone().unwrap();
    assert_eq!(json!(link.refused_start(&issued.issuer_info.terms, refusal)), expected);

    assert_has!(target.json("threads"), { "threads": [] });
    let audit = target.json("audit");
    assert_has!(list(&audit["entries"]).last().unwrap(), { "action": "refused", "code": "runtime_mode_escalation_denied" });
}

#[test]
fn a_task_queued_under_old_terms_is_refused_by_the_far_side_in_the_same_words() {
    let (mut laptop, mut target) = linked("--access full-access");
    let line = format!("{ON_BOX} --mode full-access 'touch ran'");
    target.kill();
    laptop.link_has("status", "unreachable");
    let id = laptop.detach(&line);
    laptop.kill();

    target.serve();
    target.ok("access laptop auto");
    laptop.serve();
    assert_eq!(laptop.task_is(&id, "failed")["error"], laptop.fails(3, &format!("run {line}")));
    assert!(!target.path("app/ran").exists());
}

#[test]
fn while_the_link_is_down_a_refusal_says_that_it_rests_on_what_was_last_known() {
    let (laptop, mut target) = linked("--access auto");
    target.kill();
    laptop.link_has("status", "unreachable");
    assert_says!(
        laptop.fails(3, &format!("run {ON_BOX} --mode full-access true"))["message"],
        "last known"
    );
}

#[test]
fn a_machines_own_ceiling_binds_its_links_and_its_owner() {
    let (laptop, target) =
        (Machine::start("laptop"), Machine::with_config("box", "max_runtime_mode = 'auto'"));
    laptop.link_to(&target, "--access full-access");
    let limits = json!([{ "source": "environment_policy", "mode": "auto" }]);
    assert_has!(laptop.fails(3, &format!("run {ON_BOX} --mode full-access true")), { "limits": limits, "link": { "label": "box" } });
    assert_has!(target.fails(3, "run --provider shell --mode full-access true"), { "limits": limits });
}

#[test]
fn a_mode_that_is_left_out_steps_down_and_one_that_is_named_does_not() {
    let (laptop, target) = linked("--access auto");
    assert_has!(laptop.json(&format!("run {ON_BOX} --dry-run true")), {
        "runtimeMode": "approval-required",
        "limitedBy": [{ "source": "link_access", "mode": "auto" }, { "source": "provider", "mode": "approval-required" }],
    });
    let said = laptop.ok(&format!("run {ON_BOX} --dry-run true"));
    assert_says!(said, "with approval-required, limited by what the provider offers.");
    let error = laptop.fails(3, &format!("run {ON_BOX} --mode auto true"));
    assert_has!(error, { "code": "runtime_mode_unsupported", "link": { "label": "box" } });
    assert_says!(error["message"], "it offers approval-required and full-access");
    assert_has!(laptop.fails(3, &format!("run {ON_BOX} --plan true")), { "code": "interaction_mode_unsupported" });
    assert_has!(target.json("threads"), { "threads": [] });
    assert_has!(laptop.json("tasks"), { "tasks": [] });
}

#[test]
fn a_projects_default_narrows_an_inherited_mode_only() {
    let (laptop, target) = linked("--access full-access");
    target.ok("project add ../app --default-mode approval-required");
    assert_has!(laptop.json(&format!("run {ON_BOX} --dry-run true")), { "runtimeMode": "approval-required" });
    assert_has!(laptop.json(&format!("run {ON_BOX} --mode full-access true")), { "status": "completed" });
}

#[test]
fn a_read_only_link_looks_and_starts_nothing() {
    let (laptop, target) = linked("--access read-only");
    assert_eq!(each(&laptop.json("project list --on box")["projects"], "name"), ["app", "scratch"]);
    let error = laptop.fails(3, &format!("run {ON_BOX} true"));
    assert_has!(error, { "code": "capability_denied", "link": { "label": "box", "access": "read-only" } });

    let refusal =
        Peer::paired_with(&target, "--access read-only").deliver(&shell_command("true", None));
    assert_eq!(refusal.unwrap_err().code, Code::CapabilityDenied);
}

#[test]
fn the_cli_below_a_thread_acts_as_that_thread_whatever_its_environment_says() {
    let machine = Machine::start("box");
    // It detaches, loses its parent, and drops every trace of the thread from its environment.
    let script = format!(
        "( env -i {} --home {} --json invite --access full-access > denied & ); {UNTIL_GO}",
        ENVLINK,
        machine.path("home").display()
    );
    machine.detach(&format!("--project app --provider shell --mode full-access '{script}'"));
    let answer: serde_json::Value =
        serde_json::from_str(&machine.await_file("app/denied")).unwrap();
    assert_has!(answer, { "code": "capability_denied", "message": "only the owner of this machine may invite other machines" });
}

#[test]
fn a_links_thread_uses_this_machines_links_only_with_onward() {
    let (laptop, target) = linked("--access full-access");
    let third = Machine::start("third");
    target.link_to(&third, "--access full-access");
    let line = format!("run {ON_BOX} 'envlink run --on third --provider shell \"echo far\"'");
    assert_says!(laptop.run(&line).exited(1).stderr, "may not go onward to \"third\"");
    assert_has!(third.json("threads"), { "threads": [] });

    target.ok("access laptop --onward");
    assert_eq!(laptop.ok(&line), "far\n");
}

#[test]
fn delegation_without_end_stops_at_the_limit_on_depth_also_back_and_forth() {
    let (laptop, target) = linked("--access full-access --onward");
    target.link_to(&laptop, "--access full-access --onward");
    for (machine, other) in [(&laptop, "box"), (&target, "laptop")] {
        machine.write(
            "app/again",
            &format!("envlink run --on {other} --project app --provider shell 'sh again'"),
        );
    }
    assert_says!(
        laptop.run(&format!("run {ON_BOX} 'sh again'")).exited(1).stderr,
        "the limit is 4 levels of delegation depth"
    );
    assert_eq!(
        [&laptop, &target].map(|machine| list(&machine.json("threads")["threads"]).len()),
        [2, 2]
    );
}
