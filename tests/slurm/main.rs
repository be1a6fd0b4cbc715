//! Workers as jobs of a real Slurm, started by `deploy/worker.sbatch`. `tests/slurm/run` runs this.

#![cfg(test)]

#[allow(dead_code, unused_imports, unused_macros, reason = "the end-to-end tests use the rest")]
#[path = "../harness/mod.rs"]
mod harness;

mod cluster;

use std::collections::BTreeMap;

use crate::cluster::Cluster;
use crate::harness::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/worker.sbatch");
const JOBS: usize = 4;
const TASKS: usize = 200;
/// The task during which its job is cancelled.
const DOOMED: usize = 100;

#[test]
fn an_array_of_workers_runs_each_task_once_outlives_a_cancelled_job_and_leaves_when_idle() {
    let (cluster, laptop) = (Cluster::start(2 * JOBS), Machine::start("laptop"));
    let (folder, invite) =
        (laptop.path("app"), laptop.invite(&format!("--workers {JOBS} --tag batch")));
    let submit = |number| {
        let work = if number == DOOMED {
            format!("echo $SLURM_JOB_ID > doomed; {UNTIL_GO}")
        } else {
            "sleep 0.2".into()
        };
        let script = format!(
            "cd {}; echo {number} $SLURM_JOB_ID >> log; {work}; echo {number}",
            folder.display()
        );
        laptop.detach(&format!("--any --tag batch --provider shell '{script}'"))
    };
    let ids = Vec::from_iter((0..TASKS).map(submit));

    cluster.machine.write("work/invite", &invite);
    cluster.machine.write("tmp/decoy", "");
    let exports = format!("ALL,IDLE=3s,TMPDIR={}", cluster.machine.path("tmp").display());
    cluster.run(&format!(
        "sbatch --array=1-{JOBS} --cpus-per-task=2 --export={exports} {SCRIPT} invite"
    ));
    let cancelled = laptop.await_file("app/doomed").trim().to_owned();
    let element = cluster.run("squeue --noheader --format='%A %i'");
    let element =
        element.lines().find_map(|line| line.strip_prefix(&format!("{cancelled} "))).unwrap();
    cluster.run(&format!("scancel {element}"));

    eventually(|| cluster.run("squeue --noheader"), String::is_empty);
    assert_has!(laptop.json("links"), { "links": [], "grants": [], "workerInvites": [] });
    assert_eq!(cluster.run("ls ../tmp"), "decoy\n");
    let states = cluster.run("squeue --noheader --states=all --sort=T --format=%T");
    assert_eq!(states.matches("COMPLETED").count(), JOBS - 1, "{states}");

    let (log, mut ran_in) = (laptop.read("app/log"), BTreeMap::new());
    for (number, job) in log.lines().map(|line| line.split_once(' ').unwrap()) {
        assert_eq!(
            ran_in.insert(number.parse::<usize>().unwrap(), job),
            None,
            "task {number} ran twice"
        );
    }
    let mut cut_off = Vec::new();
    for (number, id) in ids.iter().enumerate() {
        let task = laptop.json(&format!("show {id}"));
        if task["status"] == "completed" {
            let label = format!("batch-{}", ran_in[&number]);
            assert_has!(task, { "summary": format!("{number}\n"), "remoteChild": { "label": label } });
        } else {
            assert_has!(task, { "status": "interrupted", "remoteChild": { "label": format!("batch-{cancelled}") } });
            cut_off.push(number);
        }
    }
    // The job had two slots.
    assert!(cut_off.contains(&DOOMED) && cut_off.len() <= 2, "{cut_off:?}");

    let mut shares = BTreeMap::<_, usize>::new();
    ran_in.values().for_each(|job| *shares.entry(job).or_default() += 1);
    println!("tasks by job: {shares:?}; interrupted: {cut_off:?}");
    assert!(
        shares.len() == JOBS && shares.values().all(|share| *share >= TASKS / JOBS / 5),
        "{shares:?}"
    );
}
