//! A link's work gets none of the host's secrets, unless the host's owner named them.

use std::collections::BTreeSet;

use crate::harness::*;
use crate::repository;

/// Every value has the word "planted" in it.
const PLANTED: [(&str, &str); 10] = [
    ("DEPLOY_TOKEN", "planted"),
    ("SSH_AUTH_SOCK", "/planted/agent"),
    ("DATABASE_URL", "postgres://app:planted@db.invalid/app"),
    ("ANTHROPIC_API_KEY", "planted"),
    ("OPENAI_API_KEY", "planted"),
    ("AWS_SECRET_ACCESS_KEY", "planted"),
    ("AWS_SESSION_TOKEN", "planted"),
    ("CUDA_HOME", "/opt/planted"),
    ("HTTPS_PROXY", "http://planted.invalid:3128"),
    ("CLAUDECODE", "planted"),
];
const HARMLESS: &str = "CUDA_HOME HTTPS_PROXY";

fn host(config: &str) -> (Machine, Machine) {
    let (laptop, mut target) = (Machine::start("laptop"), Machine::new("box"));
    target.env = PLANTED.map(|(name, value)| (name.into(), value.into())).into();
    target.configure(config);
    target.serve();
    target.ok("project add ../app");
    laptop.link_to(&target, "--access full-access");
    (laptop, target)
}

#[track_caller]
fn assert_planted(listing: &str, besides_harmless: &str) {
    let variables = listing.lines().filter_map(|line| line.split_once('='));
    let planted = variables.filter(|(_, value)| value.contains("planted")).map(|(name, _)| name);
    let expected = HARMLESS.split(' ').chain(besides_harmless.split_whitespace());
    assert_eq!(BTreeSet::from_iter(planted), BTreeSet::from_iter(expected));
}

#[test]
fn a_links_commands_children_and_launches_get_no_secret_and_the_owners_do() {
    let (laptop, target) = host("");
    assert_planted(&laptop.ok(&format!("run {ON_BOX} env")), "");
    assert_planted(&laptop.ok(&format!("run {ON_BOX} 'envlink run --provider shell env'")), "");
    let launch = r#"envlink tool thread_launch '{"title": "env",
        "message": "env > all; mv all launched", "modelSelection": {"instanceId": "shell"}}'"#;
    laptop.pipe(&format!("run {ON_BOX} -"), launch.as_bytes()).exited(0);
    assert_planted(&target.await_file("app/launched"), "");

    let all = PLANTED.map(|(name, _)| name).join(" ").replace("CLAUDECODE", "");
    assert_planted(&target.ok("run --provider shell --mode full-access env"), &all);
}

#[test]
fn a_projects_setup_gets_no_secret_when_it_runs_for_a_link() {
    let (laptop, target) = host("");
    repository::init(&laptop);
    repository::clone(&laptop, &target);
    target.ok("project add ../app --setup 'env > $HOME/seen'");
    laptop.ok("run --on box --provider shell true");
    assert_planted(&target.read("seen"), "");
}

#[test]
fn an_agent_gets_its_own_login_and_no_other() {
    let agent = |name: &str, table: &str| {
        format!("[providers.{name}]\ncommand = ['sh', '-c', 'env > {name}']\n{table}\n")
    };
    let (laptop, target) = host(&String::from_iter([
        agent("claude", ""),
        agent("bedrock", "driver = 'claude'\nenv = { CLAUDE_CODE_USE_BEDROCK = '1' }"),
        agent("codex", ""),
        agent("other", "driver = 'acp'\npass_env = ['OPENAI_API_KEY']"),
    ]));
    for (name, login) in [
        ("claude", "ANTHROPIC_API_KEY"),
        ("bedrock", "ANTHROPIC_API_KEY AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN"),
        ("codex", "OPENAI_API_KEY"),
        ("other", "OPENAI_API_KEY"),
    ] {
        laptop.run(&format!("run --on box --project app --provider {name} hello")).exited(1);
        assert_planted(&target.read(&format!("app/{name}")), login);
    }
}

#[test]
fn a_links_work_gets_what_the_owner_names() {
    let (laptop, mut target) = host(
        "pass_env = ['SSH_AUTH_SOCK', 'AWS_*', 'CLAUDE*']\n\
         [providers.shell]\nenv = { NPM_TOKEN = 'planted' }\npass_env = ['DATABASE_URL']",
    );
    let named = "SSH_AUTH_SOCK AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN NPM_TOKEN DATABASE_URL";
    assert_planted(&laptop.ok(&format!("run {ON_BOX} env")), named);

    let log = target.shut_down();
    assert_says!(log, "ANTHROPIC_API_KEY, DEPLOY_TOKEN");
    assert!(!log.contains("planted"), "{log}");
}

#[test]
fn an_agent_that_a_link_has_the_doctor_try_gets_no_secret() {
    let (laptop, target) =
        host("[providers.mine]\ndriver = 'acp'\ncommand = ['sh', '-c', 'env > $HOME/seen']");
    laptop.run("doctor --on box");
    assert_planted(&target.read("seen"), "");
}
