//! A node with one real agent, and the model behind it.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::agent::Agent;
use crate::harness::{Machine, eventually, list, text};
use crate::model::Model;

/// The agent is the node's provider three times: under its own name with no config, as `unconfined`
/// with `unconfined_reads`, and as `spare` on another account.
pub(crate) struct Fixture {
    pub(crate) machine: Machine,
    pub(crate) agent: Agent,
    pub(crate) model: Model,
    pub(crate) spare_model: Model,
    /// The folder of the project `app`.
    pub(crate) project: PathBuf,
}

/// What is done with an approval.
pub(crate) enum Person {
    Approves,
    Denies(&'static str),
}

impl Fixture {
    pub(crate) fn new(label: &str, agent: Agent) -> Self {
        let programs = std::env::var("ENVLINK_AGENTS").expect("run this with tests/agents/run");
        let (mut machine, model, spare_model) =
            (Machine::new(label), Model::start(), Model::start());
        for folder in ["tmp", "elsewhere"] {
            fs::create_dir(machine.path(folder)).unwrap();
        }
        machine.env = agent.account(&machine.path("user"), &model);
        machine.env.push(("PATH".into(), format!("{programs}:/usr/bin:/bin")));
        machine.env.push(("TMPDIR".into(), machine.path("tmp").display().to_string()));

        let spare = agent.account(&machine.path("spare"), &spare_model);
        let spare: String =
            spare.iter().map(|(name, value)| format!("env.{name} = {value:?}\n")).collect();
        machine.configure(&format!(
            "[providers.unconfined]\ndriver = '{agent}'\nunconfined_reads = true\n\
             [providers.spare]\ndriver = '{agent}'\n{spare}"
        ));
        machine.serve();

        assert!(machine.program("git").args(["init", "-q", "../app"]).status().unwrap().success());
        machine.ok("project add ../app");
        Self { project: machine.path("app"), machine, agent, model, spare_model }
    }

    /// The command that gives the agent a task.
    pub(crate) fn run(&self, options: &str, task: &str) -> String {
        format!("run --detach --project app --provider {} {options} {}", self.agent, quote(task))
    }

    pub(crate) fn start(&self, options: &str, task: &str) -> Value {
        self.machine.json(&self.run(options, task))
    }

    /// Follows a finished task up, and returns the task that this opens.
    pub(crate) fn send(&self, task: &Value, message: &str) -> Value {
        self.tool("thread_send", &json!({"threadId": task["childThreadId"], "message": message}))
    }

    pub(crate) fn tool(&self, name: &str, input: &Value) -> Value {
        self.machine.json(&format!("tool {name} {}", quote(&input.to_string())))
    }

    /// Waits for a task to end, with `person` answering its approvals.
    pub(crate) fn attend(&self, task: &Value, mut person: impl FnMut(&Value) -> Person) -> Value {
        let wait = json!({"taskId": task["taskId"], "timeoutMs": 5_000});
        let look = || {
            for approval in list(&self.machine.json("approvals")["approvals"]) {
                let id = text(&approval["approvalId"]);
                self.machine.ok(&match person(approval) {
                    Person::Approves => format!("approve {id}"),
                    Person::Denies(reason) => format!("deny {id} --message {}", quote(reason)),
                });
            }
            self.tool("task_status", &wait)
        };
        let ends = ["completed", "failed", "cancelled", "interrupted"];
        eventually(look, |task| ends.contains(&text(&task["status"])))
    }

    /// The ids and names of the processes that work in the project.
    pub(crate) fn processes(&self) -> Vec<(i32, String)> {
        let describe = |process: fs::DirEntry| {
            fs::read_link(process.path().join("cwd")).ok().filter(|cwd| *cwd == self.project)?;
            let name = fs::read_to_string(process.path().join("comm")).ok()?;
            Some((process.file_name().to_str()?.parse().ok()?, name.trim().to_owned()))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(describe).collect()
    }

    /// Waits for a task to end without a word from anyone.
    pub(crate) fn finish(&self, task: &Value) -> Value {
        self.attend(task, |approval| panic!("it asked {approval:#}"))
    }
}

pub(crate) fn put(path: &Path, content: impl ToString) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content.to_string()).unwrap();
}

fn quote(text: &str) -> String {
    shlex::try_quote(text).unwrap().into_owned()
}
