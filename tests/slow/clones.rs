//! Whatever state git allows a clone to be in, its child sees what its caller sees.

use crate::harness::*;
use crate::repository::*;

/// The laptop's `work` is a clone of its `origin`, which has three commits, made with `options`.
fn cloned(laptop: &Machine, options: &str) {
    init(laptop);
    sh(laptop, "", &format!("mv work origin; cd origin; git config uploadpack.allowFilter true; mkdir far
        for name in second third; do echo $name >> text; echo $name > far/$name; git add .; git commit -qm $name; done
        git clone -q {options} file://$PWD ../work"));
}

#[test]
fn a_shallow_clone_travels_with_the_history_that_it_has() {
    for host in ["true", "git clone -q $ORIGIN .", "git clone -q --depth 1 $ORIGIN ."] {
        let (laptop, target) = linked("--access full-access --new-repos");
        cloned(&laptop, "--depth 2");
        sh(
            &target,
            "app",
            &host.replace("$ORIGIN", &format!("file://{}", laptop.path("origin").display())),
        );
        laptop.write("work/text", "edited\n");
        let task =
            delegate(&laptop, ACROSS, "cat text; git log --format=%s; git commit -qam fourth");
        assert_has!(task, { "summary": "edited\nthird\nsecond\n", "projectId": (host != "true").then_some("app") });
        assert_eq!(log(&laptop, "work", branch(&task)), "fourth\nthird\nsecond\n");

        sh(&laptop, "work", "git fetch -q --unshallow");
        assert_has!(delegate(&laptop, ACROSS, "git log --format=%s"), { "summary": "third\nsecond\nfirst\n" });
    }
}

#[test]
fn a_sparse_partial_clone_gets_the_files_that_either_machine_has_and_names_the_rest() {
    let (laptop, target) = linked("--access full-access --new-repos");
    cloned(&laptop, "--filter=blob:none --sparse");
    let url = format!("file://{}", laptop.path("origin").display());
    // A node that fetched from it would find it gone.
    sh(&laptop, "", "mv origin away");
    let task = delegate(
        &laptop,
        ACROSS,
        "ls; git status --short; echo 21 >> text; git commit -qam more; mkdir far; echo new > far/third",
    );
    assert_has!(task, { "summary": "gone\nold\ntext\n", "changes": { "files": ["far/third", "text"] } });
    assert_says!(task["note"], "far/second, far/third and sub/file, so that is left out");
    assert_eq!(
        sh(&laptop, "work", &format!("git ls-tree -r --name-only {} far", branch(&task))),
        "far/second\nfar/third\n"
    );

    sh(&laptop, "", "mv away origin");
    sh(&target, "app", &format!("git clone -q {url} ."));
    let task = delegate(&laptop, ACROSS, "cat far/*; echo 21 >> text");
    assert_has!(task, { "summary": "second\nthird\n", "note": null });
    assert_has!(laptop.json(&format!("apply {}", id(&task))), { "applied": ["text"] });
}

#[test]
fn a_clone_without_trees_travels_to_one_without_blobs() {
    let (laptop, target) = linked("--access full-access");
    cloned(&laptop, "--filter=tree:0");
    sh(
        &target,
        "app",
        &format!(
            "git clone -q --filter=blob:none --no-checkout file://{} .",
            laptop.path("origin").display()
        ),
    );
    let task = delegate(&laptop, ACROSS, &format!("{FILES}; touch far/new"));
    assert_has!(task, { "summary": sh(&laptop, "work", FILES), "note": null, "changes": { "files": ["far/new"] } });
}

#[test]
fn a_full_clone_has_its_whole_history_where_a_partial_one_has_been() {
    for is_projects in [true, false] {
        let (mut laptop, target) = linked("--access full-access --new-repos");
        cloned(&laptop, "--filter=blob:none");
        match is_projects {
            true => drop(sh(
                &target,
                "",
                &format!("rm -r app; cp -a {} app", laptop.path("work").display()),
            )),
            false => drop(delegate(&laptop, ACROSS, "true")),
        }
        sh(
            &laptop,
            "",
            "rm -rf work; git clone -q file://$PWD/origin work; cd work; head -c 300000 /dev/urandom > large; git add .; git commit -qm large",
        );
        let look = "git log --patch | cksum; git config remote.origin.promisor";
        for _ in 0..2 {
            assert_has!(delegate(&laptop, ACROSS, look), { "summary": sh(&laptop, "work", &format!("{look} || true")), "note": null });
        }
        assert!(bytes_sent(&laptop.shut_down()).last().unwrap() < &20_000);
    }
}

#[test]
fn nested_repositories_stay_and_are_named_by_a_dry_run_too() {
    let (laptop, _target) = with_clones("--access full-access");
    sh(&laptop, "work", "git clone -q . inner; git init -q unborn");
    let task = delegate(&laptop, ACROSS, "ls");
    assert_has!(task, { "summary": "gone\nold\nsub\ntext\n", "sent": { "withheld": { "paths": ["inner/", "unborn/"] } } });
    assert_says!(task["note"], "not sent: inner/ and unborn/");
    assert_has!(laptop.json(&format!("run {ACROSS} --dry-run ls")), { "note": task["note"], "sent": task["sent"] });
}

#[test]
fn a_merge_or_a_rebase_in_progress_travels_as_its_files_stand() {
    for command in ["merge", "rebase"] {
        let (laptop, _target) = with_clones("--access full-access");
        sh(&laptop, "work", &format!("git switch -qc side; echo side > text; git rm -q old; git commit -qam side
            git switch -q main; echo main | tee text old; git commit -qam main; ! git {command} side"));
        let before = checkout(&laptop, "work");
        let task = delegate(&laptop, ACROSS, &format!("{FILES}; echo resolved > text"));
        assert_has!(task, { "summary": sh(&laptop, "work", FILES), "changes": { "files": ["text"] } });
        assert_says!(task["note"], "A merge or rebase is in progress");
        assert_eq!(checkout(&laptop, "work"), before);
        laptop.fails(2, &format!("apply --commits {}", id(&task)));
        laptop.ok(&format!("apply {}", id(&task)));
        assert_eq!(sh(&laptop, "work", "cat text; git status --short text"), "resolved\nUU text\n");
    }
}

#[test]
fn a_flaw_in_old_history_travels() {
    let (laptop, _target) = linked("--access full-access --new-repos");
    init(&laptop);
    let flawed = r#"entry="100644 blob $(git rev-parse HEAD:old)	twice"; tree=$(printf '%s\n' "$entry" "$entry" | git mktree)
        git update-ref HEAD $(git commit-tree -p $(git commit-tree -p HEAD -m flawed $tree) -m mended HEAD^{tree})"#;
    sh(&laptop, "work", flawed);
    assert_has!(delegate(&laptop, ACROSS, "git log --format=%s"), { "summary": "mended\nflawed\nfirst\n" });
}

#[test]
fn a_shared_task_reads_no_large_file_to_word_its_note() {
    let (laptop, target) = with_clones("--access full-access");
    // They are sparse, and reading them would take minutes.
    let grow = |machine: &Machine, path| {
        std::fs::File::create(machine.path(path)).unwrap().set_len(15 << 30).unwrap()
    };
    grow(&laptop, "work/data");
    assert_says!(delegate(&laptop, &format!("{ON_BOX} --shared"), "true")["note"], "differs");
    grow(&target, "app/data");
    assert_has!(delegate(&laptop, &format!("{ON_BOX} --shared"), "true"), { "note": null });
}
