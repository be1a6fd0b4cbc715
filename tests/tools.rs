//! An agent that its user started gets the same tools, within the access that it was started with.

use serde_json::json;

use crate::fake_agent::*;
use crate::harness::*;

fn client(machine: &Machine, flags: &str) -> Mcp {
    Mcp::start(machine.command(&format!("mcp {flags}")).current_dir(machine.path("app")))
}

fn command(line: &str) -> serde_json::Value {
    json!({ "task": line, "target": { "providerInstanceId": "shell" }, "mode": "wait" })
}

#[test]
fn the_server_lists_its_tools_even_while_no_node_runs() {
    let machine = Machine::new("box");
    let mcp = client(&machine, "");
    assert_has!(mcp.greeting, { "serverInfo": { "name": "envlink" } });
    let tools = mcp.request("tools/list", json!({}))["tools"].take();
    assert_eq!(tools, machine.json("tool")["tools"]);
    assert_has!(mcp.refused("task_list", json!({})), { "code": "node_unreachable" });

    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/tools.md"))
            .unwrap();
    for tool in list(&tools) {
        let row =
            manual.lines().find(|row| row.starts_with(&format!("| `{}` |", text(&tool["name"]))));
        let arguments = tool["inputSchema"]["properties"].as_object().unwrap().keys();
        for argument in
            arguments.filter(|name| !["environmentId", "clientRequestId"].contains(&name.as_str()))
        {
            assert_says!(row.unwrap(), format!("`{argument}"));
        }
        assert!(row.is_some(), "{tool}");
    }
}

#[test]
fn a_client_works_in_the_project_that_holds_its_folder_and_finds_its_tasks_again() {
    let machine = Machine::start("box");
    let task =
        client(&machine, "--access full-access --name one").ok("delegate_task", command("pwd"));
    assert_has!(task, {
        "projectId": "app", "summary": format!("{}\n", machine.path("app").display()),
        "limitedBy": [{ "source": "client_approval", "mode": "full-access" }],
    });
    assert_has!(machine.json("threads")["threads"], [{ "delegatedFrom": null, "launchedBy": null }]);

    assert_has!(client(&machine, "--name one").ok("task_list", json!({}))["tasks"], [task]);
    let other = client(&machine, "--access full-access --name other");
    assert_has!(other.ok("task_list", json!({})), { "tasks": [] });
    assert_has!(other.refused("task_cancel", json!({ "taskId": task["taskId"] })), { "code": "task_not_found" });
}

#[test]
fn a_client_is_supervised_unless_it_was_started_with_more() {
    let machine = Machine::start("box");
    let (mcp, mut broad) = (client(&machine, ""), command("true"));
    let task = mcp.ok("delegate_task", broad.clone());
    assert_has!(task, { "status": "waiting", "runtimeMode": "approval-required" });
    assert!(
        !task.to_string().contains("envlink approve"),
        "an agent is told to ask its user, and not how to approve"
    );

    broad["runtimeMode"] = "full-access".into();
    assert_has!(mcp.refused("delegate_task", broad), { "limits": [{ "source": "client_approval", "mode": "approval-required" }] });
    assert_has!(mcp.ok("task_cancel", json!({ "taskId": task["taskId"] })), { "status": "cancelled" });
}

#[test]
fn a_read_only_client_is_refused_every_tool_that_writes() {
    let (laptop, target) = linked("--access full-access");
    let here =
        laptop.json("run --project app --provider shell --mode full-access true")["childThreadId"]
            .take();
    let there = laptop.json(&format!("run {ON_BOX} true"))["childThreadId"].take();
    let mcp = client(&laptop, "--access read-only");
    let tools = mcp.request("tools/list", json!({}))["tools"].take();

    for (environment, thread) in [("laptop", here), ("box", there)] {
        let known = json!({ "task": "true", "title": "t", "message": "true", "threadId": thread, "modelSelection": {}, "attachments": ["file"], "taskId": thread, "paths": ["file"] });
        // It has no task to cancel, and no thread in which to ask.
        for tool in list(&tools).iter().filter(|tool| {
            tool["annotations"]["readOnlyHint"] != true
                && !["task_cancel", "ask"].contains(&text(&tool["name"]))
        }) {
            let required = list(&tool["inputSchema"]["required"])
                .iter()
                .map(|name| (text(name), known[text(name)].clone()));
            let arguments = required.chain([("environmentId", environment.into())]).collect();
            assert_eq!(
                mcp.refused(text(&tool["name"]), arguments)["code"],
                "capability_denied",
                "{}",
                tool["name"]
            );
        }
        mcp.ok("thread_read", json!({ "threadId": thread, "environmentId": environment }));
        assert_has!(mcp.ok("orchestrator_capabilities", json!({ "environmentId": environment })), { "runtimeMode": null });
    }
    assert_eq!(list(&target.json("threads")["threads"]).len(), 1);
}

#[test]
fn bad_arguments_get_an_error_that_a_model_can_act_on() {
    let machine = Machine::start("box");
    let mcp = client(&machine, "--access full-access");
    for (tool, arguments, code, words) in [
        ("delegate_tasks", json!({}), "invalid_request", "did you mean delegate_task?"),
        ("delegate_task", json!({}), "invalid_request", "missing field `task`"),
        (
            "delegate_task",
            json!({ "task": 7 }),
            "invalid_request",
            "task: invalid type: integer `7`, expected a string",
        ),
        (
            "delegate_task",
            json!({ "task": "x", "target": "box" }),
            "invalid_request",
            "target must be an object",
        ),
        (
            "delegate_task",
            json!({ "task": "x", "target": { "machine": "box" } }),
            "invalid_request",
            "environmentId",
        ),
        (
            "delegate_task",
            json!({ "task": "x", "runtime_mode": "auto" }),
            "invalid_request",
            "runtimeMode",
        ),
        (
            "delegate_task",
            json!({ "task": "x", "runtimeMode": "yolo" }),
            "invalid_request",
            "auto or full-access",
        ),
        (
            "delegate_task",
            json!({ "task": "x", "timeoutMs": -1 }),
            "invalid_request",
            "expected a whole number",
        ),
        ("delegate_task", json!({ "task": "x".repeat(120_001) }), "limit_exceeded", "120000"),
        ("delegate_task", json!({ "task": "x".repeat(9 << 20) }), "limit_exceeded", "120000"),
        (
            "delegate_task",
            json!({ "task": "x", "title": "x".repeat(513) }),
            "limit_exceeded",
            "512",
        ),
        (
            "delegate_task",
            json!({ "task": "x", "clientRequestId": "x".repeat(257) }),
            "limit_exceeded",
            "256",
        ),
        ("thread_list", json!({ "cursor": "next" }), "invalid_request", "nextCursor"),
        ("thread_list", json!({ "environmentId": "mars" }), "link_not_found", "mars"),
    ] {
        let error = mcp.refused(tool, arguments);
        assert_eq!(error["code"], code, "{error}");
        assert_says!(format!("{} {}", text(&error["message"]), error["help"]), words);
    }
    assert_has!(machine.json("threads"), { "threads": [] });
}

#[test]
fn what_models_really_write_is_understood() {
    let (laptop, _target) = linked("--access full-access");
    let target = r#"{"environmentId": "box", "providerInstanceId": "shell", "model": null}"#;
    let arguments = json!({ "task": "echo hi", "target": target, "title": "", "runtimeMode": "inherit", "mode": "wait", "timeoutMs": null });
    let task = client(&laptop, "--access full-access").ok("t3_delegate_task", arguments);
    assert_has!(task, { "summary": "hi\n", "remoteChild": { "label": "box" } });
}

#[test]
fn a_key_makes_every_write_safe_to_repeat() {
    here_and_across("auto", |family, parent| {
        let twice = |tool, mut arguments: serde_json::Value, id: &str| {
            arguments["clientRequestId"] = json!(tool);
            let (first, second) =
                (parent.tools().ok(tool, arguments.clone()), parent.tools().ok(tool, arguments));
            assert!(first[id] == second[id] && !first[id].is_null(), "{first} {second}");
            first
        };
        let thread =
            twice("delegate_task", family.delegation("work", json!({})), "taskId")["childThreadId"]
                .take();
        twice("thread_send", json!({ "threadId": thread, "message": "more" }), "delivery");
        twice(
            "thread_launch",
            json!({ "environmentId": family.environment(), "title": "t", "message": "apart" }),
            "threadId",
        );
        twice("thread_report", json!({ "message": "news" }), "delivery");

        let items = parent.tools().ok("thread_read", json!({ "threadId": thread }))["items"].take();
        assert_eq!(each(&items, "text"), ["work", "more"]);
        assert_eq!(
            list(&family.home.json(&format!("show {}", family.parent_task))["reports"]).len(),
            1
        );
        let conflict =
            json!({ "threadId": thread, "message": "other", "clientRequestId": "thread_send" });
        assert_has!(parent.tools().refused("thread_send", conflict), { "code": "request_conflict" });
    });
}

#[test]
fn lists_and_transcripts_are_read_in_pages() {
    let machine = Machine::start("box");
    let mcp = client(&machine, "--access full-access");
    let tasks = ["true", "true", "seq 100000"].map(|line| mcp.ok("delegate_task", command(line)));

    let first = mcp.ok("task_list", json!({ "limit": 2 }));
    assert_has!(first["tasks"], [{ "taskId": tasks[2]["taskId"] }, tasks[1]]);
    assert_has!(mcp.ok("task_list", json!({ "limit": 2, "cursor": first["nextCursor"] })), { "tasks": [tasks[0]], "nextCursor": null });

    let (mut output, mut page) = (String::new(), json!({ "nextPosition": 1, "hasMore": true }));
    while page["hasMore"] == true {
        page = mcp.ok(
            "thread_read",
            json!({ "threadId": tasks[2]["childThreadId"], "afterPosition": page["nextPosition"] }),
        );
        assert!(page.to_string().len() <= 16_000);
        output += &each(&page["items"], "text").concat();
    }
    assert!(output.lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=100_000));
}

#[test]
fn a_wait_for_slow_work_goes_on_to_its_result() {
    let machine = Machine::start("box");
    let task = client(&machine, "--access full-access")
        .ok("delegate_task", command("sleep 1.5; echo late"));
    assert_has!(task, { "status": "completed", "summary": "late\n", "waitTimedOut": false });
}

#[test]
fn a_wait_that_loses_its_node_still_says_which_task_it_started() {
    let mut machine = Machine::start("box");
    let mcp = client(&machine, "--access full-access");
    let task = std::thread::scope(|scope| {
        let call = scope
            .spawn(move || mcp.ok("delegate_task", command("sleep 3; echo > slow; sleep 100")));
        machine.await_file("app/slow");
        machine.kill();
        call.join().unwrap()
    });
    assert_has!(task, { "status": "running", "waitTimedOut": true });
    machine.serve();
    machine.task_is(text(&task["taskId"]), "interrupted");
}

#[test]
fn a_result_fits_any_agent_and_says_how_to_get_the_rest() {
    let machine = Machine::start("box");
    let agent = Mcp::start(&mut machine.command("mcp --access full-access"));
    let call = |tool, arguments| {
        let result = agent.ok(tool, arguments);
        assert!(result.to_string().len() <= 16_000, "{result}");
        result
    };
    let delegate = |task| {
        call(
            "delegate_task",
            json!({ "task": task, "target": { "providerInstanceId": "shell" }, "mode": "wait" }),
        )
    };
    let tasks = [(); 3].map(|()| delegate("seq -f 'é%g' 9000"));
    assert!(text(&tasks[0]["summary"]).ends_with("é9000\n"));
    assert_says!(tasks[0]["shortened"], "thread_read");
    assert_eq!(list(&call("task_list", json!({}))["tasks"]).len(), 3);
    assert!(machine.ok(&format!("show --json {}", text(&tasks[0]["taskId"]))).len() > 20_000);

    (0..30).for_each(|_| drop(delegate("true")));
    let first = call("task_list", json!({}));
    let rest = call("task_list", json!({ "cursor": first["nextCursor"], "limit": 1 }));
    let all = machine.json("tasks")["tasks"].take();
    assert_eq!(rest["tasks"][0]["taskId"], all[list(&first["tasks"]).len()]["taskId"]);
}

#[test]
fn a_wait_sends_progress_to_a_client_that_asks_for_it() {
    let machine = Machine::start("box");
    let agent = Mcp::start(&mut machine.command("mcp --access full-access"));
    let arguments =
        json!({ "task": "true", "target": { "providerInstanceId": "shell" }, "mode": "wait" });
    agent.request("tools/call", json!({ "name": "delegate_task", "arguments": arguments, "_meta": { "progressToken": "own" } }));
    assert_has!(agent.notifications()[0], { "method": "notifications/progress", "params": { "progressToken": "own" } });
}
