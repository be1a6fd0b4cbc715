//! An agent works in a worktree, with the instructions that its owner shares, and reads the files that
//! it was sent without asking.

use crate::agent::{Agent, for_each_agent};
use crate::fixture::{Fixture, put};
use crate::harness::{Started, assert_has, text};

for_each_agent!(it_reads_its_attachments_and_its_edits_in_a_worktree_come_back);

fn it_reads_its_attachments_and_its_edits_in_a_worktree_come_back(agent: Agent) {
    let fixture = Fixture::new("box", agent);
    let (machine, project) = (&fixture.machine, &fixture.project);
    let commit = "git init -q && git -c user.name=test -c user.email=test@invalid commit -qm first --allow-empty";
    Started::new(machine.program("sh").args(["-c", commit]).current_dir(project), b"")
        .finish()
        .exited(0);
    put(&project.join(".git/info/exclude"), "*.md");
    let mut add = machine.command("project add");
    for name in ["AGENTS.md", "CLAUDE.md", "GEMINI.md"] {
        put(&project.join(name), "Indent with three spaces.");
        add.args(["--share", name]);
    }
    Started::new(add.arg(project), b"").finish().exited(0);

    let mut run = machine.command(&format!(
        "run --json --detach --worktree --provider {agent} --mode auto-accept-edits Begin"
    ));
    let task =
        fixture.finish(&Started::new(run.current_dir(project), b"").finish().exited(0).json());
    let thread = text(&task["childThreadId"]);
    assert!(fixture.model.context().contains("Indent with three spaces."));

    // The files come after the agent's process has started, and so after its folders were fixed.
    put(&machine.path("work/note.txt"), "the word is walrus");
    fixture.model.script([
        agent.read(&machine.path(&format!("home/attachments/{thread}/note.txt"))),
        agent.write(&machine.path(&format!("home/worktrees/{thread}/made"))),
    ]);
    let task = fixture.finish(&machine.json(&format!("send {thread} Go --attach note.txt")));
    assert_has!(task, {"status": "completed", "changes": {"files": ["made"]}});
    assert!(fixture.model.was_ever_told("walrus"));
}
