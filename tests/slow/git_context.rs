//! A child's git answers as its caller's does, and gets nothing else of the caller's.

use serde_json::json;

use crate::harness::*;
use crate::repository::*;

#[test]
fn the_child_has_the_branch_its_upstream_the_default_branch_the_tags_and_the_callers_name() {
    let (laptop, _target) = linked("--access full-access --new-repos");
    init(&laptop);
    sh(&laptop, "", "mv work origin; cd origin; git tag -am one v1.0; git switch -qc topic; git commit -qm pushed --allow-empty; git tag light
        git switch -q main; git commit -qm ahead --allow-empty; git tag -am later v2.0; git clone -q . ../work; cd ../work; git branch private
        git switch -q topic; echo 21 >> text; git commit -qam unpushed; echo staged > old; git add old; echo unstaged > gone
        git config user.name 'Zoë \"Z\" O\\Neil'; git config user.email zoe@example.com
        git remote set-url origin https://user:secret@example.com/app; git config credential.helper secret; echo secret > .git/hooks/pre-commit");
    let look = "git branch --show-current; git status -sb; git describe --dirty; git describe --tags; git diff --stat origin/main...HEAD
                git rev-parse main origin/HEAD @{upstream}; git diff --cached --stat; git config user.name";
    for place in [ACROSS, HERE] {
        let task = delegate(&laptop, place, look);
        assert_has!(task, { "summary": sh(&laptop, "work", look), "changes": { "branch": null, "leftBehind": [] } });
    }

    let task = delegate(
        &laptop,
        ACROSS,
        "git commit -qm own; git for-each-ref --format='%(refname:lstrip=2)'; git config --list | grep secret; grep -rl secret .git",
    );
    assert_eq!(
        task["summary"],
        "main\ntopic\norigin/HEAD\norigin/main\norigin/topic\nlight\nv1.0\n"
    );
    let authors =
        sh(&laptop, "work", &format!("git log --format='%ae %ce' HEAD..{}", branch(&task)));
    assert_eq!(authors, "zoe@example.com zoe@example.com\n".repeat(2));
}

#[test]
fn in_a_fork_the_child_has_the_default_branch_of_origin_too_and_is_told_why_it_cannot_fetch() {
    let (laptop, _target) = linked("--access full-access --new-repos");
    init(&laptop);
    sh(&laptop, "", "mv work origin; git clone -q --bare origin fork; git clone -q origin work; cd work; git remote add me ../fork
                     git switch -qc topic; git commit -qm topic --allow-empty; git push -qu me topic");
    let task = delegate(&laptop, ACROSS, "git log --format=%s origin/main..@{upstream}; git fetch");
    assert!(text(&task["summary"]).starts_with("topic\n"), "{task}");
    assert_says!(task["summary"], "only-the-callers-machine-can-reach-this-remote");
}

#[test]
fn included_files_over_the_limit_are_refused_by_name_by_a_dry_run_too() {
    let (laptop, _target) = with_clones("--access full-access");
    laptop.write("work/.worktreeinclude", "ignored\n");
    std::fs::File::create(laptop.path("work/ignored")).unwrap().set_len(2 << 30).unwrap();
    let error = laptop.fails(3, &format!("run {HERE} true"));
    assert_says!(error["message"], "the largest is \"ignored\"");
    assert_eq!(laptop.fails(3, &format!("run {HERE} --dry-run true")), error);
}

#[test]
fn of_many_tags_the_one_that_describes_the_commit_goes_along() {
    let (laptop, _target) = linked("--access full-access --new-repos");
    init(&laptop);
    sh(&laptop, "work", "GIT_COMMITTER_DATE='2001-01-01 00:00' git tag -am old v1; git commit -qm next --allow-empty
                         seq -f 'create refs/tags/nightly-%g HEAD' 100 | git update-ref --stdin; git switch -q --detach");
    let look = "git describe; git branch --show-current";
    assert_has!(delegate(&laptop, ACROSS, &format!("{look}; git tag | wc -l")), { "summary": sh(&laptop, "work", look) + "65\n" });
}

#[test]
fn a_remote_matches_through_an_alias_or_a_rewrite_and_gits_refusal_is_told() {
    let (laptop, target) = with_clones("--access full-access");
    let matched = || laptop.run(&format!("run --json --dry-run {ACROSS} true")).json();
    sh(&target, "app", "git remote add origin https://example.com/team/app");
    sh(&laptop, "work", "git remote add origin work-account:team/app.git");
    assert_has!(matched(), { "projectId": "app" });
    sh(
        &laptop,
        "work",
        "git remote set-url origin short:x; git config url.https://example.com/team/app.insteadOf short:x",
    );
    assert_has!(matched(), { "projectId": "app" });

    sh(&target, "app", "git config core.repositoryFormatVersion 9");
    assert_says!(matched()["message"], "in the project \"app\", git rev-parse failed");
}

#[test]
fn the_refusal_for_a_repository_that_the_host_lacks_says_how_to_run_without_it() {
    let (laptop, _target) = linked("--access full-access");
    init(&laptop);
    assert_says!(
        laptop.run(&format!("run {ACROSS} true")).exited(2).stderr,
        "if the task needs no code, add --project scratch"
    );
    assert_has!(delegate(&laptop, &format!("{ACROSS} --project scratch"), "ls"), { "summary": "" });
}

#[test]
fn included_files_go_into_a_local_worktree_and_over_a_link_only_once_the_owner_says_so() {
    let (laptop, target) = with_clones("--access full-access");
    sh(&laptop, "work", "printf '.env\\nkeys/\\n' >> .gitignore; printf '\\357\\273\\277.env\\r\\nkeys/\\r\\n' > .worktreeinclude; git add .; git commit -qm rules
        mkdir keys; echo TOKEN=hunter2 > .env; echo 'echo ran' > keys/tool; chmod +x keys/tool; ln -s ../ignored keys/link; echo other > ignored");
    let look = "cat .env; keys/tool; ls keys ignored 2>/dev/null";
    let seen = "TOKEN=hunter2\nran\nkeys:\ntool\n";
    assert_has!(delegate(&laptop, HERE, look), { "summary": seen, "note": null, "changes": { "leftBehind": [] } });

    let task = delegate(&laptop, ACROSS, "ls .env keys 2>/dev/null");
    assert_eq!(task["summary"], "");
    assert_says!(task["note"], ".env and keys/tool, which stayed here; `envlink send-ignored box`");
    assert_eq!(sh(&target, "home", "grep -rl hunter2 . || true"), "");

    let by_an_agent = delegate(&laptop, HERE, "envlink send-ignored box");
    assert_says!(by_an_agent["summary"], "only the owner");
    assert_has!(laptop.json("send-ignored box"), { "sendIgnored": true });
    let task = delegate(
        &laptop,
        ACROSS,
        &format!("{look}; : > .gitignore; echo more >> .env; git add -A; git commit -qm all"),
    );
    assert_has!(task, { "summary": seen, "changes": { "files": [".gitignore"], "leftBehind": [{ "name": ".env" }] } });
    assert_eq!(
        sh(&laptop, "work", &format!("git diff --name-only HEAD {}", branch(&task))),
        ".gitignore\n"
    );
    assert!(!sh(&laptop, "work", "git log --all --patch").contains("hunter2"));

    laptop.ok("send-ignored box --off");
    assert_has!(delegate(&laptop, ACROSS, "cat .env"), { "status": "failed" });
    assert_eq!(
        list(&laptop.json("audit")["entries"])
            .iter()
            .filter(|own| own["action"] == json!("access_changed"))
            .count(),
        2
    );
}
