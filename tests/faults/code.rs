//! A disk that fills, or a file that cannot be read, gives no child a damaged tree and costs nobody work.

use crate::harness::*;
use crate::repository::*;

const MANY: &str =
    "mkdir src; for n in $(seq 200); do seq $n 3000 > src/$n; done; git add .; git commit -qm many";

fn raise_loopback() {
    Started::new(std::process::Command::new("ip").args(["link", "set", "lo", "up"]), b"")
        .finish()
        .exited(0);
}

/// Mounts a small disk at a folder of the machine's.
fn small_disk(machine: &Machine, folder: &str) {
    sh(machine, "", &format!("mkdir -p {folder}; mount -t tmpfs -o size=16m none {folder}"));
}

/// Fills the disk at `folder` but for so many KiB.
fn leave(machine: &Machine, folder: &str, room: u32) {
    sh(
        machine,
        folder,
        &format!("cat /dev/zero > ignored 2>/dev/null || truncate -s -{room}K ignored"),
    );
}

#[test]
fn tasks_that_start_while_the_disk_fills_run_on_the_whole_tree_or_not_at_all() {
    raise_loopback();
    let (laptop, target) = with_clones("--access full-access");
    let files = sh(&laptop, "work", &format!("{MANY}; {FILES}"));
    small_disk(&target, "home/worktrees");
    leave(&target, "home/worktrees", 8_000);
    // Until one has failed, none may end and free its workspace for the next.
    let gate = target.path("gate");
    let script = format!("{FILES}; until [ -e {} ]; do sleep 0.05; done", gate.display());
    let run = || {
        let task = delegate(&laptop, ACROSS, &script);
        target.write("gate", "");
        task
    };
    let tasks = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(run)).map(|task| task.join().unwrap())
    });
    for task in &tasks {
        assert!(task["changes"]["branch"].is_null(), "{task}");
        match task["summary"].as_str().filter(|seen| !seen.is_empty()) {
            Some(seen) => assert_eq!(seen, files),
            None => {
                assert_has!(task, { "status": "failed", "error": { "code": "orchestration_error" } })
            }
        }
    }
    assert!(tasks.iter().any(|task| task["status"] == "failed"));
}

#[test]
fn apply_on_a_full_disk_loses_nothing_and_finishes_once_there_is_room() {
    raise_loopback();
    let (laptop, _target) = linked("--access full-access --new-repos");
    small_disk(&laptop, "work");
    init(&laptop);
    sh(&laptop, "work", MANY);
    let apply = format!("apply {}", text(&delegate(&laptop, ACROSS, "mv src lib")["taskId"]));
    let before = sh(&laptop, "work", &format!("echo uncommitted >> src/1; {FILES}"));

    let mut refused = 0;
    for room in [0, 8, 32, 64, 128, 1_000].into_iter().chain((2_800..4_400).step_by(16)) {
        leave(&laptop, "work", room);
        if laptop.run(&apply).status == Some(0) {
            break;
        }
        refused += 1;
        assert_eq!(sh(&laptop, "work", FILES), before, "with {room} KiB free");
    }
    assert!(refused > 5, "{refused}");
    assert_eq!(
        sh(&laptop, "work", "tail -1 lib/1; ls lib | wc -l; test ! -e src"),
        "uncommitted\n200\n"
    );
    sh(&laptop, "work", "rm ignored");
    laptop.ok("apply --undo");
    assert_eq!(sh(&laptop, "work", FILES), before);
}

#[test]
fn what_git_cannot_read_is_named_and_kept_and_a_read_only_folder_is_still_removed() {
    raise_loopback();
    let (laptop, mut target) = (Machine::start("laptop"), Machine::new("box"));
    // Permissions do not hold for root.
    target.launcher = ["unshare", "--map-user=1000", "--map-group=1000"].map(String::from).into();
    target.configure("worktree_idle = '1ms'");
    target.serve();
    laptop.link_to(&target, "--access full-access --new-repos");
    init(&laptop);

    let kept = delegate(
        &laptop,
        ACROSS,
        "echo edit >> sub/file; chmod 644 sub; touch key made; chmod 0 key",
    );
    assert_has!(kept, { "status": "completed", "changes": { "files": ["made"] } });
    assert_eq!(each(&kept["changes"]["leftBehind"], "name"), ["sub/file", "key"]);

    delegate(
        &laptop,
        ACROSS,
        "mkdir -p ignored/module; touch ignored/module/file; chmod -R a-w ignored",
    );
    let thread = text(&kept["childThreadId"]);
    eventually(
        || sh(&target, "home", "ls worktrees"),
        |left| *left == format!("{thread}\n{thread}.git\n"),
    );
}

#[test]
fn a_fetch_to_a_full_disk_writes_nothing_and_finishes_once_there_is_room() {
    raise_loopback();
    let (laptop, _target) = with_clones("--access full-access");
    small_disk(&laptop, "small");
    let task = delegate(&laptop, ACROSS, "head -c 2000000 /dev/urandom > ignored; cksum < ignored");
    let get = format!("get {} ignored --to {}/to", id(&task), laptop.path("small").display());
    leave(&laptop, "small", 100);
    let refused = laptop.run(&get);
    assert!(refused.status != Some(0) && refused.stderr.contains("space"), "{}", refused.stderr);
    assert_eq!(sh(&laptop, "small", "find . -type f ! -path ./ignored"), "");
    sh(&laptop, "small", "rm ignored");
    laptop.ok(&get);
    assert_eq!(sh(&laptop, "small", "cksum < to/ignored"), text(&task["summary"]));
}
