//! Only what a caller may see counts when it gives the beginning of an id.

use envlink_store::Store;
use serde_json::{Value, json};

use crate::fake_agent::*;
use crate::harness::*;

/// Adds forty copies of a finished task and its thread. Their ids begin with these prefixes, and
/// sort before any real id that does.
fn add_copies(machine: &mut Machine, task: &Value, task_prefix: &str, thread_prefix: &str) {
    machine.shut_down();
    let store = Store::open(&machine.path("home/state/store.db")).unwrap();
    let (tx, task, thread) = (store.tx(), text(&task["taskId"]), text(&task["childThreadId"]));
    tx.begin().unwrap();
    let mut task = tx.tasks.get(&task.parse().unwrap()).unwrap().unwrap();
    let mut thread = tx.threads.get(&thread.parse().unwrap()).unwrap().unwrap();
    for number in 0..40 {
        task.id = format!("{task_prefix}{number:012}").parse().unwrap();
        thread.facts.id = format!("{thread_prefix}{number:012}").parse().unwrap();
        thread.facts.lineage.root.thread_id = thread.id().clone();
        task.state.child.as_mut().unwrap().thread_id = thread.id().clone();
        tx.threads.put(&thread, None, false).unwrap();
        tx.tasks.put(&task).unwrap();
    }
    tx.commit().unwrap();
    drop(store);
    machine.serve();
}

#[test]
fn threads_that_a_link_may_not_see_do_not_hide_its_own() {
    let (laptop, mut target) = linked("--access full-access");
    let own = laptop.json(&format!("run {ON_BOX} true"));
    let own = text(&own["childThreadId"]);
    let hidden = target.json("run --project app --provider shell --mode full-access true");
    add_copies(&mut target, &hidden, "00000000", &own[..8]);

    let read = format!("envlink tool thread_read '{}'", json!({ "threadId": &own[..8] }));
    laptop.link_has("status", "reachable");
    assert_says!(laptop.pipe(&format!("run {ON_BOX} -"), read.as_bytes()).exited(0).stdout, own);
    assert_says!(target.run(&format!("show {}", &own[..8])).exited(2).stderr, "more than one");
}

#[test]
fn tasks_that_a_client_may_not_see_do_not_hide_its_own() {
    let mut machine = Machine::start("box");
    let client = |machine: &Machine| Mcp::start(&mut machine.command("mcp --access full-access"));
    let request = json!({ "task": "true", "target": { "providerInstanceId": "shell" } });
    let own = client(&machine).ok("delegate_task", request);
    let own = text(&own["taskId"]);
    machine.task_is(own, "completed");
    let hidden = machine.json("run --project app --provider shell --mode full-access true");
    add_copies(&mut machine, &hidden, &own[..8], "00000000");

    assert_has!(client(&machine).ok("task_status", json!({ "taskId": &own[..8] })), { "taskId": own });
}

#[test]
fn the_beginning_of_a_machines_id_tells_a_link_nothing_about_other_machines() {
    let (laptop, target) = linked("--access full-access");
    let third = Machine::start("third");
    target.link_to(&third, "--access full-access");
    let ask = format!("run {ON_BOX} 'envlink threads --on {} --json'", &third.id()[..8]);
    assert_says!(laptop.run(&ask).stdout, "link_not_found");
    target.ok("access laptop --onward");
    laptop.ok(&ask);
}
