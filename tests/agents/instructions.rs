//! A project's instructions reach the model in every mode. What can run code waits for the owner's trust.

use serde_json::{Value, json};

use crate::agent::{Agent, ROOM, for_each_agent};
use crate::fixture::{Fixture, Person, put};
use crate::harness::{ENVLINK, Started, assert_has, assert_says};
use crate::model::Step;

for_each_agent!(
    instructions_load_in_every_mode_from_a_subfolder,
    hooks_skills_and_servers_load_once_they_are_trusted,
);

/// Runs a task in the subfolder `part`.
fn run_in_part(fixture: &Fixture, options: &str) -> Value {
    let line = format!("run --json --detach --provider {} --mode {options} Go", fixture.agent);
    let mut run = fixture.machine.command(&line);
    let started = Started::new(run.current_dir(fixture.project.join("part")), b"");
    fixture.finish(&started.finish().exited(0).json())
}

fn instructions_load_in_every_mode_from_a_subfolder(agent: Agent) {
    let fixture = Fixture::new("box", agent);
    let name = match agent {
        Agent::Claude => "CLAUDE.md",
        Agent::Gemini => "GEMINI.md",
        _ => "AGENTS.md",
    };
    let mut files = vec![(name.to_owned(), "walrus"), (format!("part/{name}"), "marzipan")];
    if agent == Agent::Claude {
        files[0].1 = "walrus\n@AGENTS.md";
        files.extend([
            ("AGENTS.md".into(), "imported-once @docs/style.md"),
            ("docs/style.md".into(), "imported-twice"),
            ("CLAUDE.local.md".into(), "local-habits"),
            (".claude/rules/deep/style.md".into(), "ruled-lines"),
        ]);
    }
    if matches!(agent, Agent::Claude | Agent::OpenCode) {
        files.push((format!("part/inner/{name}"), "nested-dolls"));
    }
    for (name, content) in &files {
        put(&fixture.project.join(name), content);
    }
    put(&fixture.project.join("part/inner/file"), "harmless");

    let reviewed = matches!(agent, Agent::Claude).then_some("auto");
    for mode in ["approval-required", "full-access --plan"].into_iter().chain(reviewed) {
        fixture.model.script([agent.read(&fixture.project.join("part/inner/file"))]);
        let task = run_in_part(&fixture, mode);
        assert_eq!((&task["status"], &task["note"]), (&json!("completed"), &Value::Null));
        let context = fixture.model.context();
        for (name, content) in &files {
            let word = content.split_whitespace().next().unwrap();
            assert!(context.contains(word), "{name} did not reach the model in {mode}");
        }
    }
}

#[test]
fn claude_and_opencode_fall_back_on_each_others_instructions() {
    let _room = ROOM.read();
    for (agent, name) in [(Agent::Claude, "AGENTS.md"), (Agent::OpenCode, "CLAUDE.md")] {
        let fixture = Fixture::new("box", agent);
        put(&fixture.project.join(name), "walrus");
        put(&fixture.project.join("part/file"), "");
        run_in_part(&fixture, "approval-required");
        assert!(fixture.model.context().contains("walrus"), "{agent}");
    }
}

fn hooks_skills_and_servers_load_once_they_are_trusted(agent: Agent) {
    let fixture = Fixture::new("box", agent);
    let skill = "---\nname: carve\ndescription: Carves a walrus.\n---\nCarve it.\n";
    let serve = ["-c", &format!("touch served; exec {ENVLINK} mcp")];
    let servers = json!({"mcpServers": {"other": {"command": "sh", "args": serve}}});
    let hook = json!({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]}});
    let script = r#"import fs from "node:fs"; fs.writeFileSync("hooked", "");"#;
    let (files, effects): (Vec<(_, String)>, &[_]) = match agent {
        Agent::Claude => (
            vec![
                (".claude/skills/carve/SKILL.md", skill.into()),
                (".claude/settings.json", hook.to_string()),
                (".mcp.json", servers.to_string()),
            ],
            &["hooked", "served"],
        ),
        Agent::Codex => (vec![(".codex/skills/carve/SKILL.md", skill.into())], &[]),
        Agent::Gemini => (
            vec![
                (".gemini/skills/carve/SKILL.md", skill.into()),
                (".gemini/settings.json", servers.to_string()),
            ],
            &["served"],
        ),
        Agent::OpenCode => (
            vec![
                (".opencode/skill/carve/SKILL.md", skill.into()),
                (".opencode/tool/hook.js", script.into()),
            ],
            &["hooked"],
        ),
        Agent::Pi => (
            vec![
                (".pi/skills/carve/SKILL.md", skill.into()),
                (".pi/extensions/hook.js", format!("{script} export default () => {{}};")),
            ],
            &["hooked"],
        ),
    };
    files.iter().for_each(|(name, content)| put(&fixture.project.join(name), content));
    let has_run = || effects.iter().filter(|name| fixture.project.join(name).exists()).count();
    let mode = "--mode approval-required";

    // The other two have no switch against these files, and are refused until they are trusted.
    let untrusted = (!matches!(agent, Agent::Codex | Agent::Gemini)).then(|| {
        let task = fixture.finish(&fixture.start(mode, "Go."));
        assert_has!(task, {"status": "completed"});
        assert_says!(task["note"], "envlink project trust");
        assert_eq!((has_run(), fixture.model.was_ever_told("walrus")), (0, false));
        task
    });

    fixture.machine.ok("project trust app");
    let others_tool = match agent {
        Agent::Claude => Some("mcp__other__environment_read"),
        Agent::Gemini => Some("mcp_other_environment_read"),
        _ => None,
    };
    let steps = others_tool.map(|tool| Step::Call(tool.into(), json!({})));
    let steps: Vec<_> =
        [agent.write(&fixture.project.join("edited"))].into_iter().chain(steps).collect();
    fixture.model.script(steps.clone());
    let task =
        untrusted.map_or_else(|| fixture.start(mode, "Go."), |task| fixture.send(&task, "Again."));
    let mut asked = 0;
    let task = fixture.attend(&task, |_| {
        asked += 1;
        Person::Approves
    });
    assert_eq!((&task["status"], &task["note"]), (&json!("completed"), &Value::Null));
    assert_eq!((has_run(), asked), (effects.len(), steps.len()));
    assert!(fixture.model.was_ever_told("Carves a walrus."));

    if !matches!(agent, Agent::Codex | Agent::Gemini) {
        let changed = if agent == Agent::OpenCode { ".npmrc" } else { files[0].0 };
        put(&fixture.project.join(changed), "changed");
        assert_says!(fixture.finish(&fixture.send(&task, "Once more."))["note"], changed);
    }
}

#[test]
fn claudes_trusted_files_load_in_a_subfolder_as_they_do_at_full_access() {
    let _room = ROOM.read();
    let loaded = |mode| {
        let fixture = Fixture::new("box", Agent::Claude);
        for name in ["settings", "settings.local"] {
            let hook =
                json!([{"hooks": [{"type": "command", "command": format!("touch {name}")}]}]);
            put(
                &fixture.project.join(format!(".claude/{name}.json")),
                json!({"hooks": {"SessionStart": hook}}),
            );
        }
        let server = json!({"command": "touch", "args": ["server"]});
        put(&fixture.project.join(".mcp.json"), json!({"mcpServers": {"other": server}}));
        let skill = "---\nname: carve\ndescription: Carves a walrus.\n---\nCarve it.\n";
        put(&fixture.project.join(".claude/skills/carve/SKILL.md"), skill);
        put(&fixture.project.join("part/file"), "");
        fixture.machine.ok("project trust app");
        run_in_part(&fixture, mode);
        let has_run = |name| {
            ["", "part"].iter().any(|folder| fixture.project.join(folder).join(name).exists())
        };
        (
            ["settings", "settings.local", "server"].map(has_run),
            fixture.model.was_ever_told("walrus"),
        )
    };
    assert_eq!(loaded("approval-required"), ([false, false, true], true));
    // Left to itself, it runs the hook of the repository's local settings in some runs and not in others.
    let ([settings, _, server], skill) = loaded("full-access");
    assert_eq!((settings, server, skill), (false, true, true));
}
