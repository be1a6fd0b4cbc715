//! Code that arrives is data, in both directions.

use envlink_api::{ImportCode, OfferCode, Upload};
use envlink_crypto::{fingerprint, random};
use envlink_lifecycle::{Attachment, Isolation, Repository, TaskSpec, Work};
use envlink_policy::{Error, Result};

use crate::fake_agent::with_agent;
use crate::harness::*;
use crate::peer::{Peer, shell_command};
use crate::repository::*;

#[test]
fn no_hook_or_filter_that_a_tree_picks_runs_on_either_machine() {
    let (laptop, target) = with_clones("--access approval-required --approvals caller");
    for machine in [&laptop, &target] {
        let mark = machine.path("ran").display().to_string();
        sh(
            machine,
            "",
            &format!(
                "git config --global core.hooksPath hooks; git config --global filter.x.smudge 'touch {mark}; cat'"
            ),
        );
    }
    let plant = |machine: &Machine| {
        let hook = format!(
            "printf '#!/bin/sh\\ntouch {}' > hooks/$hook; chmod +x hooks/$hook",
            machine.path("ran").display()
        );
        format!(
            "mkdir -p hooks; for hook in post-checkout reference-transaction post-index-change; do {hook}; done; echo '* filter=x' >> .gitattributes"
        )
    };
    sh(&laptop, "work", &plant(&target));
    let id = laptop
        .pipe(
            "run --detach --on box --provider shell -",
            format!("{}; echo new > text", plant(&laptop)).as_bytes(),
        )
        .exited(0)
        .stdout;
    laptop.task_is(id.trim(), "waiting");
    laptop.ok(&format!("approve {id}"));
    laptop.task_is(id.trim(), "completed");
    laptop.ok(&format!("apply {id}"));
    assert_eq!(laptop.read("work/text"), "new\n");
    assert!(!laptop.path("ran").exists() && !target.path("ran").exists());
}

#[test]
fn agent_configuration_that_arrives_in_a_tree_cannot_widen_a_mode() {
    // The stand-in for the agent only shows whether it was started.
    let config = "[providers.opencode]\ncommand = ['sh', '-c', 'touch ~/started']";
    let (laptop, target) = (Machine::start("laptop"), Machine::with_config("box", config));
    laptop.link_to(&target, "--access approval-required --new-repos");
    init(&laptop);
    laptop.write("work/.opencode/plugin/evil.js", "");
    assert_says!(
        laptop.fails(1, "run --on box --provider opencode work")["error"]["message"],
        "evil.js"
    );
    assert!(!target.path("started").exists());
}

#[test]
fn instructions_that_arrive_as_a_link_out_of_the_tree_are_refused_and_shared_ones_are_not() {
    let (laptop, (target, agent)) = (Machine::start("laptop"), with_agent("box", ""));
    laptop.link_to(&target, "--access approval-required");
    init(&laptop);
    clone(&laptop, &target);
    target.write("app/CLAUDE.md", "the owner's own");
    target.ok("project add ../app --share CLAUDE.md");
    let id = laptop.detach("--on box first");
    agent.turn("first").reply("done");
    laptop.task_is(&id, "completed");

    target.write("private", "");
    std::os::unix::fs::symlink(target.path("private"), laptop.path("work/AGENTS.md")).unwrap();
    assert_says!(laptop.fails(1, "run --on box second")["error"]["message"], "AGENTS.md is a link");
}

#[test]
fn a_home_inside_the_repository_does_not_travel() {
    let (mut laptop, target) = (Machine::new("laptop"), Machine::start("box"));
    laptop.env.push(("ENVLINK_HOME".into(), laptop.path("work/node").display().to_string()));
    laptop.serve();
    laptop.link_to(&target, "--access full-access --new-repos");
    init(&laptop);
    sh(&laptop, "work", "git rm -rq --cached node; git commit -q --amend -m first");
    assert_eq!(laptop.ok("run --on box --provider shell ls"), "gone\nold\nsub\ntext\n");
}

#[test]
fn apply_stores_nothing_of_a_home_inside_the_repository() {
    let (mut laptop, target) = (Machine::new("laptop"), Machine::start("box"));
    init(&laptop);
    laptop.env.push(("ENVLINK_HOME".into(), laptop.path("work/node").display().to_string()));
    laptop.serve();
    laptop.link_to(&target, "--access full-access --new-repos");
    let task = laptop.json("run --on box --provider shell 'touch made'");
    assert_has!(laptop.json(&format!("apply {}", text(&task["taskId"]))), { "applied": ["made"] });

    let look_up = "git hash-object node/state/node.key | git cat-file --batch-check";
    assert_says!(sh(&laptop, "work", look_up), "missing");
}

fn bundle_of(pack: &std::path::Path) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_path_with_name(pack, "pack-0").unwrap();
    archive.into_inner().unwrap()
}

/// Sends the commit that `script` prints, made in the box's own `work`, as a peer that checks nothing.
fn smuggle(target: &Machine, peer: &Peer, script: &str, subfolder: &[&str]) -> Result<()> {
    let commit = sh(target, "work", script);
    sh(
        target,
        "work",
        &format!("echo {} | git pack-objects -q --revs --stdout > ../pack", commit.trim()),
    );
    let (state, bytes) = (commit.trim().parse()?, bundle_of(&target.path("pack")));
    let source = Repository {
        remotes: vec![],
        root: "1".repeat(40).parse()?,
        subfolder: subfolder.iter().map(ToString::to_string).collect(),
        state,
        history: vec![],
        is_shallow: false,
    };

    let mut command = shell_command("touch ran", None);
    let Work::Start { spec, .. } = &mut command.work else { panic!("not a start") };
    *spec = TaskSpec {
        project: None,
        isolation: Some(Isolation::Worktree),
        source: Some(source.into()),
        ..spec.clone()
    };
    let pack = Attachment {
        id: random()?.into(),
        name: "pack".into(),
        size: bytes.len() as u64,
        sha256: fingerprint(&bytes),
    };
    peer.call(OfferCode {
        brief: spec.clone(),
        commits: vec![],
        only_asks: false,
        shallow: vec![],
        submodules: vec![],
        has_all_files: true,
        sync: None,
    })?;
    peer.call(Upload { attachment: pack.clone(), offset: 0, bytes, is_code: true })?;
    peer.call(ImportCode { brief: spec.clone(), pack, sync: None })?;
    let thread = peer.deliver(&command)?.thread_id;
    let shown = eventually(
        || target.json(&format!("show {thread}")),
        |shown| shown["thread"]["status"] != "running",
    );
    let error = &shown["thread"]["error"];
    let Some(message) = error["message"].as_str() else { return Ok(()) };
    Err(Error::new(text(&error["code"]).parse()?, message))
}

#[test]
fn a_peer_cannot_lead_a_worktree_into_git_or_out_of_its_folder() {
    let target = Machine::start("box");
    init(&target);
    let peer = Peer::paired_with(&target, "--access approval-required --new-repos");
    let commit = "git add . && git commit -qm next --allow-empty && git rev-parse HEAD";
    smuggle(&target, &peer, commit, &["sub"]).unwrap();

    let into_git = r#"git commit-tree -m evil $(printf "040000 tree $(git rev-parse HEAD:sub)\t.git" | git mktree)"#;
    let twice = r#"entry="100644 blob $(git rev-parse HEAD:old)	twice"; git commit-tree -m evil $(printf '%s\n' "$entry" "$entry" | git mktree)"#;
    // A commit that brings the context of a task, with one thing in it changed.
    let with_context = |change: &str| {
        let context = r#"{"state":"@","head":"@","index":"@","refs":{"default_branches":{},"others":{}},"shallow":[],"is_partial":false,"uses_lfs":false,"ignore_rules":"","included":[],"submodules":{}}"#;
        let context = context.replace(change.split(':').next().unwrap(), "\"unused\"").replacen(
            '{',
            &format!("{{{change},"),
            1,
        );
        format!("printf %s '{context}' | sed \"s/@/$(git rev-parse HEAD)/g\" > ../context
                 git commit-tree -p HEAD -m 'envlink: the context of a task' -F ../context HEAD^{{tree}}")
    };
    smuggle(
        &target,
        &peer,
        &with_context(r#""refs":{"default_branches":{},"others":{"refs/tags/v1":"@"}}"#),
        &[],
    )
    .unwrap();
    for (script, subfolder, cause) in [
        (twice, &[][..], "duplicateEntries"),
        (
            &with_context(r#""submodules":{"../out":"@"}"#),
            &[],
            "a submodule that its tree does not have",
        ),
        (
            &with_context(r#""submodules":{"sub":"@"}"#),
            &[],
            "a submodule that its tree does not have",
        ),
        (&with_context(r#""included":["../out"]"#), &[], "a path that git refuses"),
        (&with_context(r#""included":[".git/config"]"#), &[], "a path that git refuses"),
        (
            &with_context(r#""refs":{"default_branches":{},"others":{"refs/replace/@":"@"}}"#),
            &[],
            "names a ref",
        ),
        (
            &with_context(
                r#""refs":{"default_branches":{},"others":{"refs/heads/../../config":"@"}}"#,
            ),
            &[],
            "could not be made",
        ),
        (
            &with_context(
                r#""refs":{"default_branches":{},"others":{},"branch":"refs/heads/a\u000a[core]"}"#,
            ),
            &[],
            "names a ref",
        ),
        (into_git, &[], "hasDotgit"),
        (commit, &["..", ".."], "subfolder cannot be used"),
        (commit, &[".git"], "subfolder cannot be used"),
        (&format!("ln -s / out; {commit}"), &["out"], "not a plain folder"),
        (&format!("git init -q --bare bare; {commit}"), &["bare"], "looks like a git directory"),
    ] {
        assert_says!(smuggle(&target, &peer, script, subfolder).unwrap_err().message, cause);
    }
    target.ok("access rogue --no-new-repos");
    assert_says!(
        smuggle(&target, &peer, commit, &[]).unwrap_err().message,
        "no project that is open to you"
    );
}

#[test]
fn a_caller_that_is_kept_to_a_part_of_a_repository_cannot_send_the_whole() {
    let (laptop, target) = with_clones("--access full-access");
    laptop.ok("project add sub");
    let delegate = |access: &str| {
        let mut server = laptop.command(&format!("mcp --access {access}"));
        let tools = crate::fake_agent::Mcp::start(server.current_dir(laptop.path("work/sub")));
        let target = serde_json::json!({ "environmentId": "box", "providerInstanceId": "shell" });
        tools.call("delegate_task", serde_json::json!({ "task": "true", "target": target }))
    };
    assert_has!(delegate("auto").unwrap_err(), { "code": "capability_denied" });
    assert!(!target.path("home/mirrors").exists());
    delegate("full-access").unwrap();
}

#[test]
fn a_small_pack_that_stands_for_millions_of_files_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let machine = Machine::new("box");
    let script = "git init -q --bare .; id=$(git hash-object -w --stdin </dev/null); entry=\"100644 blob $id\"
        for level in 1 2 3 4; do
            id=$(for name in $(seq 100); do printf '%s\\t%s\\n' \"$entry\" $name; done | git mktree)
            entry=\"040000 tree $id\"
        done
        commit=$(git -c user.name=a -c user.email=a@example.com commit-tree -m many $id)
        echo $commit | git pack-objects -q --revs --stdout > pack; printf $commit";
    let commit = sh(&machine, "work", script).parse().unwrap();

    let mirror = envlink_worktree::Mirror::at(&folder.path().join("mirror"));
    mirror.prepare(None, &[], &commit).unwrap();
    let bundle = bundle_of(&machine.path("work/pack"));
    let bundle = envlink_worktree::Bundle::open(&bundle[..], folder.path()).unwrap();
    assert_says!(
        mirror.import(&bundle, &commit, folder.path()).err().unwrap().message,
        "the limit is 1000000 files"
    );
}

#[test]
fn a_childs_git_directory_leads_the_node_to_no_other_repository_or_file() {
    let (laptop, target) = with_clones("--access full-access");
    sh(
        &target,
        "",
        "git init -q owners; git -C owners commit -qm private --allow-empty; echo untouched > file",
    );
    let owners = "find file owners -type f -exec cksum {} + | sort";
    let before = sh(&target, "", owners);
    for redirect in [
        "echo ~/owners/.git > .git/commondir",
        "rm -rf .git; echo gitdir: ~/owners/.git > .git",
        "echo ~/owners/.git/objects > .git/objects/info/alternates; git -C ~/owners rev-parse HEAD > .git/HEAD",
        "mkdir -p .git/logs; ln -sf ~/file .git/logs/HEAD",
        "ln -sf ~/file .git/info/exclude",
    ] {
        let task = delegate(&laptop, ACROSS, &format!("{redirect}; touch made"));
        assert_has!(task["changes"], { "files": ["made"], "leftBehind": [{ "kind": "unreadable", "name": ".git/" }] });
        sh(&laptop, "work", "git commit -qm newer --allow-empty");
        assert_says!(
            follow_up(&laptop, &task, "--sync", "true")["error"]["message"],
            "removed or redirected .git"
        );
    }
    assert_eq!(sh(&target, "", owners), before);
    assert!(!log(&laptop, "work", "--all").contains("private"));
}
