//! Work that goes on to a third machine stays within the link that it came over.

use envlink_api::AnswerApproval;
use envlink_policy::Code;
use serde_json::json;

use crate::fake_agent::*;
use crate::harness::*;
use crate::peer::{Peer, shell_command};

/// "laptop" is linked to "box", which is linked to "third". The laptop has a thread at work on the box.
struct Chain {
    laptop: Machine,
    middle: Machine,
    third: Machine,
    agent: FakeAgent,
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

/// "laptop" is linked to "box" and that to "third", with these options.
fn path(first: &str, second: &str) -> (Machine, Machine, Machine) {
    let ((laptop, middle), third) = (linked(first), Machine::start("third"));
    middle.link_to(&third, second);
    (laptop, middle, third)
}

/// The flags of `run` on the laptop for a command on the box that runs `rest` on the third machine.
fn relayed(rest: &str) -> String {
    format!("{ON_BOX} \"envlink run --on third --project app --provider shell {rest}\"")
}

#[test]
fn ceilings_only_narrow_along_a_path_and_a_refusal_names_the_link_that_refused() {
    for (first, second, link) in [
        ("auto", "full-access", "the link from \"laptop\" was"),
        ("full-access", "auto", "the link to \"third\" was"),
        ("auto", "auto", "the links from \"laptop\" and to \"third\" were"),
    ] {
        let ((middle, agent), (third, worker)) = (with_agent("box", ""), with_agent("third", ""));
        let laptop = Machine::start("laptop");
        laptop.link_to(&middle, &format!("--access {first} --onward"));
        middle.link_to(&third, &format!("--access {second}"));
        laptop.detach("--on box visit");
        let guest = agent.turn("visit");

        let mut call = json!({ "task": "work", "target": { "environmentId": "third" } });
        assert_has!(guest.tools().ok("delegate_task", call.clone()), { "runtimeMode": "auto" });
        worker.turn("work");
        call["runtimeMode"] = "full-access".into();
        let error = guest.tools().refused("delegate_task", call);
        assert_says!(error["message"], format!("{link} approved with auto access"));
        assert_eq!(list(&third.json("threads")["threads"]).len(), 1);
    }
}

#[test]
fn without_onward_a_links_work_goes_no_further_and_the_root_reads_why() {
    let (laptop, middle, third) = path("--access full-access", "--access full-access");
    let task = laptop.fails(1, &format!("run {}", relayed("true")));
    assert_says!(task["summary"], "the link from \"laptop\", which may not go onward to \"third\"");
    assert_has!(third.json("threads"), { "threads": [] });

    middle.ok("access laptop --onward");
    assert_eq!(laptop.ok(&format!("run {}", relayed("'echo far'"))), "far\n");
}

#[test]
fn the_owner_at_the_end_sees_where_the_work_came_from_and_whose_word_that_is() {
    let (laptop, middle, third) = path("--access full-access --onward", "--access full-access");
    laptop.ok(&format!("run {}", relayed("true")));
    assert_has!(third.json("threads")["threads"], [{
        "linkOrigin": { "environmentId": middle.id(), "label": "box" },
        "claimedPath": [{ "environmentId": laptop.id(), "label": "laptop" }],
    }]);
    assert_says!(third.ok("threads"), "box (from laptop, box says)");
    assert_says!(third.ok("audit"), "on \"box\" (for \"laptop\", it says)");
}

#[test]
fn an_approval_at_the_end_is_answerable_at_the_root_only_if_every_grant_allows_it() {
    let (laptop, middle, third) =
        path("--access full-access --onward", "--access approval-required");
    let id = laptop.detach(&relayed("'echo ran >> marks'"));
    let approval = laptop.task_is(&id, "waiting")["pendingApproval"].take();
    assert_has!(approval, { "environmentId": third.id(), "label": "third", "detail": "echo ran >> marks" });
    let approve = format!("approve {}", text(&approval["approvalId"]));

    for (first, second, refusal) in [
        ("here", "here", "the link to \"box\" does not let this machine"),
        ("here", "caller", "the link to \"box\" does not let this machine"),
        ("caller", "here", "a link on the way from \"box\" to \"third\" does not let"),
    ] {
        third.ok(&format!("access box --approvals {second}"));
        middle.link_has("approvals", second);
        middle.ok(&format!("access laptop --approvals {first}"));
        laptop.link_has("approvals", first);
        eventually(|| laptop.fails(3, &approve), |error| text(&error["message"]).contains(refusal));
    }
    assert_eq!(third.read("app/marks"), "");

    third.ok("access box --approvals caller");
    eventually(|| laptop.json("approvals"), |open| open["approvals"][0]["answerable"] == true);
    laptop.ok(&approve);
    laptop.task_is(&id, "completed");
    assert_eq!(third.read("app/marks"), "ran\n");
    assert_says!(third.ok("audit"), "\"box\" (for \"laptop\", it says)");
}

#[test]
fn a_guest_cannot_answer_for_its_host_or_against_its_own_grant() {
    let (middle, third) = (Machine::start("box"), Machine::start("third"));
    middle.link_to(&third, "--access approval-required --approvals caller");
    let guest = Peer::paired_with(&middle, "--access full-access --onward --see all");
    let onward = "envlink run --on third --project app --provider shell 'touch ran'";
    guest.deliver(&shell_command(onward, None)).unwrap();
    eventually(|| middle.json("approvals"), |open| open["approvals"][0].is_object());
    middle.task_is(
        &middle.detach("--on third --project app --provider shell 'touch ran'"),
        "waiting",
    );

    let open = middle.json("approvals");
    let answer = |index: usize| {
        let approval = text(&open["approvals"][index]["approvalId"]).into();
        let answer = AnswerApproval { approval, allow: true, for_thread: false, message: None };
        guest.call(answer).unwrap_err().code
    };
    assert_eq!(answer(0), Code::CapabilityDenied);
    middle.ok("access rogue --approvals caller");
    assert_eq!(answer(1), Code::ApprovalNotFound);
    assert!(!third.path("app/ran").exists());
}

#[test]
fn a_stop_at_the_root_reaches_the_end_of_the_path_before_it_is_confirmed() {
    let (laptop, _middle, third) = path("--access full-access --onward", "--access full-access");
    let id = laptop.detach(&relayed("'echo $$ > pid; exec sleep 100'"));
    let pid = third.await_file("app/pid");
    laptop.ok(&format!("stop {id}"));
    laptop.task_is(&id, "cancelled");
    assert!(!is_alive(pid.trim()));
    assert_has!(third.json("threads")["threads"], [{ "status": "cancelled" }]);
}

#[test]
fn work_that_goes_round_in_a_loop_ends_at_the_limit_on_depth() {
    let (laptop, middle, third) =
        path("--access full-access --onward", "--access full-access --onward");
    third.link_to(&laptop, "--access full-access --onward");
    for (machine, next) in [(&laptop, "box"), (&middle, "third"), (&third, "laptop")] {
        let pass_on = format!("envlink run --on {next} --project app --provider shell 'sh pass'");
        machine.write("app/pass", &format!("echo here >> marks; {pass_on}"));
    }
    let task = laptop.fails(1, &format!("run {ON_BOX} 'sh pass'"));
    assert_says!(task["summary"], "the limit is 4 levels of delegation depth");
    assert_eq!(
        [&middle, &third, &laptop].map(|machine| machine.read("app/marks").lines().count()),
        [2, 1, 1]
    );
}
