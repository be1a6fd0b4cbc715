//! A shared path is the worktree's own, and never leads a child to the owner's checkout.

use crate::harness::*;
use crate::repository::*;

#[test]
fn a_child_that_empties_a_shared_folder_empties_its_own_copy() {
    let (laptop, target) = with_clones("--access full-access --worktree-only");
    sh(
        &target,
        "app",
        "mkdir -p node_modules/left; echo pad > node_modules/left/pad; touch -d 2001-02-03 node_modules/left/pad",
    );
    target.ok("project add ../app --share node_modules");
    let untouched =
        delegate(&laptop, ACROSS, "date -r node_modules/left/pad +%F; git status --short");
    assert_has!(untouched, { "summary": "2001-02-03\n", "note": null, "changes": { "leftBehind": [] } });

    let task = delegate(&laptop, ACROSS, "rm -rf node_modules/*; touch node_modules/new");
    assert_has!(task["changes"], { "files": [], "leftBehind": [{ "name": "node_modules/new" }] });
    assert_eq!(sh(&target, "app", "find node_modules -type f"), "node_modules/left/pad\n");
}

#[test]
fn a_linked_path_is_the_owners_own() {
    let (laptop, target) = with_clones("--access full-access");
    target.write("app/data/set", "large\n");
    target.ok("project add ../app --share data");
    let project = target.json("project add ../app --link data");
    assert!(project["linked"][0] == "data" && project["shared"].is_null(), "{project}");
    assert_has!(delegate(&laptop, ACROSS, "cat data/set; echo made > data/new"), { "summary": "large\n", "changes": { "files": [] } });
    assert_eq!(target.read("app/data/new"), "made\n");
}

#[test]
fn links_and_scripts_in_a_shared_folder_lead_to_the_childs_tree() {
    let (laptop, target) = with_clones("--access full-access");
    let install = r#"mkdir -p env/bin; ln -s ../sub env/relative; ln -s $PWD/sub env/absolute; ln -s ../../work env/outside
                     ln -s /bin/sh env/bin/shell; printf '#!%s/env/bin/shell\ntouch %s/env/installed; cat %s/sub/file\n' $PWD $PWD $PWD > env/bin/tool; chmod +x env/bin/tool"#;
    sh(&target, "app", install);
    target.write("work/file", "outside\n");
    target.ok("project add ../app --share env");
    laptop.write("work/sub/file", "broken\n");
    let task = delegate(
        &laptop,
        ACROSS,
        "cat env/relative/file env/absolute/file env/outside/file; env/bin/tool; ls env/installed",
    );
    assert_has!(task, { "summary": "broken\nbroken\noutside\nbroken\nenv/installed\n" });
    assert!(!target.path("app/env/installed").exists());

    target.ok("project add ../app --link env");
    assert_says!(
        delegate(&laptop, ACROSS, "true")["error"]["message"],
        "points to the owner's checkout"
    );
}

#[test]
fn an_editable_install_is_refused_with_the_way_out() {
    let (laptop, target) = with_clones("--access full-access");
    target.ok("project add ../app --share .venv");
    let (source, packages) =
        (target.path("app/sub").display().to_string(), "app/.venv/lib/site-packages");
    target.write(&format!("{packages}/other.pth"), &format!("{}\n", target.path("app2").display()));
    assert_has!(delegate(&laptop, ACROSS, "true"), { "status": "completed" });

    for (name, content) in [
        ("_app.pth", source.clone()),
        ("__editable___app_finder.py", format!("MAPPING = {{'app': '{source}'}}")),
    ] {
        target.write(&format!("{packages}/{name}"), &content);
        let task = delegate(&laptop, ACROSS, "touch ~/ran");
        assert_says!(
            task["error"]["message"],
            format!("\"{name}\" in it points to the owner's checkout")
        );
        assert_says!(task["error"]["help"], "--setup");
        std::fs::remove_file(target.path(packages).join(name)).unwrap();
    }
    assert!(!target.path("ran").exists());
}

#[test]
fn a_shared_file_never_comes_back_whatever_the_tree_ignores() {
    let (laptop, target) = with_clones("--access full-access");
    target.write("app/.env", "TOKEN=owners\n");
    target.ok("project add ../app --share .env");
    laptop.write("work/.gitignore", "!.env\n");
    assert_has!(delegate(&laptop, ACROSS, "test -s .env && git add -A"), { "status": "completed", "changes": { "files": [] } });
    let committed = delegate(&laptop, ACROSS, "git add -A; git commit -qm all");
    assert_has!(committed, { "status": "completed", "changes": { "files": [], "leftBehind": [] } });
    assert!(!sh(&laptop, "work", "git log --all --patch").contains("owners"));
}
