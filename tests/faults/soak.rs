//! Three nodes in a ring send each other tasks while the network fails and they are killed at random.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use parking_lot::Mutex;
use serde_json::Value;

use crate::harness::*;
use crate::internet::{Host, Internet};

const SITES: usize = 3;
const SENDERS: usize = 6;
/// The soak fails by itself if it has not sent everything by then.
const LONGEST: Duration = Duration::from_hours(1);

struct Site {
    host: Host,
    machine: Mutex<Machine>,
}

#[derive(Debug, Default)]
struct Faults {
    kills: u32,
    partitions: u32,
    lossy_spells: u32,
}

fn setting(name: &str, default: usize) -> usize {
    env::var(name).map_or(default, |value| value.parse().expect(name))
}

#[test]
fn no_task_is_lost_or_started_twice_and_no_process_is_left() {
    let (count, seed, began) =
        (setting("SOAK_TASKS", 5_000), setting("SOAK_SEED", 1), Instant::now());
    let (before, sites) = (processes(), ring());
    let next = AtomicUsize::new(0);
    let faults = thread::scope(|scope| {
        let senders = [(); SENDERS].map(|()| {
            scope.spawn(|| {
                let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                numbers
                    .take_while(|number| *number < count)
                    .for_each(|number| send(&sites, number));
            })
        });
        let (mut random, mut faults) = (fastrand::Rng::with_seed(seed as u64), Faults::default());
        while !senders.iter().all(|sender| sender.is_finished()) {
            assert!(began.elapsed() < LONGEST);
            strike(&sites[random.usize(..SITES)], &mut random, &mut faults);
            thread::sleep(Duration::from_millis(random.u64(500..3_000)));
        }
        faults
    });

    let machines = sites.map(|site| site.machine.into_inner());
    let mut outcomes = HashMap::new();
    for (index, caller) in machines.iter().enumerate() {
        let sent = (index..count).step_by(SITES);
        check(caller, &machines[(index + 1) % SITES], sent, &mut outcomes);
    }
    let nodes = machines.each_ref().map(|machine| machine.node().pid());
    let is_expected = |pid: &u32| nodes.contains(pid) || before.contains_key(pid);
    eventually(processes, |alive| alive.keys().all(is_expected));
    assert!(faults.kills > 0 && faults.partitions > 0 && faults.lossy_spells > 0, "{faults:?}");
    println!("{count} tasks in {:.0?} with seed {seed}: {faults:?}, {outcomes:?}", began.elapsed());
}

/// Each site is linked to the next.
fn ring() -> [Site; SITES] {
    let internet = Internet::new();
    let sites = ["a", "b", "c"].map(|label| {
        let (host, _) = internet.host();
        Site { machine: host.node(label, "0.0.0.0:7341", "").into(), host }
    });
    for (index, site) in sites.iter().enumerate() {
        let invite = sites[(index + 1) % SITES].machine.lock().invite("--access full-access");
        site.machine.lock().ok(&format!("link --as next {invite}"));
    }
    sites
}

/// Sends as a careful script would: with a key, until it has an answer. Every tenth command tries to
/// leave a process behind.
fn send(sites: &[Site], number: usize) {
    let rest =
        if number.is_multiple_of(10) { "setsid sleep 9999 & sleep 0.5" } else { "sleep 0.05" };
    let line = format!(
        "--json run --detach --key {number} --title {number} --on next --project app --provider shell \
         'echo {number} >> marks; {rest}; echo done {number}'"
    );
    let attempt = || {
        let started = sites[number % SITES].machine.lock().spawn(&line);
        started.finish()
    };
    eventually(attempt, |finished| finished.status == Some(0));
}

fn strike(site: &Site, random: &mut fastrand::Rng, faults: &mut Faults) {
    let kind = (faults.kills + faults.partitions + faults.lossy_spells) % 4;
    // Mostly shorter than it takes a node to notice, and now and then longer.
    let spell =
        Duration::from_millis(if random.u8(..8) == 0 { 25_000 } else { random.u64(200..4_000) });
    let drop_packets = |hook: &str, which: &str| {
        site.host.nft(&format!(
            "table inet fault {{ chain fault {{ type filter hook {hook} priority filter; {which} drop; }}; }}"
        ));
    };
    match kind {
        0 | 2 => {
            faults.kills += 1;
            site.machine.lock().kill();
            thread::sleep(Duration::from_millis(random.u64(..1_000)));
            return site.machine.lock().serve();
        }
        // One direction is enough to lose answers to commands that did arrive.
        1 => {
            faults.partitions += 1;
            drop_packets(if random.bool() { "input" } else { "postrouting" }, "");
        }
        _ => {
            faults.lossy_spells += 1;
            drop_packets("input", &format!("numgen random mod 100 < {}", random.u8(10..40)));
        }
    }
    thread::sleep(spell);
    site.host.sh("nft delete table inet fault");
}

/// Every task has one record on each side, the two agree, and its command left one mark at most.
fn check(
    caller: &Machine,
    host: &Machine,
    sent: impl Iterator<Item = usize>,
    outcomes: &mut HashMap<&'static str, u32>,
) {
    let is_open = |task: &&Value| ["queued", "running"].contains(&text(&task["status"]));
    let open = || list(&caller.json("tasks")["tasks"]).iter().filter(is_open).count();
    // Patience is for a standstill, and begins again whenever the queue has moved.
    let mut left = open();
    while left > 0 {
        left = eventually(open, |now| *now < left);
    }

    let (mut tasks, mut threads) = (by_title(caller, "tasks"), by_title(host, "threads"));
    let mut marks = HashMap::<usize, u32>::new();
    host.read("app/marks")
        .lines()
        .for_each(|mark| *marks.entry(mark.parse().unwrap()).or_default() += 1);
    for number in sent {
        let (task, thread) =
            (tasks.remove(&number).expect("a task"), threads.remove(&number).expect("a thread"));
        assert_has!(thread, { "threadId": task["childThreadId"], "status": task["status"] });
        let outcome = match (text(&task["status"]), marks.remove(&number)) {
            ("completed", Some(1)) if task["summary"] == format!("done {number}\n") => "completed",
            ("interrupted", Some(1)) => "interrupted after its mark",
            ("interrupted", None) => "interrupted before its mark",
            (_, marks) => panic!("{marks:?} marks for {task:#}"),
        };
        if outcome != "completed" {
            assert_says!(task["note"], "its node restarted");
        }
        *outcomes.entry(outcome).or_default() += 1;
    }
    assert_eq!((tasks.len(), threads.len(), marks.len()), (0, 0, 0), "nothing else was made");
}

fn by_title(machine: &Machine, what: &str) -> HashMap<usize, Value> {
    let mut all = HashMap::new();
    for entry in list(&machine.json(what)[what]) {
        let twin = all.insert(text(&entry["title"]).parse().unwrap(), entry.clone());
        assert_eq!(twin, None, "{entry:#}");
    }
    all
}

/// The command line of every living process that can be seen from here.
fn processes() -> HashMap<u32, String> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let read = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        Some((
            pid,
            fs::read_to_string(entry.path().join("cmdline"))
                .ok()
                .filter(|line| !line.is_empty())?,
        ))
    };
    entries.filter_map(read).collect()
}
