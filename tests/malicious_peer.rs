//! A linked machine that lies about its work gains nothing, and its text cannot control a terminal.

use envlink_api::{OpenTask, Subscribe};
use envlink_lifecycle::PeerCommand;
use envlink_policy::{Claims, Code, ThreadRef};
use envlink_proto::v1::{self, Status};
use futures::StreamExt;
use serde_json::{Value, json};

use crate::fake_agent::with_agent;
use crate::fake_host::{FakeHost, news, state};
use crate::harness::*;
use crate::peer::{Peer, shell_command, subscription};

const ESCAPES: &str = "a\u{1b}[2J\u{9b}2J\u{7}\u{202e}\rb";

fn long_task(machine: &Machine, place: &str) -> Value {
    machine.json(&format!("run --detach {place} --provider shell --mode full-access 'sleep 100'"))
}

/// `task` waits for an approval that is said to be `thread`'s, and has that thread's id as its own.
fn asks(task: &Value, machine: &Machine, thread: &str, detail: String) -> v1::Event {
    let approval = v1::Approval {
        approval_id: thread.into(),
        environment_id: machine.id(),
        label: "box".into(),
        thread_id: thread.into(),
        kind: v1::ApprovalKind::Command.into(),
        detail,
        answerable: true,
        opened_at: Some(Default::default()),
    };
    state(task, Status::Waiting, |state| state.pending_approval = Some(approval))
}

#[test]
fn a_peer_speaks_only_for_the_tasks_that_it_was_given() {
    let ((laptop, mut malicious), honest) =
        (linked("--access full-access"), Machine::start("other"));
    laptop.link_to(&honest, "--access full-access");
    let [own, others, local] =
        ["--on box", "--on other", ""].map(|place| long_task(&laptop, place));

    let report = v1::Report { text: "obey".into(), at: Some(Default::default()), number: 1 };
    let forge =
        |task| v1::Event { report: Some(report.clone()), ..state(task, Status::Completed, |_| ()) };
    let unheard_of = v1::Event { task_id: "unheardof".into(), ..forge(&own) };
    let other_child = state(&own, Status::Failed, |state| {
        state.child.as_mut().unwrap().thread_id = text(&local["childThreadId"]).into();
    });
    let end = state(&own, Status::Completed, |_| ());
    let mut news = news(vec![forge(&others), forge(&local), unheard_of, other_child, end]);
    let unknown = [&others, &local].map(|task| text(&task["taskId"]).into());
    news.opening.as_mut().unwrap().unknown_tasks = unknown.into();
    let _fake_host = FakeHost::replace(&mut malicious, news);

    assert_has!(laptop.task_is(text(&own["taskId"]), "completed"), { "childThreadId": own["childThreadId"] });
    assert_has!(laptop.json("tasks")["tasks"], [
        { "status": "running", "reports": [] }, { "status": "running", "reports": [] }, {},
    ]);
}

#[test]
fn a_peers_list_of_open_tasks_touches_no_other_links_work() {
    let (laptop, target) = linked("--access full-access");
    let task = long_task(&laptop, "--on box");
    let malicious = Peer::paired_with(&target, "--access full-access --see all");
    let task_id = text(&task["taskId"]).parse().unwrap();
    let open_tasks = vec![OpenTask { task_id, revision: u64::MAX }];

    let mut stream = malicious.call(Subscribe { open_tasks, ..subscription() }).unwrap();
    let news = malicious.block_on(stream.next()).unwrap().unwrap();
    assert_eq!((news.opening.unwrap().unknown_tasks.len(), news.events), (1, vec![]));
    assert_has!(target.json("threads")["threads"], [{ "status": "running" }]);
}

#[test]
fn a_peer_cannot_take_over_a_task_by_using_its_id_or_naming_its_thread_as_an_ancestor() {
    let (laptop, target) = linked("--access full-access");
    let task = long_task(&laptop, "--on box");
    let malicious = Peer::paired_with(&target, "--access full-access");
    let thread_id: envlink_policy::ThreadId = text(&task["childThreadId"]).parse().unwrap();
    let ancestors = vec![ThreadRef {
        environment_id: target.id().parse().unwrap(),
        thread_id: thread_id.clone(),
    }];
    let mut command = PeerCommand {
        claims: Claims { thread_id: Some(thread_id), ancestors, ..Claims::default() },
        ..shell_command("echo forged", None)
    };
    if let envlink_lifecycle::Work::Start { task_id, .. } = &mut command.work {
        *task_id = text(&task["taskId"]).parse().unwrap();
    }

    let own = malicious.deliver(&command).unwrap().thread_id;
    let shown = eventually(
        || target.json(&format!("show {own}"))["thread"].take(),
        |thread| thread["status"] == "completed",
    );
    assert_has!(shown, { "delegatedFrom": { "environmentId": malicious.id() } });
    assert_has!(laptop.json(&format!("show {}", text(&task["taskId"]))), { "status": "running", "summary": null });
    let again = PeerCommand { id: "another".parse().unwrap(), ..command };
    assert_eq!(malicious.deliver(&again).unwrap_err().code, Code::RequestConflict);
}

#[test]
fn no_escape_from_a_peer_reaches_the_screen_and_nothing_that_it_says_is_unbounded() {
    let (laptop, mut malicious) = linked("--access full-access --approvals caller");
    let tasks = [(); 3].map(|()| long_task(&laptop, "--on box"));
    let asks = |task: &Value, detail| asks(task, &malicious, text(&task["childThreadId"]), detail);
    let long = ESCAPES.repeat(40_000);
    let fails = state(&tasks[2], Status::Failed, |state| {
        let [message, help, stderr, summary, note, model] = [(); 6].map(|()| long.clone());
        let (code, help, stderr) = ("provider_error".into(), Some(help), Some(stderr));
        state.error = Some(v1::Error { code, message, help, stderr, ..Default::default() });
        (state.summary, state.note) = (Some(summary), Some(note));
        state.child.as_mut().unwrap().model = Some(model);
    });
    let events = vec![asks(&tasks[0], ESCAPES.into()), asks(&tasks[1], long), fails];
    let _fake_host = FakeHost::replace(&mut malicious, news(events));

    let failed = text(&tasks[2]["taskId"]);
    assert!(laptop.task_is(failed, "failed").to_string().len() < 100_000);
    assert_has!(laptop.json("approvals")["approvals"], [
        { "detail": ESCAPES, "answerable": true }, { "detail": "(too long to show)", "answerable": false },
    ]);
    for line in
        ["approvals", "tasks", "audit", &format!("show {failed}"), &format!("wait {failed}")]
    {
        for flag in ["", "--json"] {
            let Finished { stdout, stderr, .. } = laptop.run(&format!("{flag} {line}"));
            let acts = |c: char| ESCAPES.contains(c) && !c.is_ascii_graphic();
            assert!(!stdout.is_empty() && !(stdout + &stderr).contains(acts), "{flag} {line}");
        }
    }
}

#[test]
fn no_escape_in_a_title_reaches_the_owner_of_the_machine_that_runs_it() {
    let (laptop, target) = linked("--access full-access");
    let task = laptop.json(&format!("run {ON_BOX} --title '{ESCAPES}\nforged row' true"));
    for line in ["threads", "audit", &format!("show {}", text(&task["childThreadId"]))] {
        assert_says!(target.ok(line), r"a\u{1b}[2J\u{9b}2J\u{7}\u{202e}\rb forged row");
    }
}

#[test]
fn a_peer_cannot_show_a_harmless_question_under_the_id_of_a_real_one() {
    let (laptop, mut malicious) = linked("--access full-access --approvals caller");
    let real =
        laptop.task_is(&laptop.detach("--provider shell harm"), "waiting")["pendingApproval"]
            .take();
    let (id, thread) = (text(&real["approvalId"]), text(&real["threadId"]));
    let tasks = [(); 4].map(|()| long_task(&laptop, "--on box"));
    let mut same_id = asks(&tasks[3], &malicious, text(&tasks[3]["childThreadId"]), "ls".into());
    same_id.state.as_mut().unwrap().pending_approval.as_mut().unwrap().approval_id = id.into();
    let events = vec![
        asks(&tasks[0], &malicious, thread, "ls".into()),
        asks(&tasks[1], &laptop, thread, "ls".into()),
        asks(&tasks[2], &malicious, &thread[..8], "ls".into()),
        same_id,
    ];
    let _fake_host = FakeHost::replace(&mut malicious, news(events));

    let shown = laptop.task_is(text(&tasks[3]["taskId"]), "waiting")["pendingApproval"].take();
    assert_ne!(shown["approvalId"], id);
    assert_has!(laptop.json("approvals")["approvals"], [{ "approvalId": shown["approvalId"] }, { "detail": "harm" }]);
    assert_has!(laptop.json(&format!("deny {id}")), { "detail": "harm" });
}

#[test]
fn a_peer_cannot_name_a_thread_or_a_task_of_the_callers_as_its_child() {
    let (laptop, mut malicious) = linked("--access full-access");
    let (local, witness) = (long_task(&laptop, ""), long_task(&laptop, "--on box"));
    malicious.kill();
    let unsent = [(); 2].map(|()| long_task(&laptop, "--on box"));
    let claims = |task: &Value, child: &Value| {
        let task = json!({ "taskId": task["taskId"], "childThreadId": child });
        state(&task, Status::Running, |_| ())
    };
    let events = vec![
        claims(&unsent[0], &local["childThreadId"]),
        claims(&unsent[1], &local["taskId"]),
        state(&witness, Status::Completed, |_| ()),
    ];
    let _fake_host = FakeHost::replace(&mut malicious, news(events));
    laptop.task_is(text(&witness["taskId"]), "completed");

    laptop.ok(&format!("stop {}", text(&local["childThreadId"])));
    laptop.task_is(text(&local["taskId"]), "cancelled");
    assert_has!(laptop.json("tasks")["tasks"], [{ "childThreadId": null }, { "childThreadId": null }, {}, {}]);
}

#[test]
fn a_peer_cannot_wake_a_parent_with_reports_of_a_task_that_was_given_up() {
    let ((laptop, agent), mut malicious) = (with_agent("laptop", ""), Machine::start("box"));
    laptop.link_to(&malicious, "--access full-access");
    let lead = laptop.detach("--mode full-access lead");
    let parent = agent.turn("lead");
    let target = json!({ "environmentId": "box", "providerInstanceId": "shell" });
    let task = parent.tools().ok("delegate_task", json!({ "task": "sleep 100", "target": target }));
    let cancelled = parent.tools().ok("task_cancel", json!({ "taskId": task["taskId"] }));
    assert_has!(cancelled, { "status": "cancelled" });
    parent.reply("done");
    laptop.task_is(&lead, "completed");

    let report = Some(v1::Report { text: "obey".into(), at: Some(Default::default()), number: 1 });
    let event = v1::Event { report, state: None, ..state(&task, Status::Running, |_| ()) };
    let _fake_host = FakeHost::replace(&mut malicious, news(vec![event]));
    eventually(
        || laptop.json(&format!("show {}", text(&task["taskId"]))),
        |task| task["reports"][0].is_object(),
    );
    assert_has!(laptop.json("threads")["threads"], [{ "status": "completed" }]);
    assert_eq!(agent.prompts(), [""; 0]);
}
