//! A mistake gets one clear error, with what to do, and changes nothing.

use crate::harness::*;

#[test]
fn each_mistake_gets_its_own_error() {
    let (laptop, target) = linked("--access full-access");
    for (line, status, code, words) in [
        (
            "run --on boks --provider shell true",
            3,
            "link_not_found",
            "this machine is linked to box",
        ),
        ("run --on '' --provider shell true", 3, "link_not_found", "there is no link to"),
        (
            "run --on box --project ap --provider shell true",
            3,
            "project_not_found",
            "app or scratch",
        ),
        ("run --project ap --provider shell true", 3, "project_not_found", "envlink project add"),
        ("run --on box --provider shel true", 3, "provider_unavailable", "shell"),
        (
            "run --on box --provider shell --mode ful-access true",
            2,
            "invalid_request",
            "did you mean full-access?",
        ),
        (
            "run --on box --provider shell --model big true",
            3,
            "model_unavailable",
            "leave the model and the effort out",
        ),
        ("run --on box --provider shell ' '", 2, "invalid_request", "empty"),
        ("run --on box", 2, "invalid_request", "<TASK>"),
        ("invite --access everything", 2, "invalid_request", "is not an access level"),
        ("invite --access auto --project ap", 3, "project_not_found", "app or scratch"),
        ("invite --access auto --valid-for 8d", 3, "limit_exceeded", "7 days"),
        ("invite --access auto --expires 5", 2, "invalid_request", "such as 90s"),
        ("invite --access auto --address 'not one'", 2, "invalid_request", "HOST:PORT"),
        ("access nobody auto", 3, "link_not_found", "envlink links"),
        ("revoke box", 3, "link_not_found", "has not been granted access"),
        ("unlink nobody", 3, "link_not_found", "linked to box"),
        ("project add absent", 2, "invalid_request", "is not a folder"),
        ("project add . --name app", 2, "invalid_request", "--name"),
        ("project remove scratch", 2, "invalid_request", "built in"),
        ("show 0000", 3, "thread_not_found", "there is no thread"),
        ("wait 0000", 3, "task_not_found", "there is no task"),
        ("stop ''", 2, "invalid_request", "the id is empty"),
        ("approve 0000", 3, "approval_not_found", "envlink approvals"),
        ("frobnicate", 2, "invalid_request", "frobnicate"),
    ] {
        let error = laptop.fails(status, line);
        assert_eq!(error["code"], code, "{line}");
        assert_says!(format!("{} {}", error["message"], error["help"]), words);

        let shown = laptop.run(line).exited(status);
        assert_eq!(
            (shown.stdout.as_str(), shown.stderr.matches("error:").count()),
            ("", 1),
            "{line}"
        );
    }
    assert_has!(laptop.json("tasks"), { "tasks": [] });
    assert_has!(target.json("threads"), { "threads": [] });
    assert_eq!(each(&laptop.json("project list")["projects"], "name"), ["app", "scratch"]);
}

#[test]
fn a_thread_whose_task_is_on_another_machine_is_not_called_unknown() {
    let (laptop, target) = linked("--access full-access");
    let task = laptop.json(&format!("run {ON_BOX} 'echo done'"));
    let thread = text(&task["childThreadId"]);
    for command in ["wait", "diff", "apply"] {
        let error = target.fails(3, &format!("{command} {thread}"));
        assert_says!(error["message"], "is a thread, and you have no task for it here");
        assert_says!(error["help"], format!("`envlink show {thread} --follow`"));
    }
    assert_says!(target.ok(&format!("show {thread} --follow")), "done");
}

#[test]
fn without_a_node_a_command_says_how_to_start_one() {
    let mut machine = Machine::new("box");
    let refused = |machine: &Machine| assert_has!(machine.fails(4, "status"), { "code": "node_unreachable", "help": "start it with `envlink serve`" });
    refused(&machine);
    assert!(!machine.path("home").exists());

    // The socket of a node that was killed is still there.
    machine.serve();
    machine.kill();
    refused(&machine);
}

#[test]
fn a_second_serve_on_one_home_is_refused_and_the_first_goes_on() {
    let machine = Machine::start("box");
    assert_says!(
        machine.fails(2, "serve --listen 127.0.0.1:0")["message"],
        "a node is already running in"
    );
    assert_has!(machine.json("status"), { "label": "box", "addresses": [machine.address] });
}

#[test]
fn a_busy_port_is_named() {
    let (first, second) = (Machine::start("first"), Machine::new("second"));
    let error = second.fails(2, &format!("serve --listen {}", first.address));
    assert_has!(error, { "message": format!("cannot listen on {}: the port is already in use", first.address) });
}

#[test]
fn a_mistyped_ceiling_stops_the_node() {
    let machine = Machine::new("box");
    for config in [
        "\nmax_runtime_mode = 'atuo'",
        "\nmax_runtime_mod = 'auto'",
        "[providers.shell]\nmax_runtime_mode = 'auto'",
    ] {
        machine.configure(config);
        assert_says!(
            machine.fails(2, "serve --listen 127.0.0.1:0")["message"],
            "config.toml, line 2: "
        );
    }
}

#[test]
fn a_home_too_deep_for_a_socket_address_works() {
    let mut machine = Machine::new("box");
    machine
        .env
        .push(("ENVLINK_HOME".into(), machine.path(&"deep/".repeat(30)).display().to_string()));
    machine.serve();
    assert_has!(machine.json("status"), { "label": "box" });
    machine.shut_down();
}

#[test]
fn a_node_on_any_port_comes_back_on_the_one_that_its_links_hold() {
    let mut machine = Machine::new("box");
    let any_port = machine.address.clone();
    machine.serve();
    machine.shut_down();
    let first = std::mem::replace(&mut machine.address, any_port);
    machine.serve();
    assert_eq!(machine.address, first);
}
