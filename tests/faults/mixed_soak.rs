//! Tasks with code, input, fetches, questions and `--any` under faults. Every tree and byte is checked.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::Value;

use crate::harness::*;
use crate::sites::{LABELS, Sites, UNDER_FAULTS, setting};

const SENDERS: usize = 12;
const WORKSPACES_MIB: u64 = 16;
const KINDS: [(&str, Kind); 5] =
    [("code", code), ("input", input), ("fetch", fetch), ("question", question), ("any", any)];

/// Sends the task with this number, checks its result, and returns it.
type Kind = fn(&Sender<'_>, usize) -> Value;

/// A person at one site, with a checkout of their own.
struct Sender<'a> {
    sites: &'a Sites,
    site: usize,
    folder: std::path::PathBuf,
    /// One file for all sites, in which each command notes that it has run.
    marks: &'a str,
}

#[test]
fn every_tree_and_byte_is_right_and_no_task_passes_its_ceiling() {
    let (count, began) = (setting("SOAK_MIXED_TASKS", 5_000), Instant::now());
    let sites = Sites::start(&format!("max_worktree_mib = {WORKSPACES_MIB}"));
    // Always up and idle, and so the best choice for `--any` but for its ceiling.
    let guarded = sites.internet.host().0.node("guarded", "0.0.0.0:7341", "max_running = 100");
    for machine in &sites.machines {
        machine.lock().link_to(&guarded, "--access auto");
    }
    let marks = guarded.path("marks").display().to_string();
    let senders = Vec::from_iter((0..SENDERS).map(|index| Sender::new(&sites, index, &marks)));

    let (ended, mut usages) = (Mutex::new(BTreeMap::new()), Vec::new());
    for numbers in [0..count / 5, count / 5..count] {
        let next = AtomicUsize::new(numbers.start);
        let work = |sender: &Sender<'_>| {
            let claimed = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            for number in claimed.take_while(|number| *number < numbers.end) {
                let task = KINDS[number % KINDS.len()].1(sender, number);
                ended.lock().insert(number, task);
            }
        };
        sites.under_faults(|| {
            thread::scope(|scope| senders.iter().for_each(|own| drop(scope.spawn(|| work(own)))))
        });
        usages.push(sites.usage());
    }

    let (mut runs, mut outcomes) = (vec![0; count], BTreeMap::<_, u32>::new());
    let mut wrong = Vec::new();
    guarded.read("marks").lines().for_each(|mark| runs[mark.parse::<usize>().unwrap()] += 1);
    for (number, task) in ended.into_inner() {
        match (text(&task["status"]), runs[number]) {
            ("completed", 1) => {}
            ("interrupted", 0 | 1) => assert_says!(task["note"], "its node restarted"),
            (_, runs) => wrong.push(format!("{runs} runs of {task}")),
        }
        *outcomes
            .entry((KINDS[number % KINDS.len()].0, text(&task["status"]).to_owned()))
            .or_default() += 1;
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert_eq!(outcomes.values().sum::<u32>() as usize, count);
    assert_has!(guarded.json("threads"), { "threads": [] });
    drop(guarded);
    println!(
        "{count} tasks in {:.0?}: {:?}, {outcomes:?}, {usages:?}",
        began.elapsed(),
        sites.finish()
    );
    usages[1].has_not_grown_since(&usages[0]);
    // Besides the workspaces, there are mirrors, the store's log, and the files that were fetched.
    assert!(
        usages[1].other_kib < (WORKSPACES_MIB << 10) + 64 * count as u64 / 5 + (32 << 10),
        "{usages:?}"
    );
}

/// The child must see the sender's whole tree, and the branch must have exactly what the child made of it.
fn code(sender: &Sender<'_>, number: usize) -> Value {
    const LIST: &str = "cksum file-*";
    let seen = sender.sh(&format!("seq {number} {} > file-{}; {LIST}", number + 300, number % 7));
    let task = sender.run(number, &sender.next(), &format!("{LIST} | tee made"));
    if task["status"] == "completed" {
        assert_eq!(task["summary"], seen);
        let branch = text(&task["changes"]["branch"]);
        assert_eq!(sender.sh(&format!("git show {branch}:made")), seen);
        assert_eq!(sender.sh(&format!("git diff --name-only {branch}")), "made\n");
    }
    task
}

fn input(sender: &Sender<'_>, number: usize) -> Value {
    let bytes = Vec::from_iter((0..100_000).map(|index| (index * 31 + number) as u8));
    let line = format!(
        "exec --key {number} --title input-{number}. {} --project app 'echo {number} >> {}; cat'",
        sender.next(),
        sender.marks
    );
    let attempt = || sender.envlink(&line, &bytes);
    let has_started =
        |exec: &Finished| exec.status == Some(0) || exec.stderr.contains("its node restarted");
    let exec = within(UNDER_FAULTS, attempt, has_started);
    let task =
        sender.until(&format!("tasks --limit 1 input-{number}."), |_| true)["tasks"][0].take();
    assert_eq!(task["status"] == "completed", exec.status == Some(0), "{task:#}");
    assert!(
        exec.bytes == bytes || (exec.status != Some(0) && bytes.starts_with(&exec.bytes)),
        "{task:#}"
    );
    task
}

fn fetch(sender: &Sender<'_>, number: usize) -> Value {
    let make = format!("seq {number} {}", number + 5_000);
    let task = sender.run(
        number,
        &format!("{} --project scratch", sender.next()),
        &format!("{make} > built"),
    );
    if task["status"] == "completed" {
        sender.until(
            &format!("get {} built --to ../fetched --overwrite", text(&task["taskId"])),
            |_| true,
        );
        sender.sh(&format!("{make} | cmp - ../fetched/built"));
    }
    task
}

fn question(sender: &Sender<'_>, number: usize) -> Value {
    let ask = r#"envlink tool ask "{\"question\": \"Which?\"}""#;
    let id = sender.start(number, &format!("{} --project app", sender.next()), ask);
    let answered = || {
        let task = sender.until(&format!("show {id}"), |_| true);
        if task["status"] == "waiting" {
            sender.envlink(&format!("answer {id} answer-{number}"), b"");
        }
        task
    };
    let task = within(UNDER_FAULTS, answered, has_ended);
    if task["status"] == "completed" {
        assert_says!(task["summary"], format!("\"answer-{number}\""));
    }
    task
}

fn any(sender: &Sender<'_>, number: usize) -> Value {
    let task =
        sender.run(number, "--any --project app --mode full-access", &format!("echo {number}"));
    assert!(task["status"] != "completed" || task["summary"] == format!("{number}\n"), "{task:#}");
    task
}

fn has_ended(task: &Value) -> bool {
    task["status"]
        .as_str()
        .is_some_and(|status| !["queued", "running", "waiting"].contains(&status))
}

impl<'a> Sender<'a> {
    fn new(sites: &'a Sites, index: usize, marks: &'a str) -> Self {
        let site = index % LABELS.len();
        let folder = sites.machines[site].lock().path(&format!("sender-{index}/checkout"));
        std::fs::create_dir_all(&folder).unwrap();
        let sender = Self { sites, site, folder, marks };
        sender.sh(&format!(
            "git init -q; git config user.name test; git config user.email test@example.com
             for n in 0 1 2 3 4 5 6; do echo {index} > file-$n; done; git add .; git commit -qm first"
        ));
        sender
    }

    fn next(&self) -> String {
        format!("--on {}", LABELS[(self.site + 1) % LABELS.len()])
    }

    fn run(&self, number: usize, place: &str, script: &str) -> Value {
        self.until(&format!("show {}", self.start(number, place, script)), has_ended)
    }

    fn start(&self, number: usize, place: &str, script: &str) -> String {
        let line = format!(
            "run --detach --key {number} {place} --provider shell 'echo {number} >> {}; {script}'",
            self.marks
        );
        text(&self.until(&line, |_| true)["taskId"]).into()
    }

    /// Repeats a command until it succeeds with an answer that is `wanted`.
    fn until(&self, line: &str, wanted: fn(&Value) -> bool) -> Value {
        let attempt = || self.envlink(&format!("--json {line}"), b"");
        within(UNDER_FAULTS, attempt, |done| done.status == Some(0) && wanted(&done.json())).json()
    }

    fn envlink(&self, line: &str, input: &[u8]) -> Finished {
        let mut command = self.sites.machines[self.site].lock().command(line);
        Started::new(command.current_dir(&self.folder), input).finish()
    }

    fn sh(&self, script: &str) -> String {
        let mut command = self.sites.machines[self.site].lock().program("sh");
        Started::new(command.args(["-ec", script]).current_dir(&self.folder), b"")
            .finish()
            .exited(0)
            .stdout
    }
}
