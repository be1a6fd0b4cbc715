//! What a thread keeps, and what it leaves behind, when its agent's process ends.

use std::fs;

use serde_json::json;

use crate::agent::{Agent, for_each_agent};
use crate::bench::{Bench, Person};
use crate::harness::{assert_has, eventually, text};
use crate::model::{Outage, Step};

for_each_agent!(
    a_new_process_has_the_threads_mode_model_and_context,
    a_stop_leaves_no_process,
    a_thread_whose_account_fails_says_why_and_goes_on_with_another,
);

fn a_new_process_has_the_threads_mode_model_and_context(agent: Agent) {
    let mut bench = Bench::new("box", agent);
    let (model, as_the_vendor_sees_it) = agent.other_model();
    // No handed-over transcript holds a tool's result, so only the agent's own memory has this.
    fs::write(bench.project.join("note"), "marzipan").unwrap();
    bench.model.script([agent.read(&bench.project.join("note"))]);
    let task =
        bench.finish(&bench.start(&format!("--mode approval-required --model {model}"), "Read."));
    assert_has!(task, {"status": "completed"});

    bench.machine.shut_down();
    bench.machine.serve();
    let made = bench.project.join("made");
    bench.model.script([agent.write(&made)]);
    let mut asked = 0;
    let task = bench.send(&task, "Write.");
    bench.attend(&task, |_| {
        asked += 1;
        Person::Approves
    });

    assert_eq!((asked, made.exists()), (1, true));
    let context = bench.model.context();
    assert!(context.contains("marzipan"), "the context was lost");
    assert!(context.contains(as_the_vendor_sees_it), "the model was lost");
}

fn a_stop_leaves_no_process(agent: Agent) {
    let bench = Bench::new("box", agent);
    bench.model.script([agent.run("(setsid sleep 600 &); sleep 600"), Step::Think]);
    let task = bench.start("--mode full-access", "Wait.");
    let sleepers = || bench.processes().iter().filter(|(_, name)| name == "sleep").count();
    eventually(sleepers, |sleepers| *sleepers == 2);

    bench.machine.ok(&format!("stop {}", text(&task["taskId"])));
    let task = bench.finish(&task);

    assert_has!(task, {"status": "cancelled"});
    assert_eq!(bench.processes(), []);
}

fn a_thread_whose_account_fails_says_why_and_goes_on_with_another(agent: Agent) {
    let bench = Bench::new("box", agent);

    let task = bench.start("--mode approval-required", "The word is marzipan.");
    let task = bench.finish(&task);
    assert_has!(task, {"status": "completed"});

    for (outage, code) in [(Outage::Login, "provider_auth"), (Outage::Quota, "provider_quota")] {
        bench.model.set_outage(Some(outage));
        let failed = bench.finish(&bench.send(&task, "Go on."));
        assert_has!(failed, {"status": "failed", "error": {"code": code}});
    }

    let switch =
        json!({"threadId": task["childThreadId"], "modelSelection": {"instanceId": "spare"}});
    bench.tool("thread_configure", &switch);
    let task = bench.finish(&bench.send(&task, "What was the word?"));

    assert_has!(task, {"status": "completed"});
    assert!(bench.spare_model.context().contains("The word is marzipan."));
}
