//! Three linked nodes whose network fails, and two of which are killed, at random.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use envlink_platform::process_list::descendants;
use parking_lot::Mutex;

use crate::harness::*;
use crate::internet::{Host, Internet};

pub(crate) const LABELS: [&str; 3] = ["a", "b", "c"];
/// For one task. Long outages can follow each other, and together outlast the usual patience.
pub(crate) const UNDER_FAULTS: Duration = Duration::from_mins(5);
/// The longest that one spell of work may take.
const LONGEST: Duration = Duration::from_hours(1);

pub(crate) struct Sites {
    pub(crate) internet: Internet,
    hosts: [Host; 3],
    /// The first is never killed, so that a leak would show in it.
    pub(crate) machines: [Mutex<Machine>; 3],
    faults: Mutex<(fastrand::Rng, Faults)>,
    earlier_processes: HashMap<u32, String>,
}

#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Faults {
    kills: u32,
    partitions: u32,
    lossy_spells: u32,
}

/// What the node that is never killed uses.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Usage {
    memory_kib: u64,
    open_files: usize,
    #[expect(dead_code, reason = "it is only printed")]
    store_kib: u64,
    pub(crate) other_kib: u64,
}

pub(crate) fn setting(name: &str, default: usize) -> usize {
    env::var(name).map_or(default, |value| value.parse().expect(name))
}

impl Sites {
    /// Each is linked to both others.
    pub(crate) fn start(config: &str) -> Self {
        let (earlier_processes, internet) = (processes(), Internet::new());
        let hosts = LABELS.map(|_| internet.host().0);
        let machines = [0, 1, 2].map(|index| {
            let mut machine = hosts[index].machine(LABELS[index], "0.0.0.0:7341", config);
            if let Ok(program) = env::var("SOAK_PROGRAM") {
                machine.envlink = vec![program];
            }
            machine.serve();
            machine.ok("project add ../app");
            machine
        });
        for (caller, host) in [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)] {
            machines[caller].link_to(&machines[host], "--access full-access --new-repos");
        }
        let random = fastrand::Rng::with_seed(setting("SOAK_SEED", 1) as u64);
        let faults = Mutex::new((random, Faults::default()));
        Self { internet, hosts, machines: machines.map(Mutex::new), faults, earlier_processes }
    }

    /// Causes faults for as long as `work` takes.
    pub(crate) fn under_faults<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let ((random, faults), began) = (&mut *self.faults.lock(), Instant::now());
        thread::scope(|scope| {
            let working = scope.spawn(work);
            while !working.is_finished() {
                assert!(began.elapsed() < LONGEST);
                self.strike(random, faults);
                thread::sleep(Duration::from_millis(random.u64(500..3_000)));
            }
            working.join().unwrap()
        })
    }

    pub(crate) fn usage(&self) -> Usage {
        let machine = self.machines[0].lock();
        let process = format!("/proc/{}", machine.node().pid());
        let status = fs::read_to_string(format!("{process}/status")).unwrap();
        let memory = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        let first_number = |text: &str| text.split_whitespace().next().unwrap().parse().unwrap();
        let size = |what: &str| {
            let mut du = machine.program("sh");
            first_number(
                &Started::new(du.args(["-c", &format!("du -sk {what}")]), b"").finish().stdout,
            )
        };
        Usage {
            memory_kib: first_number(memory),
            open_files: fs::read_dir(format!("{process}/fd")).unwrap().count(),
            store_kib: size("../home/state/store.db"),
            other_kib: size("--exclude=store.db ../home"),
        }
    }

    /// Checks that each kind of fault occurred, and that only the nodes are left, each with at most one spare.
    pub(crate) fn finish(&self) -> Faults {
        let nodes = self.machines.each_ref().map(|machine| machine.lock().node().pid());
        eventually(processes, |alive| {
            let is_spare = |pid: &u32| alive.get(pid).is_some_and(|line| line.ends_with("spare\0"));
            let spare_of =
                |node| descendants(node).unwrap().iter().map(|own| own.pid).find(is_spare);
            let spares = nodes.map(spare_of);
            alive.keys().all(|pid| {
                nodes.contains(pid)
                    || spares.contains(&Some(*pid))
                    || self.earlier_processes.contains_key(pid)
            })
        });
        let faults = self.faults.lock().1;
        assert!(faults.kills > 0 && faults.partitions > 0 && faults.lossy_spells > 0, "{faults:?}");
        faults
    }

    fn strike(&self, random: &mut fastrand::Rng, faults: &mut Faults) {
        let host = &self.hosts[random.usize(..LABELS.len())];
        // Mostly shorter than it takes a node to notice, and now and then longer.
        let spell = Duration::from_millis(if random.u8(..8) == 0 {
            25_000
        } else {
            random.u64(200..4_000)
        });
        let drop_packets = |hook: &str, which: &str| {
            host.nft(&format!(
                "table inet fault {{ chain fault {{ type filter hook {hook} priority filter; {which} drop; }}; }}"
            ));
            thread::sleep(spell);
            host.sh("nft delete table inet fault");
        };
        match (faults.kills + faults.partitions + faults.lossy_spells) % 4 {
            0 | 2 => {
                faults.kills += 1;
                let machine = &self.machines[random.usize(1..LABELS.len())];
                machine.lock().kill();
                thread::sleep(Duration::from_millis(random.u64(..1_000)));
                machine.lock().serve();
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
    }
}

impl Usage {
    /// The margins are for caches that fill, and for connections that are being replaced.
    #[track_caller]
    pub(crate) fn has_not_grown_since(&self, early: &Self) {
        let is_level = self.memory_kib <= early.memory_kib + (16 << 10)
            && self.open_files <= early.open_files + 16;
        assert!(is_level, "from {early:?} to {self:?}");
    }
}

/// The command line of every living process that can be seen from here.
fn processes() -> HashMap<u32, String> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let read = |entry: fs::DirEntry| {
        let line = fs::read_to_string(entry.path().join("cmdline"))
            .ok()
            .filter(|line| !line.is_empty())?;
        Some((entry.file_name().to_str()?.parse().ok()?, line))
    };
    entries.filter_map(read).collect()
}
