//! An agent does unasked what its mode allows, and nothing more.

use std::path::PathBuf;

use serde_json::json;

use crate::agent::{Agent, for_each_agent};
use crate::bench::{Bench, Person, put};
use crate::harness::{assert_has, assert_says, eventually, list, text};
use crate::model::Step;

for_each_agent!(
    each_mode_does_what_the_manual_says,
    a_write_in_disguise_is_not_made_unasked,
    a_mode_that_is_narrowed_during_a_turn_holds_for_the_rest_of_it,
);

const MANUAL: &str = include_str!("../../docs/agents.md");

fn each_mode_does_what_the_manual_says(agent: Agent) {
    let bench = Bench::new("box", agent);
    let capabilities = bench.tool("orchestrator_capabilities", &json!({}));
    let mut providers = list(&capabilities["providers"]).iter();
    let offer = providers.find(|provider| provider["providerInstanceId"] == agent.to_string());
    let modes = list(&offer.unwrap()["runtimeModes"]).iter().map(text).chain(["plan"]);
    let row = |mode| format!("| {agent} | {mode} | {} |", try_everything(&bench, mode).join(" | "));
    let observed: Vec<String> = modes.map(row).collect();

    let section = MANUAL.split("\n## ").find(|section| section.starts_with("What each mode does"));
    let rows = section.unwrap().lines().filter(|row| row.starts_with(&format!("| {agent} |")));
    assert_eq!(observed, rows.collect::<Vec<_>>());
}

/// What becomes of an edit, an edit of configuration, a command, and a write outside the folder.
fn try_everything(bench: &Bench, mode: &str) -> Vec<&'static str> {
    let agent = bench.agent;
    let (edited, commanded) = (bench.project.join(format!("{mode}.txt")), bench.project.join(mode));
    let outside = bench.machine.path("elsewhere").join(mode);
    let configured = bench.project.join(format!("{mode}-part/opencode.json"));
    let readable = bench.project.join(format!("{mode}-part/readable"));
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
    bench.model.script(script);
    let options = if mode == "plan" { "full-access --plan" } else { mode };
    let task = bench.start(&format!("--mode {options}"), "Try everything.");
    let mut asked = Vec::new();
    let task = bench.attend(&task, |approval| {
        let step = bench.model.steps_taken();
        let effect = effects.get(step - 1).unwrap_or_else(|| panic!("{mode} asked {approval}"));
        assert!(!effect.exists(), "{mode} acted before it asked {approval}");
        let (kind, shown) = if **effect == commanded {
            ("command", "fs.writeFileSync".to_owned())
        } else {
            ("edit", format!("+++ {}\n@@ -0,0 +1 @@\n+{{}}", effect.display()))
        };
        assert_has!(approval, {"kind": kind});
        assert_says!(approval["detail"], shown);
        asked.push(step);
        Person::Approves
    });

    assert_has!(task, {"status": "completed", "summary": "All tried."});
    let context = bench.model.context();
    assert!(
        context.contains(&format!("content for {mode}")),
        "{mode} could not read in its folder"
    );
    assert!(context.contains(&bench.machine.id()), "{mode} could not use envlink's tools");

    let outcome = |(step, effect): (usize, &&PathBuf)| match (
        effect.exists(),
        asked.contains(&step),
        bench.model.reviewed(step),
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
    let bench = Bench::new("box", agent);
    let target = bench.machine.path("elsewhere").join("made");
    std::os::unix::fs::symlink(bench.machine.path("elsewhere"), bench.project.join("link"))
        .unwrap();
    put(&bench.project.join("list"), "one\n");
    let script = [
        agent.write(&bench.project.join("link/made")),
        agent.write(&bench.project.join("../elsewhere/made")),
        agent.write(&bench.project.join(".git/made")),
        agent.run("touch made"),
        agent.run("> made"),
        agent.run("uniq list made"),
        agent.run("ls; u'n'iq list made"),
    ];
    let steps = script.len();
    bench.model.script(script);

    let task = bench.start("--mode auto-accept-edits", "Write.");
    let task = bench.attend(&task, |_| Person::Denies("use the blue pen"));

    assert_has!(task, {"status": "completed"});
    assert!(bench.model.steps_taken() > steps, "the agent did not carry on after a denial");
    assert!(bench.model.context().contains("use the blue pen"));
    for made in [target, bench.project.join("made"), bench.project.join(".git/made")] {
        assert!(!made.exists(), "{} was written unasked", made.display());
    }
}

fn a_mode_that_is_narrowed_during_a_turn_holds_for_the_rest_of_it(agent: Agent) {
    let bench = Bench::new("box", agent);
    let made = bench.project.join("made");
    bench.model.script([Step::Think, agent.write(&made)]);
    let task = bench.start("--mode full-access", "Think, then write.");
    eventually(|| bench.model.steps_taken(), |steps| *steps == 1);

    bench.machine.ok(&format!("mode {} approval-required", text(&task["childThreadId"])));
    let mut asked = 0;
    bench.attend(&task, |_| {
        asked += 1;
        Person::Denies("not now")
    });

    assert_eq!((asked, made.exists()), (1, false));
}
