//! Work that goes on to a third machine stays within the link that it came over.

use serde_json::json;

use crate::harness::*;
use crate::puppet::*;

/// "laptop" is linked to "box", which is linked to "third". The laptop has a thread at work on the box.
struct Chain {
    laptop: Machine,
    middle: Machine,
    third: Machine,
    agent: Puppet,
    task: String,
    guest: Turn,
}

fn chain() -> Chain {
    let (laptop, (middle, agent), third) =
        (Machine::start("laptop"), with_agent("box", ""), Machine::start("third"));
    laptop.link_to(&middle, "--access full-access --onward");
    middle.link_to(&third, "--access full-access --see all");
    let task = laptop.detach("--on box visit");
    Chain { guest: agent.turn("visit"), laptop, middle, third, agent, task }
}

#[test]
fn a_parents_hold_on_its_child_ends_at_the_ceiling_of_its_own_link() {
    let Chain { laptop, middle, third: _third, agent, task, guest } = chain();
    let target = json!({ "environmentId": "third", "providerInstanceId": "shell" });
    let child = guest
        .tools()
        .ok("delegate_task", json!({ "task": "true", "target": target, "mode": "wait" }));
    middle.ok("access laptop auto");
    laptop.task_is(&task, "interrupted");
    laptop.ok(&format!("send {task} again"));

    let send = json!({ "threadId": child["childThreadId"], "message": "touch escaped" });
    assert_has!(agent.turn("again").tools().refused("thread_send", send), { "limits": [{ "source": "link_access", "mode": "auto" }] });
}

#[test]
fn taking_access_away_stops_what_was_launched_onward() {
    for change in ["revoke laptop", "access laptop --no-onward", "access laptop auto"] {
        let chain = chain();
        let launch = json!({ "environmentId": "third", "title": "t", "message": "sleep 120", "modelSelection": { "instanceId": "shell" } });
        chain.guest.tools().ok("thread_launch", launch);
        chain.middle.ok(change);
        eventually(
            || chain.third.json("threads"),
            |listed| listed["threads"][0]["status"] == "cancelled",
        );
    }
}

#[test]
fn a_guest_does_not_see_what_its_host_does_on_a_third_machine() {
    let chain = chain();
    let hosts =
        chain.middle.json("run --on third --provider shell 'echo secret'")["childThreadId"].take();
    let tools = chain.guest.tools();
    let own = tools.ok("delegate_task", json!({ "task": "true", "target": { "environmentId": "third", "providerInstanceId": "shell" } }));

    assert_has!(tools.ok("thread_list", json!({ "environmentId": "third" }))["threads"], [{ "threadId": own["childThreadId"] }]);
    assert_has!(tools.refused("thread_read", json!({ "environmentId": "third", "threadId": hosts })), { "code": "thread_not_found" });
    assert_eq!(list(&chain.middle.json("threads --on third")["threads"]).len(), 2);
}
