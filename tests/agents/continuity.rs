//! What a thread keeps, and what it leaves behind, when its agent's process ends.

use std::fs;

use serde_json::json;

use crate::agent::{Agent, for_each_agent};
use crate::fixture::{Fixture, Person};
use crate::harness::{assert_has, eventually, text};
use crate::model::{Outage, Step};

for_each_agent!(
    a_new_process_has_the_threads_mode_model_and_context,
    a_stop_leaves_no_process,
    a_thread_whose_account_fails_says_why_and_goes_on_with_another,
);

fn a_new_process_has_the_threads_mode_model_and_context(agent: Agent) {
    let mut fixture = Fixture::new("box", agent);
    let (model, as_the_vendor_sees_it) = agent.other_model();
    // No handed-over transcript holds a tool's result, so only the agent's own memory has this.
    fs::write(fixture.project.join("note"), "marzipan").unwrap();
    fixture.model.script([agent.read(&fixture.project.join("note"))]);
    let task = fixture
        .finish(&fixture.start(&format!("--mode approval-required --model {model}"), "Read."));
    assert_has!(task, {"status": "completed"});

    fixture.machine.shut_down();
    fixture.machine.serve();
    let made = fixture.project.join("made");
    fixture.model.script([agent.write(&made)]);
    let mut asked = 0;
    let task = fixture.send(&task, "Write.");
    fixture.attend(&task, |_| {
        asked += 1;
        Person::Approves
    });

    assert_eq!((asked, made.exists()), (1, true));
    let context = fixture.model.context();
    assert!(context.contains("marzipan"), "the context was lost");
    assert!(context.contains(as_the_vendor_sees_it), "the model was lost");
}

fn a_stop_leaves_no_process(agent: Agent) {
    let fixture = Fixture::new("box", agent);
    fixture.model.script([agent.run("(setsid sleep 600 &); sleep 600"), Step::Think]);
    let task = fixture.start("--mode full-access", "Wait.");
    let sleepers = || fixture.processes().iter().filter(|(_, name)| name == "sleep").count();
    eventually(sleepers, |sleepers| *sleepers == 2);

    fixture.machine.ok(&format!("stop {}", text(&task["taskId"])));
    let task = fixture.finish(&task);

    assert_has!(task, {"status": "cancelled"});
    assert_eq!(fixture.processes(), []);
}

fn a_thread_whose_account_fails_says_why_and_goes_on_with_another(agent: Agent) {
    let fixture = Fixture::new("box", agent);

    let task = fixture.start("--mode approval-required", "The word is marzipan.");
    let task = fixture.finish(&task);
    assert_has!(task, {"status": "completed"});

    for (outage, code) in [(Outage::Login, "provider_auth"), (Outage::Quota, "provider_quota")] {
        fixture.model.set_outage(Some(outage));
        let failed = fixture.finish(&fixture.send(&task, "Go on."));
        assert_has!(failed, {"status": "failed", "error": {"code": code}});
    }

    let switch =
        json!({"threadId": task["childThreadId"], "modelSelection": {"instanceId": "spare"}});
    fixture.tool("thread_configure", &switch);
    let task = fixture.finish(&fixture.send(&task, "What was the word?"));

    assert_has!(task, {"status": "completed"});
    assert!(fixture.spare_model.context().contains("The word is marzipan."));
}
