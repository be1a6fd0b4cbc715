//! The owner is told once of what waits and what has ended, with no console open.

use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::fake_agent::with_agent;
use crate::harness::*;
use crate::pty::Terminal;

const COMMAND: &str = "[notify]\ncommand = ['sh', '-c', 'cat >> ../told']\n";
const HERE: &str = "--project app --provider shell";

fn lines(machine: &Machine) -> Vec<Value> {
    machine.read("told").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Waits until so many notifications have come, and returns them.
fn told(machine: &Machine, count: usize) -> Value {
    eventually(|| lines(machine), |all| all.len() >= count).into()
}

/// All that has been sent, once a task that ends after all the others has been too.
fn all_told(machine: &Machine) -> Value {
    machine.ok(&format!("run {HERE} --mode full-access --title last true"));
    let mut all = eventually(|| lines(machine), |all| all.iter().any(|own| own["title"] == "last"));
    all.retain(|own| own["title"] != "last");
    all.into()
}

/// A server that takes messages as ntfy does, after it has answered with each of `failures`.
pub(crate) struct Ntfy {
    pub(crate) address: String,
    record: Arc<Mutex<(Vec<StatusCode>, Vec<Value>)>>,
    _runtime: Runtime,
}

impl Ntfy {
    pub(crate) fn start(failures: Vec<StatusCode>) -> Self {
        type Record = State<Arc<Mutex<(Vec<StatusCode>, Vec<Value>)>>>;
        let publish = async |State(record): Record, uri: Uri, headers: HeaderMap, body: String| {
            let (failures, messages) = &mut *record.lock().unwrap();
            failures.pop().unwrap_or_else(|| {
                let header = |name| headers.get(name).map(|value| value.to_str().unwrap().to_owned());
                messages.push(json!({
                    "path": uri.path(), "body": body, "title": header("title"), "click": header("click"),
                    "login": header("authorization"), "all": format!("{uri} {headers:?} {body}"),
                }));
                StatusCode::OK
            })
        };
        let (runtime, record) =
            (Runtime::new().unwrap(), Arc::new(Mutex::new((failures, Vec::new()))));
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let routes = axum::Router::new().fallback(publish).with_state(record.clone());
        runtime.spawn(axum::serve(listener, routes).into_future());
        Self { address, record, _runtime: runtime }
    }

    pub(crate) fn messages(&self, count: usize) -> Value {
        eventually(|| self.record.lock().unwrap().1.clone(), |all| all.len() >= count).into()
    }
}

#[test]
fn a_command_gets_one_line_for_each_event_and_the_text_stays_text() {
    let (laptop, target) = (Machine::with_config("laptop", COMMAND), Machine::start("box"));
    laptop.link_to(&target, "--access approval-required --approvals caller");
    let title = "$(touch ran) \"é\"";
    let id = laptop.detach(&format!("{ON_BOX} --title '{title}' 'exit 3'"));
    let event = |event| json!({ "event": event, "taskId": id, "title": title, "machine": "box", "url": null });
    assert_eq!(told(&laptop, 1), json!([event("waiting")]));
    laptop.ok(&format!("approve {id}"));
    assert_eq!(told(&laptop, 2), json!([event("waiting"), event("failed")]));
    assert!(!laptop.path("home/ran").exists());
}

#[test]
fn children_a_stop_and_a_guests_results_are_not_sent_and_what_the_owner_can_answer_is() {
    let ((machine, agent), guest) = (with_agent("box", COMMAND), Machine::start("guest"));
    guest.link_to(&machine, "--access approval-required");
    let theirs = guest.json(&format!("run --detach {ON_BOX} --title theirs true"));
    assert_has!(told(&machine, 1), [{ "event": "waiting", "taskId": theirs["childThreadId"], "title": "theirs" }]);
    machine.ok(&format!("approve {}", text(&theirs["childThreadId"])));

    let id = machine.detach("--project app --mode approval-required --title lead lead");
    let lead = agent.turn("lead");
    let child = lead.tools().ok(
        "delegate_task",
        json!({ "task": "true", "target": { "providerInstanceId": "shell" } }),
    );
    assert_has!(told(&machine, 2)[1], { "event": "waiting", "taskId": id });
    machine.ok(&format!("approve {}", text(&child["taskId"])));
    machine.task_is(text(&child["taskId"]), "completed");

    let _question = lead.elicits("Which?", json!({ "name": { "type": "string" } }));
    assert_has!(told(&machine, 3)[2], { "event": "waiting", "taskId": id });
    machine.ok(&format!("stop {id}"));
    assert_eq!(list(&all_told(&machine)).len(), 3);
}

#[test]
fn what_a_terminal_shows_is_sent_only_once_that_terminal_is_gone() {
    let (laptop, target) =
        (Machine::with_config("laptop", COMMAND), Machine::with_config("box", COMMAND));
    laptop.link_to(&target, "--access approval-required --approvals caller");
    Terminal::run(&laptop, "exec --project app --mode full-access -- true").exits(0);
    let terminal = Terminal::run(&laptop, &format!("run {ON_BOX} --title watched 'echo asked'"));
    terminal.shows(1, "echo asked");
    assert_eq!([all_told(&laptop), all_told(&target)], [json!([]), json!([])]);

    drop(terminal);
    for machine in [&laptop, &target] {
        assert_has!(told(machine, 2)[1], { "event": "waiting", "title": "watched" });
    }
}

#[test]
fn a_restart_loses_none_and_repeats_none() {
    let (mut laptop, target) = (Machine::with_config("laptop", COMMAND), Machine::start("box"));
    laptop.link_to(&target, "--access approval-required");
    laptop.detach(&format!("{ON_BOX} --title remote true"));
    told(&laptop, 1);
    let cut = laptop.detach(&format!("{HERE} --mode full-access --title cut '{UNTIL_GO}'"));
    laptop.task_is(&cut, "running");
    laptop.shut_down();
    laptop.serve();
    assert_has!(all_told(&laptop), [{ "event": "waiting", "title": "remote" }, { "event": "interrupted", "title": "cut" }]);
}

#[test]
fn a_flood_is_sent_as_a_few_that_count_every_task() {
    let machine = Machine::with_config("laptop", COMMAND);
    let ids = Vec::from_iter(
        (0..40).map(|_| machine.detach(&format!("{HERE} --mode full-access '{UNTIL_GO}'"))),
    );
    machine.write("app/go", "");
    machine.task_is(&ids[39], "completed");
    let count = |own: &Value| {
        text(&own["title"]).strip_suffix(" tasks").map_or(1, |count| count.parse().unwrap())
    };
    let all = eventually(|| lines(&machine), |all| all.iter().map(count).sum::<usize>() == 40);
    assert!(all.len() < 15, "{all:#?}");
}

#[test]
fn ntfy_gets_a_link_and_nothing_of_a_tasks_text_and_is_asked_again_if_it_is_down() {
    let ntfy = Ntfy::start(vec![StatusCode::SERVICE_UNAVAILABLE]);
    let config = format!(
        "[notify]\nntfy = 'http://me:p%40ss@{}/topic/'\n[console]\npublic_url = 'https://box.example'\nlisten = 0",
        ntfy.address
    );
    let machine = Machine::with_config("box", &config);
    let id = machine.detach(&format!("{HERE} 'echo hunter2'"));
    let approval = machine.task_is(&id, "waiting")["pendingApproval"]["approvalId"].clone();
    let click = format!("https://box.example/#/tasks/{id}?approval={}", text(&approval));
    assert_has!(ntfy.messages(1), [{
        "path": "/topic", "title": "Waiting for you", "body": "A task on box", "click": click, "login": "Basic bWU6cEBzcw==",
    }]);
    machine.ok(&format!("approve {id}"));
    ntfy.messages(2);
    machine.ok(&format!("run {HERE} --mode full-access --title 'Nightly é' 'echo hunter2'"));
    let all = ntfy.messages(3);
    assert_has!(all[2], { "title": "Completed", "body": "Nightly é on box" });
    assert!(!all.to_string().contains("hunter2"), "{all:#}");
}

#[test]
fn a_command_that_fails_or_hangs_shows_in_status_and_doctor_and_holds_nothing_up() {
    let ntfy = Ntfy::start(Vec::new());
    let config =
        format!("[notify]\ncommand = ['sh', '../script']\nntfy = 'http://{}/topic'", ntfy.address);
    let machine = Machine::with_config("box", &config);
    let warning = |words: &str| {
        eventually(|| machine.json("status")["warnings"].to_string(), |all| all.contains(words))
    };

    machine.write("script", "echo no route >&2; exit 7");
    assert_has!(machine.fails(1, "notify test")["channels"], [
        { "channel": "command", "error": { "code": "command_failed" } }, { "channel": "ntfy", "error": null },
    ]);
    assert_says!(warning("notify_failed"), "7, and said: no route");
    assert_says!(machine.fails(1, "doctor").to_string(), "notify_failed");

    machine.write("script", "sleep 60 & echo $! > ../hung; wait");
    machine.ok(&format!("run {HERE} --mode full-access true"));
    let hung = machine.await_file("hung");
    machine.ok(&format!("run {HERE} --mode full-access true"));
    ntfy.messages(3);
    machine.write("script", "sleep 60");
    warning("did not end within 10 seconds");
    eventually(|| is_alive(hung.trim()), |is_alive| !is_alive);
}

#[test]
fn the_command_can_look_the_task_up_and_a_success_clears_the_warning() {
    let machine = Machine::with_config("box", "[notify]\ncommand = ['sh', '../script']");
    machine.fails(1, "notify test");
    machine.write("script", "envlink audit > ../audit");
    machine.ok("notify test");
    assert_says!(machine.read("audit"), "added the project");
    assert_has!(machine.json("status"), { "warnings": [] });
}

#[cfg(target_os = "linux")]
#[test]
fn the_desktop_gets_no_command_either() {
    let mut machine = Machine::new("box");
    machine.write("bin/notify-send", "#!/bin/sh\necho \"$@\" > ../shown\n");
    std::fs::set_permissions(
        machine.path("bin/notify-send"),
        std::os::unix::fs::PermissionsExt::from_mode(0o700),
    )
    .unwrap();
    machine.env.push(("PATH".into(), format!("{}:/usr/bin:/bin", machine.path("bin").display())));
    machine.configure("notify.desktop = true");
    machine.serve();
    machine.detach("--provider shell 'echo hunter2'");
    assert_eq!(
        machine.await_file("shown"),
        "--app-name=envlink -- Waiting for you: A task on box\n"
    );
}

#[test]
fn a_test_with_no_channel_and_a_bad_table_say_what_to_do() {
    assert_says!(Machine::start("box").fails(2, "notify test")["help"], "[notify]");
    let machine = Machine::new("box");
    for (config, words) in [
        ("[notify]\nntfy = 'my-topic'", "line 2: ntfy is not the address of a topic"),
        ("[notify]\nntfy = 'https://ntfy.sh'", "not the address of a topic"),
        ("[notify]\ncommand = 'say done'", "a list in [brackets]"),
    ] {
        machine.configure(config);
        assert_says!(machine.fails(2, "serve")["message"], words);
    }
}

#[test]
fn what_the_command_started_ends_with_the_node() {
    let config = "[notify]\ncommand = ['sh', '-c', 'sleep 90 & echo $! > ../child; wait']";
    let mut machine = Machine::with_config("box", config);
    machine.ok(&format!("run {HERE} --mode full-access true"));
    let child = machine.await_file("child");
    machine.shut_down();
    eventually(|| is_alive(child.trim()), |is_alive| !is_alive);
}
