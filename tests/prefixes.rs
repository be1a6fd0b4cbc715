//! Only what a caller may see counts when it gives the beginning of an id.

use envlink_store::Store;
use serde_json::{Value, json};

use crate::harness::*;
use crate::puppet::*;

/// Adds forty copies of a finished task and its thread. Their ids begin with these prefixes, and
/// sort before any real id that does.
fn add_copies(machine: &mut Machine, task: &Value, task_prefix: &str, thread_prefix: &str) {
    machine.shut_down();
    let store = Store::open(&machine.path("home/state/store.db")).unwrap();
    let [task, thread, task_prefix, thread_prefix] =
        [text(&task["taskId"]), text(&task["childThreadId"]), task_prefix, thread_prefix]
            .map(String::from);
    let written = store.transact(
        move |tx| {
            let records = (tx.tasks.get(&task.parse()?)?, tx.threads.get(&thread.parse()?)?);
            let records = serde_json::to_string(&records).unwrap();
            for number in 0..40 {
                let [task_id, thread_id] =
                    [&task_prefix, &thread_prefix].map(|prefix| format!("{prefix}{number:012}"));
                let copy = records.replace(&task, &task_id).replace(&thread, &thread_id);
                let (task, thread) = serde_json::from_str(&copy).unwrap();
                tx.threads.put(&thread)?;
                tx.tasks.put(&task)?;
            }
            Ok(())
        },
        |()| (),
    );
    tokio::runtime::Runtime::new().unwrap().block_on(written).unwrap();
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
