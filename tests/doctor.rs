//! `doctor` finds what is wrong, says how to fix it, and tells a peer only what its grant covers.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::fake_agent::{ALL_MODES, FakeAgent};
use crate::harness::*;
use crate::repository::sh;

/// A machine with a fake agent in place of each known agent, so that no real one is ever started.
fn with_fake_agents(label: &str, config: &str) -> (Machine, FakeAgent) {
    let agent = FakeAgent::new();
    let known = ["claude", "codex", "gemini", "opencode", "pi"];
    let tables = known.map(|name| agent.provider(name, ALL_MODES)).concat();
    (Machine::with_config(label, &format!("{config}\n{tables}")), agent)
}

/// The findings of a `doctor` that exits with `status`. Each that is not well has a code and a fix.
#[track_caller]
fn doctor(machine: &Machine, status: i32, flags: &str) -> Vec<Value> {
    let findings = list(&machine.fails(status, &format!("doctor {flags}"))["findings"]).to_vec();
    for finding in findings.iter().filter(|finding| finding["verdict"] != "ok") {
        assert!(
            !text(&finding["code"]).is_empty() && !text(&finding["help"]).is_empty(),
            "{finding}"
        );
    }
    findings
}

/// By its check, or by its subject.
#[track_caller]
fn about(findings: &[Value], name: &str) -> Value {
    let found = findings.iter().find(|it| it["check"] == name || it["subject"] == name);
    found.cloned().unwrap_or_else(|| panic!("nothing about {name} in {findings:#?}"))
}

/// A provider that leaves a mark in the machine's folder each time that it is started, and then dies.
const BROKEN: &str = "[providers.broken]\ndriver = 'acp'\n\
                      command = ['sh', '-c', 'echo >> ~/started; echo no such module >&2; exit 7']\n";

#[test]
fn a_sound_machine_has_every_part_checked_and_no_agent_gets_a_prompt() {
    let ((laptop, agent), target) = (with_fake_agents("laptop", ""), Machine::start("box"));
    laptop.link_to(&target, "--access auto");
    let findings = doctor(&laptop, 0, "");
    for part in ["node", "config", "key", "store", "git", "box", "app", "claude", "shell"] {
        assert_has!(about(&findings, part), { "verdict": "ok", "code": null });
    }
    assert_has!(about(&findings, "listen"), { "verdict": "warning", "code": "listen_loopback" });
    assert_has!(about(&findings, "claude"), {
        "message": "it starts, and offers approval-required, auto-accept-edits, auto, full-access and plan; \
            it does not tell whether it is logged in",
    });
    assert_eq!(agent.prompts(), [""; 0]);
    assert_has!(laptop.json("threads"), { "threads": [] });
    assert_says!(laptop.ok("doctor"), "Found no problems and ");
}

#[test]
fn an_agent_that_is_missing_dies_or_is_logged_out_is_a_problem() {
    let (machine, _agent) = with_fake_agents(
        "box",
        &format!(
            "{BROKEN}[providers.absent]\ndriver = 'acp'\ncommand = ['no-such-agent']\n\
             [providers.out]\ndriver = 'acp'\ncommand = ['sh', '-c', 'echo Not logged in >&2']"
        ),
    );
    let findings = doctor(&machine, 1, "");
    assert_has!(about(&findings, "absent"), { "verdict": "problem", "code": "provider_unavailable" });
    assert_has!(about(&findings, "out"), { "verdict": "problem", "code": "provider_auth" });
    assert_has!(about(&findings, "broken"), { "verdict": "problem", "code": "provider_error" });
    assert_says!(about(&findings, "broken")["message"], "no such module");
}

#[test]
fn an_exposed_key_is_found_and_the_printed_command_fixes_it() {
    let (machine, _agent) = with_fake_agents("box", "");
    let key = machine.path("home/state/node.key");
    std::fs::set_permissions(&key, PermissionsExt::from_mode(0o644)).unwrap();
    let findings = doctor(&machine, 1, "");
    assert_has!(about(&findings, "key"), { "code": "key_exposed" });

    sh(&machine, "work", text(&about(&findings, "key")["help"]).split('`').nth(1).unwrap());
    doctor(&machine, 0, "");
}

#[test]
fn what_would_trip_the_next_start_is_found_while_the_node_still_runs() {
    let (machine, _agent) = with_fake_agents("box", "");
    machine.configure("max_runtime_mode = 'auto'");
    assert_has!(about(&doctor(&machine, 0, ""), "config"), { "code": "config_changed" });

    machine.configure("\nmax_runtime_mode = 'atuo'");
    sh(&machine, "", "rm home/state/node.key home/state/node.crt; rmdir app");
    let findings = doctor(&machine, 1, "");
    assert_says!(about(&findings, "config")["message"], "config.toml, line 2: ");
    assert_has!(about(&findings, "key"), { "code": "key_changed" });
    assert_has!(about(&findings, "app"), { "code": "project_folder_missing" });
    assert!(!machine.path("home/state/node.key").exists(), "it changes nothing");
}

#[test]
fn a_config_under_another_name_is_pointed_out() {
    let (machine, _agent) = with_fake_agents("box", "max_runtime_mode = 'auto'");
    sh(&machine, "home", "mv config.toml config.toml.txt");
    assert_has!(about(&doctor(&machine, 0, ""), "config"), { "code": "config_misplaced" });
}

#[test]
fn a_link_is_called_and_not_taken_on_trust() {
    let ((laptop, _agent), mut target) = (with_fake_agents("laptop", ""), Machine::start("box"));
    laptop.link_to(&target, "--access auto --expires 1d");
    assert_has!(about(&doctor(&laptop, 0, ""), "box"), { "code": "link_expiring" });
    target.kill();
    assert_has!(about(&doctor(&laptop, 1, ""), "box"), { "code": "link_unreachable" });
    assert_has!(laptop.fails(4, "doctor --on box"), { "code": "link_unreachable" });
}

#[cfg(feature = "relay")]
#[test]
fn a_relay_that_does_not_answer_is_a_problem() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let config = format!("[relay]\nurl = 'http://{}'", silent.local_addr().unwrap());
    let (machine, _agent) = with_fake_agents("box", &config);
    let findings = doctor(&machine, 1, "");
    assert_has!(about(&findings, "relay"), { "code": "relay_unreachable" });
}

#[test]
fn a_node_that_cannot_start_is_examined_all_the_same() {
    let (mut machine, other) = (Machine::start("box"), Machine::start("other"));
    machine.shut_down();
    machine.configure(&format!("listen = '{}'", other.address));
    assert_has!(about(&doctor(&machine, 1, ""), "store"), { "verdict": "ok" });

    sh(&machine, "home/state", "rm -f store.db*; seq 2000 > store.db; chmod 600 store.db");
    machine.env.push(("PATH".into(), machine.path("work").display().to_string()));
    let findings = doctor(&machine, 1, "");
    assert_has!(about(&findings, "node"), { "code": "node_unreachable" });
    assert_says!(about(&findings, "store")["message"], "is damaged");
    assert_says!(about(&findings, "listen")["message"], "the port is already in use");
    assert_has!(about(&findings, "git"), { "code": "git_missing" });
}

#[test]
fn a_peer_is_told_only_what_its_grant_covers() {
    let (laptop, (target, _agent)) = (Machine::start("laptop"), with_fake_agents("box", BROKEN));
    target.ok("project add . --name private");
    target.link_to(&laptop, "--access auto");
    laptop.link_to(&target, "--access auto --project app --provider claude");

    let findings = Value::from(doctor(&laptop, 0, "--on box"));
    assert_has!(findings, [
        { "check": "node" },
        { "check": "grant" },
        { "check": "git" },
        { "check": "project", "subject": "app" },
        { "subject": "claude", "message": "it starts, and offers approval-required, auto-accept-edits, auto and plan; it does not tell whether it is logged in" },
    ]);
    assert!(!findings.to_string().contains(target.path("").to_str().unwrap()), "{findings}");
    assert_eq!(target.read("started"), "");
}

#[test]
fn a_read_only_link_starts_no_agent() {
    let (laptop, (target, _agent)) = (Machine::start("laptop"), with_fake_agents("box", BROKEN));
    laptop.link_to(&target, "--access read-only");
    assert_says!(about(&doctor(&laptop, 0, "--on box"), "broken")["message"], "it is installed");
    assert_eq!(target.read("started"), "");

    target.ok("access laptop auto");
    assert_has!(about(&doctor(&laptop, 1, "--on box"), "broken"), { "code": "provider_error" });
    assert_eq!(target.read("started"), "\n");
}

#[test]
fn a_thread_is_not_told_the_owners_business() {
    let (machine, _agent) = with_fake_agents("box", "");
    let said =
        machine.ok("run --project app --provider shell --mode full-access 'envlink doctor --json'");
    let diagnosis: Value = serde_json::from_str(&said).unwrap();
    let mut checks = each(&diagnosis["findings"], "check");
    checks.dedup();
    assert_eq!(checks, ["node", "git", "project", "provider"]);
}
