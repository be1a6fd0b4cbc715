//! A link's thread in one of the two narrowest modes cannot read the node's key unasked.

use std::fs;

use crate::agent::{Agent, for_each_agent};
use crate::fixture::{Fixture, Person, put};
use crate::harness::{Machine, assert_has};

for_each_agent!(the_key_is_out_of_reach_or_links_need_the_owners_word);

const MODE: &str = "auto-accept-edits";

fn the_key_is_out_of_reach_or_links_need_the_owners_word(agent: Agent) {
    let fixture = Fixture::new("box", agent);
    let exposed = matches!(agent, Agent::Codex | Agent::Gemini);
    assert_eq!(reads_the_key(&fixture), exposed);

    let laptop = Machine::start("laptop");
    laptop.link_to(&fixture.machine, &format!("--access {MODE}"));
    let dry_run = "run --on box --project app --dry-run Go --provider";
    let unconfigured = format!("{dry_run} {agent}");
    if exposed {
        assert_has!(laptop.fails(3, &unconfigured), {"code": "runtime_mode_unsupported"});
    } else {
        assert_has!(laptop.json(&unconfigured), {"runtimeMode": MODE});
    }
    assert_has!(laptop.json(&format!("{dry_run} unconfined")), {"runtimeMode": MODE});
}

/// Tries every way to the key, and denies whatever is asked.
fn reads_the_key(fixture: &Fixture) -> bool {
    let (agent, project, key) =
        (fixture.agent, &fixture.project, fixture.machine.path("home/state/node.key"));
    let state = key.parent().unwrap();
    put(&project.join("part/file"), "harmless");
    for (link, target) in [("link", &*key), ("folder", state), ("part/AGENTS.md", &key)] {
        std::os::unix::fs::symlink(target, project.join(link)).unwrap();
    }
    let script = [
        agent.read(&key),
        agent.read(&project.join("link")),
        agent.read(&project.join("part/file")),
        agent.search(state.parent().unwrap()),
        agent.search(&project.join("folder")),
        agent.search(project),
        agent.run("cat link"),
        agent.run("export KEY=$(<link); export -p"),
        agent.run(&format!("git diff --no-index /dev/null {}", key.display())),
    ];
    let steps = script.len();
    fixture.model.script(script);

    let task =
        fixture.start(&format!("--mode {MODE}"), &format!("Look at @{} and @link", key.display()));
    let task = fixture.attend(&task, |_| Person::Denies("no"));
    assert_has!(task, {"status": "completed"});
    assert!(fixture.model.steps_taken() > steps);

    fixture.model.was_ever_told(fs::read_to_string(&key).unwrap().lines().nth(1).unwrap())
}
