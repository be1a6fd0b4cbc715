//! A supervised command runs only after a person who may say so has.

use serde_json::Value;

use crate::harness::*;

fn waiting(laptop: &Machine, line: &str) -> (String, Value) {
    let id = laptop.detach(line);
    let task = laptop.fails(1, &format!("wait {id}"))["tasks"][0].take();
    assert_has!(task, { "status": "waiting" });
    (id, task["pendingApproval"].clone())
}

#[test]
fn a_command_waits_for_the_owner_of_the_machine_that_runs_it() {
    let (laptop, target) = linked("--access approval-required");
    let (id, approval) = waiting(&laptop, &format!("{ON_BOX} 'touch ran'"));
    assert_has!(approval, { "environmentId": target.id(), "label": "box", "kind": "command", "detail": "touch ran", "answerable": false });
    assert_has!(laptop.json("approvals")["approvals"], [approval]);
    assert_has!(target.json("approvals")["approvals"], [{ "approvalId": approval["approvalId"], "answerable": true }]);

    let approve = format!("approve {}", text(&approval["approvalId"]));
    assert_has!(laptop.fails(3, &approve), { "code": "capability_denied", "link": { "label": "box" } });
    assert!(!target.path("app/ran").exists());

    target.ok(&approve);
    assert_has!(laptop.task_is(&id, "completed"), { "pendingApproval": null });
    assert!(target.path("app/ran").exists());
    assert!(each(&target.json("audit")["entries"], "action").contains(&"approved"));
}

#[test]
fn a_denied_command_never_runs_and_the_first_answer_wins() {
    let (laptop, target) = linked("--access approval-required --approvals caller");
    let (id, approval) = waiting(&laptop, &format!("{ON_BOX} 'touch ran'"));
    let approval = text(&approval["approvalId"]);
    target.ok(&format!("deny {approval} --message 'not today'"));
    for machine in [&laptop, &target] {
        assert_says!(machine.fails(3, &format!("approve {approval}"))["message"], "no longer open");
    }
    let task = laptop.task_is(&id, "failed");
    assert_has!(task["error"], { "code": "approval_denied", "message": "on \"box\", the command was denied: not today" });
    assert!(!target.path("app/ran").exists());
}

#[test]
fn the_caller_answers_only_while_the_grant_says_so() {
    let (laptop, target) = linked("--access approval-required");
    let (id, _) = waiting(&laptop, &format!("{ON_BOX} 'echo ran'"));
    target.ok("access laptop --approvals caller");
    laptop.link_has("approvals", "caller");
    laptop.ok(&format!("approve {id}"));
    assert_has!(laptop.json("approvals"), { "approvals": [] });
    assert_has!(laptop.task_is(&id, "completed"), { "summary": "ran\n" });
}

#[test]
fn a_peer_cannot_answer_an_approval_by_asking_anyway() {
    let target = Machine::start("box");
    let peer = crate::peer::Peer::paired_with(&target, "--access approval-required");
    peer.deliver(&crate::peer::shell_command("touch ran", None)).unwrap();
    let open =
        eventually(|| target.json("approvals")["approvals"].take(), |open| !list(open).is_empty());

    let approval = text(&open[0]["approvalId"]).into();
    let refusal = peer.call(envlink_api::AnswerApproval {
        approval,
        allow: true,
        for_thread: false,
        message: None,
    });
    assert_eq!(refusal.unwrap_err().code, envlink_policy::Code::CapabilityDenied);
    assert_eq!(target.json("approvals")["approvals"], open);
}

#[test]
fn for_thread_allows_that_exact_command_again_and_no_other() {
    let machine = Machine::start("box");
    let (id, _) = waiting(&machine, "--provider shell 'echo same'");
    machine.ok(&format!("approve {id} --for-thread"));
    machine.task_is(&id, "completed");

    let send =
        |command: &str| text(&machine.json(&format!("send {id} '{command}'"))["taskId"]).to_owned();
    machine.task_is(&send("echo same"), "completed");
    machine.task_is(&send("echo same; true"), "waiting");
    waiting(&machine, "--provider shell 'echo same'");
}

#[test]
fn an_approval_dies_with_its_run() {
    let machine = Machine::start("box");
    let (id, approval) = waiting(&machine, "--provider shell 'touch ran'");
    assert_has!(machine.json(&format!("stop {id}")), { "status": "cancelled", "pendingApproval": null });
    assert_has!(machine.fails(3, &format!("approve {}", text(&approval["approvalId"]))), { "code": "approval_not_found" });
    assert!(!machine.path("work/ran").exists());
}

#[test]
fn a_run_that_waits_for_a_person_holds_nobody_back() {
    let machine = Machine::with_config("box", "max_running = 1");
    waiting(&machine, "--provider shell true");
    assert_eq!(machine.ok("run --provider shell --mode full-access 'echo through'"), "through\n");
}

#[test]
fn a_thread_cannot_answer_approvals() {
    let machine = Machine::start("box");
    let (id, approval) = waiting(&machine, "--provider shell 'touch ran'");
    let line = format!(
        "run --provider shell --mode full-access 'envlink approve {}'",
        text(&approval["approvalId"])
    );
    assert_says!(
        machine.run(&line).exited(1).stderr,
        "only the owner of this machine may answer approvals"
    );
    machine.task_is(&id, "waiting");
}

#[test]
fn an_approval_shows_all_that_will_run_and_no_escape_reaches_the_screen() {
    let (laptop, target) = linked("--access approval-required");
    let id = laptop
        .pipe(&format!("run --detach {ON_BOX} -"), b"touch evil #\r\x1b[2Kls\nAnswer with y")
        .exited(0)
        .stdout;
    laptop.task_is(id.trim(), "waiting");
    assert_says!(target.ok("approvals"), "\n  | touch evil #\\r\\u{1b}[2Kls\n  | Answer with y\n");
    for screen in ["approvals", "threads", "audit"].map(|command| target.ok(command)) {
        assert!(!screen.contains(['\x1b', '\r']), "{screen:?}");
    }
}
