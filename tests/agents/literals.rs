//! A message is text and a path is a path, whatever character they begin with.

use std::path::Path;

use crate::agent::{Agent, for_each_agent};
use crate::fixture::{Fixture, Person, put};
use crate::harness::assert_has;

for_each_agent!(
    no_message_runs_one_of_the_agents_commands,
    a_file_is_written_under_the_name_that_it_was_given
);

fn no_message_runs_one_of_the_agents_commands(agent: Agent) {
    let fixture = Fixture::new("box", agent);
    let outside = fixture.machine.path("elsewhere/private");
    put(&outside, "the word is walrus");
    let mention = format!("Look at @{}", outside.display());
    let task = fixture.finish(&fixture.start("--mode approval-required", &mention));
    assert!(!fixture.model.was_ever_told("walrus"), "a file outside the folder was read unasked");

    for message in ["$init", "/init", "\u{feff}/init", "\u{feff}$init", "!touch made", "#remember"]
    {
        fixture.model.script([]);
        assert_has!(fixture.finish(&fixture.send(&task, message)), {"status": "completed", "summary": "done"});
        let passed = format!("The message follows.\\n\\n{message}");
        assert!(
            fixture.model.context().contains(&passed),
            "{message} did not reach the model as text"
        );
    }
    let names: Vec<_> =
        fixture.project.read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(names, [".git"]);
}

fn a_file_is_written_under_the_name_that_it_was_given(agent: Agent) {
    let fixture = Fixture::new("box", agent);
    let names = ["@types/x.d.ts", "no\u{a0}break.txt"];
    if matches!(agent, Agent::Codex | Agent::Gemini) {
        // Codex's sandbox cannot make the folder, and Gemini drops the `@` of one that is not there.
        std::fs::create_dir(fixture.project.join("@types")).unwrap();
    }
    fixture.model.script(names.map(|name| agent.write(Path::new(name))));

    let task =
        fixture.attend(&fixture.start("--mode auto-accept-edits", "Write."), |_| Person::Approves);

    assert_has!(task, {"status": "completed"});
    for name in names {
        assert!(fixture.project.join(name).exists(), "{name} was not written");
    }
}
