//! A worker joins with an invite, gets only the tasks that name its tag, and leaves nothing behind.

use envlink_mesh::oauth::LinkBack;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;
use crate::peer::Peer;
use crate::placement::{links_are, machine_of};
use crate::repository::{before_git, branch, init, sh};

const POOL: &str = "--any --tag pool --provider shell";

struct Worker {
    process: Started,
    machine: Machine,
}

impl Worker {
    fn start(label: &str, invite: &str, flags: &str) -> Self {
        let mut machine = Machine::new(label);
        machine.write("invite", invite);
        machine.write("tmp/decoy", "");
        machine.env.push(("TMPDIR".into(), machine.path("tmp").display().to_string()));
        let process =
            machine.spawn(&format!("serve --json --label {label} --join ../invite {flags}"));
        Self { process, machine }
    }

    fn joined(label: &str, invite: &str, flags: &str) -> Self {
        let worker = Self::start(label, invite, flags);
        worker.process.until("\"joined\"");
        worker
    }

    /// Waits until it has exited, and checks that its home is gone.
    #[track_caller]
    fn exits(self, status: i32) -> Value {
        let finished = self.process.finish().exited(status);
        assert_eq!(sh(&self.machine, "tmp", "ls"), "decoy\n");
        finished.json()
    }
}

#[test]
fn a_task_waits_for_a_worker_which_brings_its_code_back_and_leaves_no_row() {
    let laptop = Machine::start("laptop");
    init(&laptop);
    let invite = laptop.invite("--workers 2 --tag pool");
    let id = laptop.detach(&format!("{POOL} 'cat old > made'"));
    assert_has!(laptop.json(&format!("show {id}")), { "status": "queued", "remoteChild": null });
    assert_has!(laptop.json("links")["workerInvites"], [{ "tag": "pool", "places": 2 }]);

    let worker = Worker::start("one", &invite, "--grant full-access --exit-when-idle 4s");
    let task = laptop.task_is(&id, "completed");
    assert_eq!(machine_of(&task), "pool-one");
    assert_has!(worker.exits(0), { "label": "pool-one", "joined": "laptop" });
    assert_eq!(sh(&laptop, "work", &format!("git show {}:made", branch(&task))), "old\n");
    assert_has!(laptop.json("links"), { "links": [], "grants": [], "workerInvites": [{ "places": 1 }] });
}

#[test]
fn a_worker_gets_no_access_and_only_tasks_that_name_the_invites_tag() {
    let laptop = Machine::start("laptop");
    let worker =
        Worker::joined("one", &laptop.invite("--workers 1 --tag pool"), "--grant full-access");
    links_are(
        &laptop,
        json!([{ "worker": true, "machine": { "tags": ["pool"] }, "status": "reachable" }]),
    );
    assert_has!(laptop.json("links"), { "grants": [] });
    let home = serde_json::from_str::<Value>(&worker.process.stdout()).unwrap()["home"].take();
    assert_has!(worker.machine.json(&format!("--home {} links", text(&home))), { "links": [] });

    for choice in ["--any", "--all", &format!("--any --tag {}", std::env::consts::OS)] {
        assert_has!(laptop.fails(3, &format!("run {choice} --provider shell true")), { "code": "no_machine_fits" });
    }
    assert_eq!(
        laptop.pipe("exec --any --tag pool cat", b"through\n").exited(0).stdout,
        "through\n"
    );
    assert_eq!(laptop.ok("exec --all --tag pool echo hi"), "pool-one | hi\n");
}

#[test]
fn a_worker_cannot_give_itself_tags() {
    let laptop = Machine::start("laptop");
    let machine = Machine::new("one");
    machine.configure("tags = ['gpu']");
    machine.write("invite", &laptop.invite("--workers 1 --tag pool"));
    let _worker = machine.spawn("serve --join ../invite --grant full-access");
    links_are(&laptop, json!([{ "machine": { "tags": ["pool"] } }]));
    assert_has!(laptop.fails(3, "run --any --tag gpu --provider shell true"), { "code": "no_machine_fits" });
}

#[test]
fn an_invite_that_is_used_up_closed_expired_or_of_another_kind_says_so() {
    let laptop = Machine::start("laptop");
    let refusal = |invite: &str, status| {
        Worker::start("late", invite, "--grant full-access").exits(status)["message"].take()
    };
    let invite = laptop.invite("--workers 1 --tag pool");
    assert_says!(
        Machine::start("other").pipe("link - --json", invite.as_bytes()).exited(2).stdout,
        "serve --join"
    );
    let _first = Worker::joined("one", &invite, "--grant full-access");
    assert_says!(refusal(&invite, 3), "as many workers have joined");
    assert_says!(refusal(&laptop.invite("--access full-access"), 2), "not for workers");
    assert_says!(refusal("", 2), "invite");

    for (options, closes) in [("--valid-for 2s", false), ("", true)] {
        let invite = laptop.invite(&format!("--workers 5 --tag brief {options}"));
        let id = laptop.detach("--any --tag brief --provider shell true");
        if closes {
            laptop.ok("invite --tag brief --close");
        }
        assert_has!(laptop.task_is(&id, "failed"), { "error": { "code": "no_machine_fits" } });
        assert_says!(refusal(&invite, 3), "expired");
        laptop.fails(3, "run --any --tag brief --provider shell true");
    }
    laptop.fails(2, "invite --workers 1 --tag pool --project app");
}

#[test]
fn the_task_of_a_worker_that_is_ended_or_killed_is_interrupted_and_runs_nowhere_else() {
    for (signal, cause) in [(Signal::TERM, "told to end"), (Signal::KILL, "was unreachable for")] {
        let laptop = Machine::start("laptop");
        let invite = laptop.invite("--workers 2 --tag pool --lost-after 2s");
        let doomed = Worker::joined("one", &invite, "--grant full-access --max-running 1");
        let log = laptop.path("app/log");
        let id = laptop.detach(&format!("{POOL} 'echo ran >> {}; {UNTIL_GO}'", log.display()));
        laptop.await_file("app/log");
        let next = laptop.detach(&format!("{POOL} true"));
        doomed.process.signal(signal);
        assert_says!(laptop.task_is(&id, "interrupted").to_string(), cause);
        links_are(&laptop, json!([]));

        let _heir = Worker::joined("two", &invite, "--grant full-access");
        assert_eq!(machine_of(&laptop.task_is(&next, "completed")), "pool-two");
        assert_eq!(laptop.read("app/log"), "ran\n");
    }
}

#[test]
fn a_worker_keeps_its_result_until_its_caller_is_back() {
    let mut laptop = Machine::start("laptop");
    init(&laptop);
    let worker = Worker::joined(
        "one",
        &laptop.invite("--workers 1 --tag pool"),
        "--grant full-access --exit-when-idle 5s",
    );
    let script = format!(
        "echo new > made; cd {}; echo > began; {UNTIL_GO}; echo > ended",
        laptop.path("app").display()
    );
    let id = laptop.detach(&format!("{POOL} '{script}'"));
    laptop.await_file("app/began");
    laptop.kill();
    laptop.write("app/go", "");
    laptop.await_file("app/ended");
    laptop.serve();
    let task = laptop.task_is(&id, "completed");
    assert_eq!(sh(&laptop, "work", &format!("git show {}:made", branch(&task))), "new\n");
    worker.exits(0);
}

#[test]
fn a_worker_ends_when_it_is_unlinked_and_a_waiting_task_can_be_stopped() {
    let laptop = Machine::start("laptop");
    let worker =
        Worker::joined("one", &laptop.invite("--workers 2 --tag pool"), "--grant full-access");
    links_are(&laptop, json!([{ "status": "reachable" }]));
    laptop.ok("unlink pool-one");
    worker.exits(0);
    let id = laptop.detach(&format!("{POOL} true"));
    laptop.ok(&format!("stop {id}"));
    laptop.task_is(&id, "cancelled");
}

#[test]
fn a_worker_cannot_change_its_tag_with_another_invite() {
    let laptop = Machine::start("laptop");
    let terms = Peer::stranger_to(&laptop)
        .redeem(&laptop.invite("--access auto"))
        .unwrap()
        .issuer_info
        .terms;
    let offer = || {
        Some(LinkBack {
            token: "mine".to_owned().into(),
            terms: terms.clone(),
            addresses: Vec::new(),
        })
    };
    let (peer, invite) = (Peer::stranger_to(&laptop), laptop.invite("--workers 1 --tag pool"));
    peer.redeem_with(&invite, offer()).unwrap();
    peer.redeem_with(&invite, offer()).unwrap();
    assert!(peer.redeem_with(&laptop.invite("--workers 1 --tag secret"), offer()).is_err());
}

#[test]
fn a_worker_keeps_the_ceiling_of_the_config_that_it_started_with() {
    let (laptop, machine) = (Machine::start("laptop"), Machine::new("one"));
    machine.configure("max_runtime_mode = 'auto'");
    machine.write("invite", &laptop.invite("--workers 1 --tag pool"));
    let worker = machine.spawn("serve --json --join ../invite --grant full-access");
    worker.until("\"joined\"");
    let home = serde_json::from_str::<Value>(&worker.stdout()).unwrap()["home"].take();
    assert_says!(machine.run(&format!("--home {} reload", text(&home))).stderr, "worker");
    assert_has!(machine.json(&format!("--home {} status", text(&home))), { "maxRuntimeMode": "auto" });
    worker.signal(Signal::TERM);
    worker.finish().exited(0);
}

#[test]
fn a_worker_is_not_idle_while_it_receives_a_tasks_code() {
    let (laptop, mut machine) = (Machine::start("laptop"), Machine::new("one"));
    init(&laptop);
    before_git(&mut machine, "case \"$*\" in *index-pack*) sleep 9;; esac");
    machine.write("invite", &laptop.invite("--workers 1 --tag pool"));
    let id = laptop.detach(&format!("{POOL} 'cat old'"));
    let worker = machine.spawn("serve --join ../invite --grant full-access --exit-when-idle 4s");
    assert_has!(laptop.task_is(&id, "completed"), { "summary": "old\n" });
    worker.finish().exited(0);
}
