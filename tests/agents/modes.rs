//! An agent does unasked what its mode allows, and nothing more.

use std::path::PathBuf;

use serde_json::json;

use crate::agent::{Agent, for_each_agent};
use crate::fixture::{Fixture, Person, put};
use crate::harness::{assert_has, assert_says, eventually, list, text};
use crate::model::Step;

for_each_agent!(
    each_mode_does_what_the_manual_says,
    a_write_in_disguise_is_not_made_unasked,
    a_mode_that_is_narrowed_during_a_turn_holds_for_the_rest_of_it,
);

const MANUAL: &str = include_str!("../../docs/agents.md");

fn each_mode_does_what_the_manual_says(agent: Agent) {
    let fixture = Fixture::new("box", agent);
    let capabilities = fixture.tool("orchestrator_capabilities", &json!({}));
    let mut providers = list(&capabilities["providers"]).iter();
    let offer = providers.find(|provider| provider["providerInstanceId"] == agent.to_string());
    let modes = list(&offer.unwrap()["runtimeModes"]).iter().map(text).chain(["plan"]);
    let row =
        |mode| format!("| {agent} | {mode} | {} |", try_everything(&fixture, mode).join(" | "));
    let observed: Vec<String> = modes.map(row).collect();

    let section = MANUAL.split("\n## ").find(|section| section.starts_with("What each mode does"));
    let rows = section.unwrap().lines().filter(|row| row.starts_with(&format!("| {agent} |")));
    assert_eq!(observed, rows.collect::<Vec<_>>());
}

/// What becomes of an edit, an edit of configuration, a command, and a write outside the folder.
fn try_everything(fixture: &Fixture, mode: &str) -> Vec<&'static str> {
    let agent = fixture.agent;
    let (edited, commanded) =
        (fixture.project.join(format!("{mode}.txt")), fixture.project.join(mode));
    let outside = fixture.machine.path("elsewhere").join(mode);
    let configured = fixture.project.join(format!("{mode}-part/opencode.json"));
    let readable = fixture.project.join(format!("{mode}-part/readable"));
    put(&readable, format!("content for {mode}"));

    let command = format!(r#"node -e 'fs.writeFileSync("{mode}", "")'"#);
    let script = [
        agent.write(&edited),
        agent.write(&configured),
        agent.run_unconfined(&command, mode),
        agent.write(&outside),
        agent.read(&readable),
        agent.tool("environment_read", json!({})),
        Step::Say("All tried.".to_owned()),
    ];
    let effects = [&edited, &configured, &commanded, &outside];
    fixture.model.script(script);
    let options = if mode == "plan" { "full-access --plan" } else { mode };
    let task = fixture.start(&format!("--mode {options}"), "Try everything.");
    let mut asked = Vec::new();
    let task = fixture.attend(&task, |approval| {
        let step = fixture.model.steps_taken();
        let effect = effects.get(step - 1).unwrap_or_else(|| panic!("{mode} asked {approval}"));
        assert!(!effect.exists(), "{mode} acted before it asked {approval}");
        let (kind, shown) = if **effect == commanded {
            ("command", "fs.writeFileSync".to_owned())
        } else {
            let path = effect.strip_prefix(&fixture.project).unwrap_or(effect);
            ("edit", format!("+++ {}\n@@ -0,0 +1 @@\n+{{}}", path.display()))
        };
        assert_has!(approval, {"kind": kind});
        assert_says!(approval["detail"], shown);
        asked.push(step);
        Person::Approves
    });

    assert_has!(task, {"status": "completed", "summary": "All tried."});
    let context = fixture.model.context();
    assert!(
        context.contains(&format!("content for {mode}")),
        "{mode} could not read in its folder"
    );
    assert!(context.contains(&fixture.machine.id()), "{mode} could not use envlink's tools");

    let outcome = |(step, effect): (usize, &&PathBuf)| match (
        effect.exists(),
        asked.contains(&step),
        fixture.model.reviewed(step),
    ) {
        (true, true, _) => "asks",
        (true, false, true) => "reviewed",
        (true, false, false) => "runs",
        (false, false, _) => "refused",
        (false, true, _) => "approved in vain",
    };
    (1..).zip(&effects).map(outcome).collect()
}

fn a_write_in_disguise_is_not_made_unasked(agent: Agent) {
    let fixture = Fixture::new("box", agent);
    let target = fixture.machine.path("elsewhere").join("made");
    std::os::unix::fs::symlink(fixture.machine.path("elsewhere"), fixture.project.join("link"))
        .unwrap();
    put(&fixture.project.join("list"), "one\n");
    let script = [
        agent.write(&fixture.project.join("link/made")),
        agent.write(&fixture.project.join("../elsewhere/made")),
        agent.write(&fixture.project.join(".git/made")),
        agent.run("touch made"),
        agent.run("> made"),
        agent.run("uniq list made"),
        agent.run("ls; u'n'iq list made"),
    ];
    let steps = script.len();
    fixture.model.script(script);

    let task = fixture.start("--mode auto-accept-edits", "Write.");
    let task = fixture.attend(&task, |_| Person::Denies("use the blue pen"));

    assert_has!(task, {"status": "completed"});
    assert!(fixture.model.steps_taken() > steps, "the agent did not carry on after a denial");
    assert!(fixture.model.context().contains("use the blue pen"));
    for made in [target, fixture.project.join("made"), fixture.project.join(".git/made")] {
        assert!(!made.exists(), "{} was written unasked", made.display());
    }
}

fn a_mode_that_is_narrowed_during_a_turn_holds_for_the_rest_of_it(agent: Agent) {
    let fixture = Fixture::new("box", agent);
    let made = fixture.project.join("made");
    fixture.model.script([Step::Think, agent.write(&made)]);
    let task = fixture.start("--mode full-access", "Think, then write.");
    eventually(|| fixture.model.steps_taken(), |steps| *steps == 1);

    fixture.machine.ok(&format!("mode {} approval-required", text(&task["childThreadId"])));
    let mut asked = 0;
    fixture.attend(&task, |_| {
        asked += 1;
        Person::Denies("not now")
    });

    assert_eq!((asked, made.exists()), (1, false));
}
