//! A project on a mount that has hung holds up nothing else.

use std::process::Command;

use crate::harness::*;
use crate::repository::{ACROSS, delegate, with_clones};

/// Mounts a FUSE file system that nobody serves, so that every call on `folder` waits until this is dropped.
fn hang(folder: &std::path::Path) -> Started {
    let script = "exec 3<>/dev/fuse; mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hung \"$0\"
                  echo mounted >&2; exec sleep 600";
    let holder = Started::new(Command::new("sh").args(["-ec", script]).arg(folder), b"");
    holder.until("mounted");
    holder
}

#[test]
fn only_work_in_a_project_on_a_hung_mount_is_held_up() {
    Started::new(Command::new("ip").args(["link", "set", "lo", "up"]), b"").finish().exited(0);
    let (laptop, mut target) = with_clones("--access full-access");
    target.write("nfs/file", "");
    target.ok("project add ../nfs");
    let in_nfs = "--on box --project nfs --shared --provider shell";
    let earlier = laptop.json(&format!("run {in_nfs} true"));
    let holder = hang(&target.path("nfs"));
    // For a second the folder is taken to be there, so a task would be accepted, and then fail.
    std::thread::sleep(std::time::Duration::from_secs(1));

    // More than there are slots for runs.
    let stuck = Vec::from_iter((0..12).map(|_| laptop.spawn(&format!("run --json {in_nfs} true"))));
    let follow_up = laptop.json(&format!("send {} true", text(&earlier["taskId"])));
    for run in stuck {
        // The box waits for the folder as long as the laptop waits for the box. If the laptop gives up first,
        // the task is stored, and then fails with the refusal.
        let run = run.finish();
        let refusal = match run.status {
            Some(1) => run.json()["error"].take(),
            _ => run.exited(3).json(),
        };
        assert_has!(refusal, { "code": "project_not_found" });
        assert_says!(refusal["message"], "the project's folder does not answer");
    }
    laptop.task_is(text(&follow_up["taskId"]), "failed");

    assert_eq!(laptop.ok(&format!("run {ON_BOX} --shared 'echo well'")), "well\n");
    // To match a repository, the box looks at every project.
    assert_has!(delegate(&laptop, ACROSS, "cat old"), { "status": "completed", "projectId": "app" });
    let warnings = target.json("status")["warnings"].clone();
    assert!(each(&warnings, "message").concat().contains("\"nfs\" does not answer"), "{warnings}");
    target.shut_down();
    drop(holder);
}
