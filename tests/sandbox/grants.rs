//! Granting a sandbox, showing it, and being refused one.

use crate::decoys::*;
use crate::harness::*;
use crate::repository::*;

#[test]
fn it_shows_on_both_machines() {
    let (laptop, target) = lent("--sandbox --allow-host github.com", |_| ());
    let sandbox = serde_json::json!({ "allowHosts": ["github.com"], "gpu": false });
    assert_has!(target.json("links")["grants"][0], { "access": "full-access", "worktreeOnly": true, "sandbox": sandbox });
    assert_has!(laptop.json(r#"tool orchestrator_capabilities '{"environmentId": "box"}'"#), { "sandbox": sandbox });
    assert_says!(target.ok("links"), "full-access access (--sandbox --allow-host github.com)");
    assert_says!(laptop.ok("status"), "full-access in a sandbox");
    assert_has!(target.json("status"), { "sandboxedPeers": ["laptop"] });
    assert_says!(laptop.ok(&format!("run --dry-run {ACROSS} true")), "in a sandbox");
    assert_says!(
        Session::on(&target).html(&format!("/machines/{}", laptop.id())),
        "It can also reach github.com."
    );
    for (machine, options) in [(&target, ""), (&laptop, "--on box")] {
        let findings = machine.json(&format!("doctor {options}"));
        assert!(
            list(&findings["findings"])
                .iter()
                .any(|own| own["check"] == "sandbox" && own["message"] == "it starts"),
            "{findings:#}"
        );
    }
    assert_says!(
        laptop.fails(3, &format!("run {ON_BOX} --shared true"))["message"],
        "never in a checkout"
    );
}

#[test]
fn adding_or_narrowing_it_interrupts_the_work_that_it_no_longer_covers() {
    let (laptop, target) = lent(OPEN, |_| ());
    let running = || laptop.task_is(&laptop.detach(&format!("{ACROSS} 'sleep 60'")), "running");
    let outside = running();
    target.ok("access laptop --sandbox");
    laptop.task_is(id(&outside), "interrupted");
    assert_says!(
        laptop.fails(3, &format!("send {} true", id(&outside)))["message"],
        "outside the sandbox"
    );

    let inside = running();
    target.ok("access laptop --allow-host a.example");
    assert_has!(target.json(&format!("show {}", text(&inside["childThreadId"])))["thread"], { "status": "running" });
    target.ok("access laptop --no-allow-host");
    laptop.task_is(id(&inside), "interrupted");

    target.ok("access laptop full-access --no-sandbox");
    assert_has!(follow_up(&laptop, &inside, "", "echo $HOME"), { "summary": "/sandbox/home\n" });
}

#[test]
fn no_approval_or_mode_lifts_it() {
    let (laptop, target) = lent("--sandbox --access approval-required --approvals caller", |_| ());
    let task = laptop.detach(&format!("{ACROSS} 'ls {}'", target.path("app").display()));
    let approval = laptop.task_is(&task, "waiting")["pendingApproval"]["approvalId"].take();
    laptop.ok(&format!("approve {}", text(&approval)));
    assert_says!(laptop.task_is(&task, "failed")["summary"], "No such file");
}

#[test]
fn a_path_is_read_only_where_it_is_granted_and_never_the_nodes_home() {
    let (laptop, target) = lent(SANDBOX, |_| ());
    target.write("data/set", "rows\n");
    target.ok("access laptop --allow-read ../data");
    let data = target.path("data").display().to_string();
    assert_eq!(
        on_box(&laptop, &format!("cat {data}/set; touch {data}/new 2>/dev/null || echo read-only")),
        "rows\nread-only\n"
    );

    sh(&target, "", "ln -s home/state link");
    for path in ["~", "/", "../home/state", "../link", "/run", "/proc/1", "../absent"] {
        assert_says!(
            target.fails(2, &format!("access laptop --allow-read {path}"))["message"],
            "a sandbox cannot read"
        );
    }
}

#[test]
fn an_option_that_would_do_nothing_is_refused() {
    let (_laptop, target) = lent(SANDBOX, |_| ());
    for (options, cause) in [
        ("--allow-host localhost:80", "cannot have localhost:80"),
        ("--allow-host localhost:61080", "cannot have localhost:61080"),
        ("auto --no-sandbox --allow-host a.example", "options of a sandbox"),
        ("--no-worktree-only", "only in worktrees"),
    ] {
        assert_says!(target.fails(2, &format!("access laptop {options}"))["message"], cause);
    }
}

#[test]
fn a_grant_can_be_narrowed_after_a_path_of_it_has_gone() {
    let (laptop, target) = lent("--sandbox --allow-host a.example", |_| ());
    target.write("data/set", "");
    target.ok("access laptop --allow-read ../data");
    sh(&target, "", "rm -r data");
    target.ok("access laptop --no-allow-host");
    target.ok("access laptop --no-allow-read");
    assert_eq!(on_box(&laptop, "echo well"), "well\n");
}

#[test]
fn no_agent_is_started_outside_for_its_doctor_and_no_file_of_the_agents_command_is_inside() {
    let (laptop, target) = lent(SANDBOX, |target| {
        let [script, settings, trace] =
            ["agent.sh", "agent.toml", "trace"].map(|name| target.path(name));
        target.write("agent.toml", "secret");
        target.write("agent.sh", &format!("touch {trace:?}; cat $1 >&2 || echo unread >&2"));
        target.configure(&format!(
            "[providers.own]\ndriver = 'acp'\ncommand = ['sh', {script:?}, {settings:?}]"
        ));
    });
    assert_says!(
        laptop.ok("doctor --on box"),
        "it is installed, and offers approval-required, auto"
    );
    let task = delegate(&laptop, "--on box --provider own", "hello");
    assert_says!(task["error"]["stderr"], "unread");
    assert!(!target.path("trace").exists());
}

#[test]
fn a_local_task_gets_a_copy_or_a_scratch_folder_and_the_configs_options() {
    let mut machine = Machine::new("box");
    machine.write("data/set", "rows\n");
    machine.configure("[sandbox]\nallow_read = ['~/data']\n");
    machine.serve();
    let script = format!("cat {}/set; touch made", machine.path("data").display());
    assert_has!(delegate(&machine, "--sandbox --provider shell", &script), { "projectId": "scratch", "summary": "rows\n" });
    init(&machine);
    assert_has!(delegate(&machine, "--sandbox --provider shell", &script), { "changes": { "files": ["made"] } });
    assert_eq!(machine.ok("exec --sandbox -- sh -c 'touch made; echo $HOME'"), "/sandbox/home\n");
    assert!(!machine.path("work/made").exists());
}

#[test]
fn where_there_can_be_none_nothing_runs_and_the_answer_has_the_fix() {
    for (launcher, cause, fix) in [
        ("unshare --map-root-user", "runs as root", "ordinary user"),
        ("env PATH=/nowhere", "not installed", "apt install bubblewrap"),
        (
            "bwrap --dev-bind / / --unshare-user --disable-userns --die-with-parent",
            "namespace",
            "user namespaces",
        ),
    ] {
        let mut machine = Machine::new("box");
        machine.launcher = launcher.split(' ').map(Into::into).collect();
        machine.serve();
        for line in ["invite --sandbox", "run --sandbox --provider shell true"] {
            let error = machine.fails(3, line);
            assert_has!(error, { "code": "sandbox_unavailable" });
            assert_says!(error["message"], cause);
            assert_says!(error["help"], fix);
        }
        assert_has!(machine.json("threads"), { "threads": [] });
    }
    let machine = Machine::start("box");
    assert_says!(
        machine.fails(3, "invite --sandbox --memory 1G")["message"],
        "its memory cannot be limited"
    );
}

#[test]
fn one_that_stops_working_later_fails_its_task_and_never_falls_back() {
    let (laptop, target) = lent(SANDBOX, |target| {
        sh(target, "", "mkdir bin; ln -s $(command -v bwrap) bin");
        target.env.push(("PATH".into(), format!("{}:/usr/bin:/bin", target.path("bin").display())));
    });
    on_box(&laptop, "true");
    sh(
        &target,
        "",
        "rm bin/bwrap; printf '#!/bin/sh\\necho bwrap: No permissions >&2; exit 1' > bin/bwrap; chmod +x bin/bwrap",
    );
    let task = delegate(
        &laptop,
        "--on box --project scratch --provider shell",
        &format!("touch {}", target.path("ran").display()),
    );
    assert_has!(task, { "status": "failed", "error": { "code": "sandbox_unavailable" } });
    assert_says!(task["error"]["message"], "No permissions");
    assert!(!target.path("ran").exists());
}

#[test]
fn the_guide_to_lending_works() {
    let (laptop, mut target) = (Machine::start("laptop"), Machine::new("box"));
    // The sandbox shows only programs of the usual toolchains, so this is the real cargo.
    target.env.push((
        "PATH".into(),
        format!(
            "{}:{}",
            std::path::Path::new(ENVLINK).parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        ),
    ));
    target.env.extend(std::env::vars().filter(|(name, _)| name.starts_with("RUSTUP_")));
    target.serve();
    laptop.write("work/Cargo.toml", "[package]\nname = 'app'\nedition = '2021'");
    laptop.write("work/src/lib.rs", "");
    init(&laptop);
    guide::follow(&guide::page("docs/guides/lend.md"), &[("laptop", &laptop), ("box", &target)]);
}
