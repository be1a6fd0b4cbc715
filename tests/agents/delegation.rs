//! One agent hands work to another over a link, and is woken with the result.

use serde_json::json;

use crate::agent::{Agent, for_each_agent};
use crate::fixture::Fixture;
use crate::harness::assert_has;
use crate::model::Step;

for_each_agent!(alone: an_agent_is_woken_with_what_another_did_for_it_across_a_link);

fn an_agent_is_woken_with_what_another_did_for_it_across_a_link(parent: Agent) {
    let child = match parent {
        Agent::Claude => Agent::Codex,
        Agent::Codex => Agent::OpenCode,
        Agent::OpenCode => Agent::Gemini,
        Agent::Gemini => Agent::Pi,
        Agent::Pi => Agent::Claude,
    };
    let (near, far) = (Fixture::new("laptop", parent), Fixture::new("box", child));
    near.machine.link_to(&far.machine, "--access auto-accept-edits");
    let made = far.project.join("made");
    let target =
        json!({"environmentId": "box", "projectId": "app", "providerInstanceId": "unconfined"});
    near.model.script([
        parent.tool(
            "delegate_task",
            json!({"task": "Make the file.", "target": target, "mode": "async"}),
        ),
        Step::Say("I have asked.".to_owned()),
        Step::Say("It is made.".to_owned()),
    ]);
    far.model
        .script([child.write(&made), Step::Say("The file is there, says marzipan.".to_owned())]);

    let task = near.start("--mode auto-accept-edits", "Have the file made.");
    let task = near.finish(&task);

    assert_has!(task, {"status": "completed", "summary": "It is made."});
    assert!(made.exists());
    assert!(far.model.context().contains("Make the file."));
    assert!(near.model.context().contains("The file is there, says marzipan."));
}
