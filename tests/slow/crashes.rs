//! A node that dies just before or just after any of its commits leaves one honest state.

use serde_json::{Value, json};

use crate::fake_agent::*;
use crate::harness::*;
use crate::repository::{self, sh};

/// More than any story has. It only keeps a broken test from going on for ever.
const MOST_CUES: u32 = 200;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Victim {
    Laptop,
    Box,
}

/// Two machines whose nodes die on cue, and are started again as a service manager would.
struct Stage {
    laptop: Machine,
    target: Machine,
    agent: FakeAgent,
    victim: Victim,
    has_crashed: bool,
}

impl Stage {
    fn new(victim: Victim) -> Self {
        let agent = FakeAgent::new();
        let config = format!("default_provider = 'agent'\n{}", agent.provider("agent", ALL_MODES));
        let start = |label, config: &str| {
            let mut machine = Machine::new(label);
            let cue = machine.path("cue").display().to_string();
            machine.env.push(("ENVLINK_CRASH_FILE".into(), cue));
            machine.configure(config);
            machine.serve();
            machine.ok("project add ../app");
            machine
        };
        let (laptop, target) = (start("laptop", &config), start("box", ""));
        Self { laptop, target, agent, victim, has_crashed: false }
    }

    fn victim(&mut self) -> &mut Machine {
        if self.victim == Victim::Laptop { &mut self.laptop } else { &mut self.target }
    }

    /// Plays `story` with a crash at its first cue, then at its second, and so on until it has no more.
    /// Before it does anything that counts, the story calls [`Self::arm`] with the number that it is given.
    fn at_every_cue(&mut self, fewest: u32, story: impl Fn(&mut Self, u32)) {
        for cue in 0..MOST_CUES {
            eprintln!("cue {cue} on the {:?}", self.victim);
            story(self, cue);
            if !std::mem::take(&mut self.has_crashed) {
                return assert!(cue >= fewest, "the story had only {cue} cues");
            }
        }
        panic!("the story never ended");
    }

    fn arm(&mut self, cue: u32) {
        self.victim().write("cue.new", &cue.to_string());
        std::fs::rename(self.victim().path("cue.new"), self.victim().path("cue")).unwrap();
    }

    /// After this, both nodes are up and stay so.
    fn disarm(&mut self) {
        let (cue, spent) = (self.victim().path("cue"), self.victim().path("cue.spent"));
        eventually(
            || {
                self.revive();
                let was_armed = std::fs::rename(&cue, &spent).is_ok();
                // The node may have been counting just then, and would put the file back.
                let is_up = self.victim().run("tasks").status == Some(0);
                is_up && !was_armed && !cue.exists()
            },
            |is_settled| *is_settled,
        );
    }

    fn revive(&mut self) {
        if self.victim().has_died() {
            self.has_crashed = true;
            self.victim().serve();
        }
    }

    /// Tries until `attempt` gives something, through whatever crash comes.
    #[track_caller]
    fn insist<T: std::fmt::Debug>(&mut self, attempt: impl Fn(&Self) -> Result<T, Value>) -> T {
        let attempt = || {
            self.revive();
            attempt(self)
        };
        eventually(attempt, Result::is_ok).unwrap()
    }
}

fn ask(machine: &Machine, line: &str) -> Result<Value, Value> {
    let finished = machine.run(&format!("--json {line}"));
    if finished.status == Some(0) { Ok(finished.json()) } else { Err(finished.json()) }
}

fn titled(entries: &Value, title: &str) -> Vec<Value> {
    list(entries).iter().filter(|entry| entry["title"] == title).cloned().collect()
}

fn is_final(work: &Value) -> bool {
    ["completed", "failed", "cancelled", "interrupted"].contains(&text(&work["status"]))
}

fn pairing(victim: Victim) {
    Stage::new(victim).at_every_cue(4, |stage, cue| {
        stage.arm(cue);
        let invite = stage.insist(|stage| ask(&stage.target, "invite --access full-access"));
        stage.insist(|stage| {
            let links = ask(&stage.laptop, "links")?;
            match list(&links["links"]).is_empty() {
                true => ask(&stage.laptop, &format!("link {}", text(&invite["invite"]))),
                false => Ok(links),
            }
        });
        stage.disarm();

        stage.laptop.link_has("status", "reachable");
        assert_has!(stage.target.json("links")["grants"], [{ "label": "laptop", "status": "active" }]);
        assert_eq!(stage.laptop.ok(&format!("run {ON_BOX} 'echo linked'")), "linked\n");
        stage.laptop.ok("unlink box");
    });
}

/// An agent sends its code and a command, which is approved from the laptop, reports, and changes a file.
fn delegating(victim: Victim) {
    let mut stage = Stage::new(victim);
    stage.laptop.link_to(&stage.target, "--access full-access --approvals caller");
    repository::init(&stage.laptop);
    repository::clone(&stage.laptop, &stage.target);

    stage.at_every_cue(10, |stage, cue| {
        let (title, marks) = (format!("child {cue}"), format!("marks-{cue}"));
        stage.laptop.write("work/sent", &title);
        stage.laptop.detach("--mode full-access lead");
        let parent = stage.agent.turn("lead");
        let command = format!(
            "echo ran >> {}; envlink tool thread_report '{{\"message\":\"half way\"}}'; cp -v sent back",
            stage.target.path(&marks).display()
        );
        let target = json!({ "environmentId": "box", "providerInstanceId": "shell" });
        let arguments = json!({ "task": command, "title": title, "target": target, "runtimeMode": "approval-required" });
        let tools = parent.tools();

        stage.arm(cue);
        let answer = tools.call("delegate_task", arguments);
        parent.reply("delegated");
        let tasks = stage.insist(|stage| {
            for approval in list(&ask(&stage.laptop, "approvals")?["approvals"]) {
                ask(&stage.laptop, &format!("approve {}", text(&approval["approvalId"])))?;
            }
            stage.agent.prompts().iter().for_each(|prompt| stage.agent.turn(prompt).reply("noted"));
            let tasks = titled(&ask(&stage.laptop, "tasks")?["tasks"], &title);
            let mut thread = ask(&stage.laptop, &format!("show {}", parent.thread()))?;
            match tasks.iter().all(is_final) && is_final(&thread["thread"]) {
                true => Ok(tasks),
                false => Err(json!([tasks, thread["thread"].take()])),
            }
        });
        stage.disarm();

        let (children, marks) =
            (titled(&stage.target.json("threads")["threads"], &title), stage.target.read(&marks));
        let [task] = tasks.as_slice() else {
            assert!(answer.is_err() && victim == Victim::Laptop, "a task was lost: {answer:?}");
            return assert_eq!((tasks, children, marks), Default::default());
        };
        assert_has!(json!(children), [{ "threadId": task["childThreadId"], "status": task["status"] }]);
        if task["status"] == "completed" {
            assert_has!(task["reports"], [{ "text": "half way" }]);
            let back = format!("git show {}:back", text(&task["changes"]["branch"]));
            assert_eq!((sh(&stage.laptop, "work", &back), marks), (title, "ran\n".into()));
        } else {
            assert_eq!((text(&task["status"]), victim), ("interrupted", Victim::Box));
            assert!(["", "ran\n"].contains(&marks.as_str()), "{marks}");
        }
        assert_one_wake(stage, &parent.thread(), task);
    });
}

/// The result reaches a run that completes exactly once, though a run that was cut off may have had it.
fn assert_one_wake(stage: &Stage, parent: &str, task: &Value) {
    let follow_up = stage.laptop.json(&format!("send {parent} 'anything else?'"));
    stage.agent.turn("anything else?").reply("noted");
    stage.laptop.task_is(text(&follow_up["taskId"]), "completed");

    let transcript = stage.laptop.json(&format!("show {parent}"));
    let mut told = 0;
    for item in list(&transcript["items"]) {
        let words = text(&item["text"]);
        match text(&item["type"]) {
            "notification" => {
                told += words.matches(&format!("ended: {}", text(&task["status"]))).count()
            }
            "note" if words.contains("its node restarted") => told = 0,
            _ => {}
        }
    }
    assert_eq!(told, 1, "{transcript:#}");
}

fn stopping(victim: Victim) {
    let mut stage = Stage::new(victim);
    stage.laptop.link_to(&stage.target, "--access full-access");
    stage.at_every_cue(4, |stage, cue| {
        let id = stage.laptop.detach(&format!("{ON_BOX} 'echo $$ > pid-{cue}; exec sleep 100'"));
        let pid = stage.target.await_file(&format!("app/pid-{cue}"));

        stage.arm(cue);
        let task = stage.insist(|stage| {
            ask(&stage.laptop, &format!("stop {id}"))?;
            let task = ask(&stage.laptop, &format!("show {id}"))?;
            if is_final(&task) { Ok(task) } else { Err(task) }
        });
        stage.disarm();

        // A box that dies before it has the stop has ended the run by dying.
        let cut_off = victim == Victim::Box && task["status"] == "interrupted";
        assert!(task["status"] == "cancelled" || cut_off, "{task:#}");
        let child = stage.target.json(&format!("show {}", text(&task["childThreadId"])));
        assert_eq!(child["thread"]["status"], task["status"]);
        eventually(|| is_alive(pid.trim()), |is_alive| !is_alive);
    });
}

#[test]
fn pairing_survives_every_crash_of_the_machine_that_links() {
    pairing(Victim::Laptop);
}

#[test]
fn pairing_survives_every_crash_of_the_machine_that_invites() {
    pairing(Victim::Box);
}

#[test]
fn a_task_has_one_child_and_one_wake_through_every_crash_of_its_caller() {
    delegating(Victim::Laptop);
}

#[test]
fn a_task_has_one_child_and_one_wake_through_every_crash_of_its_host() {
    delegating(Victim::Box);
}

#[test]
fn a_stop_takes_effect_through_every_crash_of_its_caller() {
    stopping(Victim::Laptop);
}

#[test]
fn a_stop_takes_effect_through_every_crash_of_its_host() {
    stopping(Victim::Box);
}
