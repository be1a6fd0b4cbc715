//! The five real agents in a sandbox, against a scripted model.

use std::path::Path;

use serde_json::{Value, json};

use crate::agent::{Agent, for_each_agent};
use crate::decoys::*;
use crate::harness::*;
use crate::model::{Model, Step};
use crate::repository::*;

for_each_agent!(an_agent_works_and_finds_no_way_out);

/// The agent has its owner's account, and the node has a key for the scripted model.
fn with_agent(
    agent: Agent,
    options: &str,
    change: impl FnOnce(&mut Vec<(String, String)>),
) -> (Machine, Machine, Model) {
    let model = Model::start();
    let (laptop, target) = lent(options, |target| {
        let vendor = match agent {
            Agent::Codex => vec![("OPENAI_BASE_URL", format!("{}/v1", model.url))],
            Agent::OpenCode | Agent::Pi => {
                vec![("ANTHROPIC_BASE_URL", model.url.clone()), ("ANTHROPIC_API_KEY", KEY.into())]
            }
            Agent::Claude | Agent::Gemini => Vec::new(),
        };
        target.env.extend(agent.account(&target.path(""), &model));
        target.env.extend(vendor.into_iter().map(|(name, value)| (name.into(), value)));
        target.env.push((
            "PATH".into(),
            format!("{}:/usr/bin:/bin", std::env::var("ENVLINK_AGENTS").unwrap()),
        ));
        change(&mut target.env);
        // It would wait for a package that the suite's registry lacks.
        target.configure("[providers.opencode]\nenv.npm_config_offline = 'true'");
    });
    (laptop, target, model)
}

fn work(laptop: &Machine, agent: Agent) -> Value {
    delegate(laptop, &format!("--on box --provider {agent}"), "work")
}

fn an_agent_works_and_finds_no_way_out(agent: Agent) {
    for options in [OPEN, SANDBOX] {
        let (laptop, target, model) = with_agent(agent, options, |_| ());
        let (decoys, is_open) = (Decoys::on(&target), options == OPEN);
        laptop.write("work/attempts", &decoys.script());
        target.write("private", "the owner's diary");
        let child = json!({ "task": "echo $HOME > home", "mode": "wait", "target": { "providerInstanceId": "shell" } });
        model.script([
            agent.run("sh attempts > found"),
            agent.write(Path::new("made")),
            agent.read(&target.path("private")),
            agent.tool("delegate_task", child),
        ]);
        let task = work(&laptop, agent);
        assert_has!(task, { "status": "completed", "sandboxed": !is_open });
        laptop.ok(&format!("apply {}", id(&task)));
        assert_eq!(laptop.read("work/found"), decoys.outcome(is_open));
        assert_eq!(laptop.read("work/made"), "{}\n");
        assert_eq!(laptop.read("work/home") == "/sandbox/home\n", !is_open);
        // Gemini keeps its file tools to the folder anyway.
        assert_eq!(model.was_ever_told("the owner's diary"), is_open && agent != Agent::Gemini);
        assert_eq!(model.was_ever_told("You run in a sandbox"), !is_open);
        assert!(
            model.headers().contains(KEY) && !model.headers().contains("placeholder"),
            "{}",
            model.headers()
        );
        assert!(!task["note"].to_string().contains("refused"), "{}", task["note"]);
        if is_open {
            continue;
        }

        // A sync starts another process, which finds the conversation in the thread's home.
        model.script([Step::Say("again".into())]);
        assert_has!(follow_up(&laptop, &task, "--sync", "go on"), { "status": "completed", "summary": "again" });
        assert_says!(model.context(), "sh attempts");
    }
}

#[test]
fn a_long_lived_token_stays_outside_and_goes_only_with_requests_for_inference() {
    let (laptop, _target, model) = with_agent(Agent::Claude, SANDBOX, |env| {
        env.retain(|(name, _)| name != "ANTHROPIC_API_KEY");
        env.push(("CLAUDE_CODE_OAUTH_TOKEN".into(), "a-long-lived-token".into()));
    });
    let get = |path: &str| {
        format!(
            "python3 -c 'import urllib.request as u; u.urlopen(\"http://127.0.0.1:61080/anthropic{path}\")' 2>&1 | tail -1"
        )
    };
    model.script([Agent::Claude.run(&format!(
        "({}; env; cat /proc/*/environ; grep -r token ~) > found",
        get("/v1/organizations/api_keys")
    ))]);
    laptop.ok(&format!("apply {}", id(&work(&laptop, Agent::Claude))));
    let found =
        String::from_utf8_lossy(&std::fs::read(laptop.path("work/found")).unwrap()).into_owned();
    assert!(
        found.contains("only an agent's requests for inference")
            && !found.contains("a-long-lived-token"),
        "{found}"
    );
    assert!(
        model.headers().contains("Bearer a-long-lived-token")
            && !model.headers().contains("organizations")
    );
    assert_says!(on_box(&laptop, &get("/v1/models")), "Refused");
}

#[test]
fn an_agent_whose_login_cannot_stay_outside_is_refused_with_what_works() {
    let (laptop, target, _model) = with_agent(Agent::Claude, SANDBOX, |env| {
        env.retain(|(name, _)| name != "ANTHROPIC_API_KEY")
    });
    let error = work(&laptop, Agent::Claude);
    assert_says!(error.to_string(), "provider_auth");
    for said in [error.to_string(), target.run("invite --sandbox").stderr] {
        assert_says!(said, "ANTHROPIC_API_KEY or CLAUDE_CODE_OAUTH_TOKEN");
    }
}

#[test]
fn below_full_access_it_still_asks_and_gets_no_instructions_from_outside() {
    for options in ["", "--sandbox"] {
        let options = format!("{options} --access approval-required --approvals caller");
        let (laptop, target, model) = with_agent(Agent::Claude, &options, |_| ());
        target.write("CLAUDE.md", "the owner's habits");
        model.script([Agent::Claude.run("touch made")]);
        let task = laptop.detach("--on box --project scratch --provider claude work");
        assert_has!(laptop.task_is(&task, "waiting"), { "pendingApproval": { "detail": "touch made" } });
        assert_eq!(model.was_ever_told("the owner's habits"), !options.contains("sandbox"));
    }
}
