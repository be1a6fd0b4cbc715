//! The README and the guides work as they are written. `tests/sandbox` follows the one about lending.

use serde_json::{Value, json};

use crate::fake_agent::{ALL_MODES, FakeAgent, Mcp};
use crate::harness::guide::{blocks, follow, install, install_cargo, page};
use crate::harness::*;
use crate::notifications::Ntfy;
use crate::repository::{init, sh};

/// "laptop" in a repository, and "box" with an agent and this config, linked as the first guide does it.
fn machines(config: &str) -> (Machine, Machine, FakeAgent) {
    let (mut laptop, mut target, agent) =
        (Machine::start("laptop"), Machine::new("box"), FakeAgent::new());
    target.configure(&format!(
        "default_provider = 'agent'\n{config}\n{}",
        agent.provider("agent", ALL_MODES)
    ));
    install_cargo(&mut target);
    target.serve();
    let home = target.path("home");
    install(
        &mut laptop,
        "ssh",
        &format!("#!/bin/sh\nshift 2\nENVLINK_HOME={} exec envlink \"$@\"", home.display()),
    );
    init(&laptop);
    sh(&laptop, "work", "echo target >> .gitignore; git commit -qam ignore");
    follow(&page("docs/quick-start.md"), &[("laptop", &laptop), ("box", &target)]);
    assert_has!(target.json("access laptop full-access --approvals here"), { "before": { "access": "auto-accept-edits" } });
    laptop.link_has("access", "full-access");
    (laptop, target, agent)
}

/// Follows a page while the agent writes each of `turns` into a file.
fn follow_with_agent(name: &str, turns: &[&str]) -> Machine {
    let (laptop, _target, agent) = machines("");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for words in turns {
                let turn = agent.turn(words);
                turn.edits("fixed", words);
                turn.reply("Done.");
            }
        });
        follow(&page(name), &[("laptop", &laptop)]);
    });
    laptop
}

#[test]
fn the_readme() {
    assert_eq!(follow_with_agent("README.md", &["flaky"]).read("work/fixed"), "flaky");
}

#[test]
fn run_my_tests_on_the_box() {
    let laptop = follow_with_agent("docs/guides/tests.md", &[]);
    assert_says!(laptop.read("work/text"), "formatted");
    assert_eq!(laptop.read("work/target/debug/app"), "built\n");
}

#[test]
fn hand_a_task_to_an_agent() {
    let laptop = follow_with_agent("docs/guides/agent.md", &["flaky", "comment"]);
    assert_eq!(laptop.read("work/fixed"), "comment");
    assert_eq!(sh(&laptop, "work", "git branch"), "* main\n");
}

#[test]
fn let_my_own_agent_delegate() {
    let ((laptop, target), page) =
        (linked("--access full-access --approvals caller"), page("docs/guides/agent.md"));
    let arguments = page.lines().find_map(|line| line.split_once(" -- envlink ")).unwrap().1;
    let place =
        json!({ "environmentId": "box", "projectId": "app", "providerInstanceId": "shell" });
    let task = Mcp::start(&mut laptop.command(arguments))
        .ok("delegate_task", json!({ "task": "touch tested", "target": place }));
    let id = text(&task["taskId"]);
    laptop.task_is(id, "waiting");
    laptop.ok(&format!("approve {id}"));
    laptop.task_is(id, "completed");
    assert!(target.path("app/tested").exists());
}

#[test]
fn answer_from_a_phone() {
    let (page, ntfy) = (page("docs/guides/phone.md"), Ntfy::start(Vec::new()));
    let config = blocks(&page, "toml")
        .next()
        .unwrap()
        .replace("https://ntfy.sh", &format!("http://{}", ntfy.address));
    let target = Machine::with_config("box", &format!("{config}listen = 0"));
    follow(&page, &[("box", &target)]);
    assert_has!(ntfy.messages(1), [{ "path": "/a-name-that-nobody-could-guess" }]);
}

#[test]
fn use_it_from_my_editor() {
    let ((laptop, target, agent), page) = (machines(""), page("docs/guides/editor.md"));
    follow(&page, &[("box", &target)]);
    let settings: Value = serde_json::from_str(blocks(&page, "json").next().unwrap()).unwrap();
    let server = &settings["agent_servers"]["box"];
    let mut command = laptop.program(text(&server["command"]));
    command.args(list(&server["args"]).iter().map(text));
    let (editor, mut input) = Started::with_open_input(&mut command);
    let mut call = |id: u32, method: &str, params: Value| {
        let request = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        std::io::Write::write_all(&mut input, format!("{request}\n").as_bytes()).unwrap();
    };
    let answer = |id: u32| {
        let find = || {
            editor
                .stdout()
                .lines()
                .filter_map(|line| serde_json::from_str(line).ok())
                .find(|own: &Value| own["id"] == id)
        };
        eventually(find, Option::is_some).unwrap()["result"].take()
    };
    call(1, "initialize", json!({ "protocolVersion": 1 }));
    call(2, "session/new", json!({ "cwd": laptop.path("work"), "mcpServers": [] }));
    call(
        3,
        "session/prompt",
        json!({ "sessionId": answer(2)["sessionId"], "prompt": [{ "type": "text", "text": "fix it" }] }),
    );
    let turn = agent.turn("fix it");
    turn.edits("fixed", "yes");
    turn.reply("Done.");
    assert_has!(answer(3), { "stopReason": "end_turn" });
    assert_eq!(laptop.read("work/fixed"), "yes");
}

#[test]
fn use_many_machines() {
    let ((laptop, target, _), page) = (machines(""), page("docs/guides/many-machines.md"));
    target.configure(blocks(&page, "toml").next().unwrap());
    crate::repository::clone(&laptop, &target);
    target.ok("project add ../app");
    let mut cluster = Machine::new("cluster");
    install_cargo(&mut cluster);
    // One job of the array. `tests/slurm` has the real scheduler.
    let job = "#!/bin/sh\nshift\nSLURM_JOB_ID=1 SLURM_CPUS_ON_NODE=1 IDLE=5s sh \"$@\" >../job.log 2>&1 &";
    install(&mut cluster, "sbatch", job);
    cluster.write("work/worker.sbatch", &guide::page("deploy/worker.sbatch"));
    follow(&page, &[("laptop", &laptop), ("box", &target), ("cluster", &cluster)]);
    assert!(sh(&laptop, "work", "ls -l ~/batch.invite").starts_with("-rw-------"));
    eventually(|| laptop.json("links"), |all| each(&all["links"], "label") == ["box"]);
}
