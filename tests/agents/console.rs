//! A real agent's transcript and the approval of its edit, in a real browser.

use std::process::Command;

use crate::agent::{Agent, for_each_agent};
use crate::fixture::Fixture;
use crate::harness::{Console, Started, text};
use crate::model::Step;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/console/real-agent.js");

for_each_agent!(its_edit_is_approved_and_its_transcript_read_in_the_console);

fn its_edit_is_approved_and_its_transcript_read_in_the_console(agent: Agent) {
    let fixture = Fixture::new("box", agent);
    let file = fixture.project.join("résumé.json");
    let reply = "It is **written**:\n\n```json\n{\"a\": 1}\n```\n\n<img src=x onerror=alert(1)>";
    fixture.model.script([agent.write(&file), Step::Say(reply.into())]);
    let task = fixture.start("--mode approval-required", "Write it.");

    let console = Console::of(&fixture.machine);
    let link = format!("{}/#key={}", console.origin, console.key);
    Started::new(Command::new("node").args([SCRIPT, &link, text(&task["taskId"])]), b"")
        .finish()
        .exited(0);
    assert_eq!(std::fs::read_to_string(file).unwrap(), "{}\n");
}
