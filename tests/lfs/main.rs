//! Files in Git LFS travel from the caller's own store, with the real `git-lfs` on the caller's side.
//! `tests/lfs/run` runs this.

#![cfg(test)]

#[path = "../slow/equivalence/case.rs"]
mod case;
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../harness/mod.rs"]
mod harness;
#[allow(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../repository.rs"]
mod repository;

use std::net::TcpListener;

use harness::*;
use repository::*;

const LARGE: &str = "head -c 300000 /dev/urandom >";

/// The laptop's `work` has `model.bin` in LFS, an earlier version of it, and a server that only listens.
fn with_lfs(options: &str) -> (Machine, Machine, TcpListener) {
    let ((laptop, target), server) = (linked(options), TcpListener::bind("127.0.0.1:0").unwrap());
    init(&laptop);
    let address = server.local_addr().unwrap();
    sh(&laptop, "work", &format!("git lfs install; git lfs track '*.bin'; git config -f .lfsconfig lfs.url http://{address}
        for version in 1 2; do {LARGE} model.bin; git add .; git commit -qm $version; done"));
    server.set_nonblocking(true).unwrap();
    (laptop, target, server)
}

#[test]
fn only_the_objects_that_the_tree_needs_and_the_host_lacks_are_sent() {
    let (mut laptop, _target, server) = with_lfs("--access full-access --new-repos");
    let look = format!("{FILES}; git status --short");
    for change in [
        "true".to_owned(),
        "cp model.bin copy.bin".to_owned(),
        format!("{LARGE} model.bin; : > empty.bin"),
    ] {
        let expected = sh(&laptop, "work", &format!("{change}; {look}"));
        assert_has!(delegate(&laptop, ACROSS, &look), { "summary": expected, "note": null, "changes": { "branch": null } });
    }
    let objects =
        Vec::from_iter(bytes_sent(&laptop.shut_down()).into_iter().map(|bytes| bytes / 300_000));
    // The later trees are first tried as small updates, which have no objects.
    assert_eq!(objects, [0, 1, 0, 0, 0, 0, 1]);
    assert!(server.accept().is_err());
}

#[test]
fn a_projects_own_objects_are_not_sent() {
    let (mut laptop, target, _server) = with_lfs("--access full-access");
    sh(&target, "", &format!("rm -r app; cp -a {} app", laptop.path("work").display()));
    assert_has!(delegate(&laptop, ACROSS, FILES), { "summary": sh(&laptop, "work", FILES), "projectId": "app" });
    assert!(bytes_sent(&laptop.shut_down()).iter().all(|bytes| *bytes < 20_000));
}

#[test]
fn new_objects_come_back_and_the_branch_has_pointers_that_git_lfs_takes() {
    for place in [ACROSS, HERE] {
        let (laptop, target, server) = with_lfs("--access full-access --new-repos");
        let mark = target.path("ran").display().to_string();
        sh(
            &target,
            "",
            &format!(
                "for key in lfs.process lfs.clean x.clean; do git config --global filter.$key 'touch {mark}'; done"
            ),
        );
        let script = format!(
            "echo 'text filter=x' >> .gitattributes; echo 21 >> text; {LARGE} new.bin; git add .; git commit -qm new; {LARGE} new.bin; echo more >> model.bin; {FILES}"
        );
        let task = delegate(&laptop, place, &script);
        assert_has!(task, { "note": null, "changes": { "files": [".gitattributes", "model.bin", "new.bin", "text"] } });
        let [tip, commit] = [branch(&task).to_owned(), format!("{}~", branch(&task))];
        sh(
            &laptop,
            "work",
            &format!(
                "git lfs fsck {tip}; git lfs fsck {commit}; git show {commit}:new.bin | git lfs pointer --check --strict --stdin"
            ),
        );

        let before = sh(&laptop, "work", FILES);
        laptop.ok(&format!("apply --commits {}", id(&task)));
        assert_eq!(sh(&laptop, "work", &format!("{FILES}; git status --short")), task["summary"]);
        laptop.ok("apply --undo");
        assert_eq!(sh(&laptop, "work", FILES), before);
        assert!(server.accept().is_err() && !target.path("ran").exists());
    }
}

#[test]
fn an_object_that_was_never_fetched_or_is_damaged_stays_a_pointer_and_the_task_says_so() {
    for harm in [
        "rm -r .git/lfs/objects",
        "find .git/lfs/objects -type f -exec sh -c 'echo x >> $0' {} \\;",
    ] {
        let (laptop, _target, server) = with_lfs("--access full-access --new-repos");
        sh(&laptop, "work", &format!("git show HEAD:model.bin > model.bin; {harm}"));
        let task = delegate(&laptop, ACROSS, "cat model.bin");
        assert_has!(task, { "summary": laptop.read("work/model.bin"), "changes": { "branch": null } });
        assert_says!(task["note"], "only LFS pointers for model.bin");
        assert!(server.accept().is_err());
    }
}

#[test]
fn objects_travel_with_a_sync_and_onward_from_a_child() {
    let (laptop, _target, _server) = with_lfs("--access full-access --new-repos");
    let task = delegate(&laptop, ACROSS, "true");
    let sum = sh(&laptop, "work", &format!("{LARGE} model.bin; cksum model.bin"));
    let onward = format!(
        "id=$(envlink run --detach {HERE} 'cksum model.bin > sum; {LARGE} below.bin'); envlink wait $id; envlink apply $id"
    );
    let task = follow_up(&laptop, &task, "--sync", &onward);
    assert_has!(laptop.json(&format!("apply {}", id(&task))), { "applied": ["below.bin", "sum"] });
    assert_eq!(sh(&laptop, "work", "cat sum; wc -c < below.bin"), sum + "300000\n");
}

#[test]
fn running_elsewhere_and_applying_leaves_the_tree_that_running_in_place_would() {
    case::play_all(100..108, true);
}
