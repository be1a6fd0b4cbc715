//! `--any` gives a task to the best machine that fits, and to one only.

use serde_json::{Value, json};

use crate::fake_agent::{Mcp, with_agent};
use crate::harness::*;
use crate::repository::{branch, clone, delegate, init, sh};

/// "laptop", linked with full access to "a" and "b", which have these configs and have described themselves.
pub(crate) fn pool(configs: [&str; 2]) -> (Machine, [Machine; 2]) {
    let laptop = Machine::start("laptop");
    let hosts = [Machine::with_config("a", configs[0]), Machine::with_config("b", configs[1])];
    for host in &hosts {
        laptop.link_to(host, "--access full-access");
    }
    links_are(&laptop, json!([{ "load": { "running": 0 } }, { "load": { "running": 0 } }]));
    (laptop, hosts)
}

#[track_caller]
pub(crate) fn links_are(machine: &Machine, expected: Value) -> Value {
    eventually(|| machine.json("links")["links"].take(), |links| has(links, &expected))
}

pub(crate) fn machine_of(task: &Value) -> &str {
    text(&task["remoteChild"]["label"])
}

fn chosen(laptop: &Machine, flags: &str) -> String {
    machine_of(&laptop.json(&format!("exec --any {flags} true"))).to_owned()
}

#[test]
fn a_machine_describes_itself_and_says_when_that_changes() {
    let (laptop, [a, _b]) = pool(["tags = ['gpu', 'eu']\nmax_running = 1", ""]);
    let described = &laptop.json("links")["links"][0];
    assert_has!(described["machine"], {
        "system": std::env::consts::OS, "architecture": std::env::consts::ARCH, "tags": ["gpu", "eu"],
        "processors": std::thread::available_parallelism().unwrap().get(),
    });
    assert!(described["machine"]["memoryMib"].as_u64() > Some(100));

    for _ in 0..2 {
        a.detach(&format!("--project app --provider shell --mode full-access '{UNTIL_GO}'"));
    }
    links_are(&laptop, json!([{ "load": { "running": 1, "queued": 1, "maxRunning": 1 } }, {}]));
    assert_says!(laptop.ok("links"), "1 of 1 running, 1 queued");
    a.write("app/go", "");
    a.configure("tags = ['tpu']");
    a.ok("reload");
    let expected =
        json!([{ "machine": { "tags": ["tpu"] }, "load": { "running": 0, "queued": 0 } }, {}]);
    links_are(&laptop, expected.clone());
    let listed = Mcp::start(&mut laptop.command("mcp")).ok("environment_links", json!({}));
    assert!(has(&listed["links"], &expected), "{listed:#}");
}

#[test]
fn tags_a_project_and_the_ceiling_narrow_the_choice() {
    let (laptop, [a, b]) = pool(["", "tags = ['gpu']"]);
    assert_eq!(chosen(&laptop, "--tag gpu"), "b");
    assert_eq!(chosen(&laptop, &format!("--tag GPU --tag {}", std::env::consts::OS)), "b");

    b.ok("project add ../work --name only-b");
    links_are(&laptop, json!([{}, { "machine": { "projects": ["app", "only-b", "scratch"] } }]));
    assert_eq!(chosen(&laptop, "--project only-b"), "b");

    a.ok("access laptop approval-required");
    links_are(&laptop, json!([{ "access": "approval-required" }, {}]));
    assert_eq!(chosen(&laptop, "--mode full-access"), "b");
    assert_has!(laptop.json("exec --any --mode full-access --dry-run true"), { "machine": "b" });
}

#[test]
fn a_machine_that_lacks_the_provider_passes_the_task_on_without_running_it() {
    let (laptop, plain, (other, agent)) =
        (Machine::start("laptop"), Machine::start("a"), with_agent("b", ""));
    laptop.link_to(&plain, "--access full-access");
    laptop.link_to(&other, "--access full-access");
    let id = laptop.detach("--any --project app --provider agent think");
    agent.turn("think").reply("done");
    assert_eq!(machine_of(&laptop.task_is(&id, "completed")), "b");
    assert_has!(plain.json("threads"), { "threads": [] });
}

#[test]
fn tasks_go_to_the_least_busy_machine_and_count_before_it_has_heard_of_them() {
    let (laptop, [a, b]) = pool(["max_running = 4", "max_running = 2"]);
    let start =
        || laptop.json(&format!("run --any --detach --project app --provider shell '{UNTIL_GO}'"));
    let tasks = Vec::from_iter((0..6).map(|_| start()));
    assert_eq!(tasks.iter().filter(|task| machine_of(task) == "a").count(), 4);
    a.write("app/go", "");
    links_are(&laptop, json!([{ "load": { "running": 0 } }, { "load": { "running": 2 } }]));
    assert_eq!(chosen(&laptop, ""), "a");
    b.write("app/go", "");
}

#[test]
fn a_warm_workspace_with_room_beats_an_idle_machine() {
    let (laptop, [a, b]) = pool(["max_running = 2", "max_running = 2"]);
    init(&laptop);
    clone(&laptop, &a);
    clone(&laptop, &b);
    laptop.ok("exec --on b true");
    let occupy = || {
        b.detach(&format!(
            "--project app --shared --provider shell --mode full-access '{UNTIL_GO}'"
        ))
    };
    occupy();
    links_are(&laptop, json!([{}, { "load": { "running": 1 } }]));
    assert_eq!(chosen(&laptop, ""), "b");
    occupy();
    links_are(&laptop, json!([{}, { "load": { "running": 2 } }]));
    assert_eq!(chosen(&laptop, ""), "a");
    b.write("app/go", "");
}

#[test]
fn if_nothing_fits_it_fails_at_once_with_each_machines_reason() {
    let (laptop, [a, mut b]) = pool(["tags = ['eu']", ""]);
    let unknown = laptop.fails(3, "run --any --tag gpu --provider shell true");
    assert_has!(unknown, { "code": "no_machine_fits" });
    assert_says!(unknown["message"], "no linked machine has the tag gpu");
    assert_says!(unknown["help"], "eu");

    a.ok("access laptop read-only");
    b.kill();
    links_are(&laptop, json!([{ "access": "read-only" }, { "status": "unreachable" }]));
    let message = laptop.fails(3, "run --any --provider shell true")["message"].take();
    for reason in ["\"a\"", "read-only", "\"b\""] {
        assert_says!(message, reason);
    }
    assert_has!(laptop.json("tasks"), { "tasks": [] });
    assert_has!(Machine::start("alone").fails(3, "run --any --provider shell true"), { "code": "no_machine_fits" });
    laptop.fails(2, "run --tag eu true");
    laptop.fails(2, "run --any --on a true");
}

#[test]
fn a_machine_that_is_down_is_passed_over_and_a_task_that_it_had_is_not_moved() {
    let (laptop, [mut a, b]) = pool(["max_running = 8", "max_running = 1"]);
    let script = format!("echo ran >> log; {UNTIL_GO}");
    let id = laptop.detach(&format!("--any --project app --provider shell '{script}'"));
    a.await_file("app/log");
    a.kill();
    links_are(&laptop, json!([{ "status": "unreachable" }, {}]));
    assert_eq!(chosen(&laptop, ""), "b");
    a.serve();
    assert_eq!(machine_of(&laptop.task_is(&id, "interrupted")), "a");
    assert_eq!([a.read("app/log"), b.read("app/log")], ["ran\n", ""]);
}

#[test]
fn code_goes_only_to_a_machine_that_has_the_repository_or_a_named_tag() {
    let (laptop, [a, b]) = pool(["tags = ['spare']\nmax_running = 8", "max_running = 1"]);
    a.ok("access laptop --new-repos --approvals caller");
    init(&laptop);
    links_are(&laptop, json!([{ "approvals": "caller" }, {}]));
    assert_has!(laptop.fails(3, "run --any --provider shell true"), { "code": "no_machine_fits" });

    clone(&laptop, &b);
    let task = delegate(&laptop, "--any --provider shell", "echo new > made");
    assert_eq!(machine_of(&task), "b");
    assert_eq!(sh(&laptop, "work", &format!("git show {}:made", branch(&task))), "new\n");
    assert_eq!(sh(&a, "home", "find . -name '*.pack' -o -name text"), "");

    assert_eq!(laptop.ok("exec --any --tag spare cat old"), "old\n");
}

#[test]
fn an_agent_delegates_by_tag_within_its_own_mode() {
    let ((laptop, agent), gpu) =
        (with_agent("laptop", ""), Machine::with_config("box", "tags = ['gpu']"));
    laptop.link_to(&gpu, "--access full-access");
    links_are(&laptop, json!([{ "machine": { "tags": ["gpu"] } }]));
    laptop.detach("--project app --mode auto lead");
    let lead = agent.turn("lead");
    let target = json!({ "tags": ["gpu"], "projectId": "app", "providerInstanceId": "shell" });
    let task = lead.tools().ok("delegate_task", json!({ "task": "true", "target": target }));
    assert_eq!(machine_of(&laptop.task_is(text(&task["taskId"]), "waiting")), "box");
    let wider = json!({ "task": "true", "target": target, "runtimeMode": "full-access" });
    assert_has!(lead.tools().refused("delegate_task", wider), { "code": "runtime_mode_escalation_denied" });
}
