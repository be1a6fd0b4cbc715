//! A link sees only what its grant covers, and a change to the grant takes effect at once.

use crate::harness::*;

/// A command that writes its process id, and then lasts.
fn lasting(laptop: &Machine, target: &Machine) -> (String, String) {
    let id = laptop.detach(&format!("{ON_BOX} 'echo $$ > pid; {UNTIL_GO}'"));
    (id, target.await_file("app/pid").trim().to_owned())
}

#[test]
fn a_change_of_access_reaches_the_caller_and_keeps_the_other_options() {
    let (laptop, target) = linked("--access auto --project app --see all");
    assert_has!(target.json("access laptop full-access --max-running 2"), {
        "access": "full-access", "projects": ["app"], "see": "all", "maxRunning": 2,
        "before": { "access": "auto", "maxRunning": null },
    });
    laptop.link_has("access", "full-access");
    laptop.ok(&format!("run {ON_BOX} --mode full-access true"));
    assert_has!(target.json("access laptop --all-projects --max-running none"), { "projects": null, "maxRunning": null });
}

#[test]
fn narrowing_a_grant_interrupts_the_work_outside_it() {
    for narrowing in [
        "access laptop auto",
        "access laptop read-only",
        "access laptop --project scratch",
        "project remove app",
    ] {
        let (laptop, target) = linked("--access full-access");
        let (id, pid) = lasting(&laptop, &target);
        target.ok(narrowing);
        assert_says!(
            laptop.task_is(&id, "interrupted")["note"],
            "on \"box\", it was interrupted, because"
        );
        assert!(!is_alive(&pid), "{narrowing}");
    }
}

#[test]
fn narrowing_a_grant_leaves_the_work_inside_it_alone() {
    let (laptop, target) = linked("--access full-access");
    let (id, _) = lasting(&laptop, &target);
    target.ok("access laptop --project app --provider shell");
    target.write("app/go", "");
    laptop.ok(&format!("wait {id}"));
}

#[test]
fn a_follow_up_steps_down_to_todays_grant_and_says_so() {
    let (laptop, target) = linked("--access full-access");
    let thread = laptop.json(&format!("run {ON_BOX} true"))["childThreadId"].take();
    target.ok("access laptop auto");
    let sent = laptop.json(&format!("send {} 'touch ran'", text(&thread)));
    assert_has!(laptop.task_is(text(&sent["taskId"]), "waiting"), { "runtimeMode": "approval-required" });
    assert_says!(
        target.ok(&format!("show {}", text(&thread))),
        "[note] the mode stepped down from full-access to approval-required"
    );
}

#[test]
fn revoking_stops_the_work_and_keeps_the_records_and_linking_again_reaches_them() {
    let (laptop, target) = linked("--access full-access");
    let (id, pid) = lasting(&laptop, &target);
    target.ok("revoke laptop");

    let task = laptop.task_is(&id, "interrupted");
    assert_has!(task["error"], { "code": "link_revoked", "message": "the link to \"box\" was revoked", "link": { "label": "box" } });
    eventually(|| is_alive(&pid), |alive| !alive);
    laptop.link_has("status", "revoked");
    for line in [format!("run {ON_BOX} true"), "threads --on box".into()] {
        assert_has!(laptop.fails(3, &line), { "code": "link_revoked" });
    }
    assert_has!(target.fails(3, "access laptop auto"), { "code": "link_revoked" });

    laptop.link_to(&target, "--access auto");
    let thread = eventually(
        || laptop.json("threads --on box")["threads"][0].take(),
        |thread| thread["status"] == "interrupted",
    );
    assert_eq!(thread["threadId"], task["childThreadId"]);
}

#[test]
fn a_link_ends_when_its_grant_expires() {
    let (laptop, target) = linked("--access full-access --expires 1h");
    let (id, pid) = lasting(&laptop, &target);
    target.ok("access laptop --expires 50ms");
    assert_has!(laptop.task_is(&id, "interrupted")["error"], { "code": "link_expired", "link": { "label": "box" } });
    eventually(|| is_alive(&pid), |alive| !alive);
    laptop.link_has("status", "expired");
    assert_has!(target.json("links")["grants"], [{ "status": "expired" }]);
}

#[test]
fn unlinking_revokes_the_token_and_ends_the_work() {
    let (laptop, target) = linked("--access full-access");
    let (id, pid) = lasting(&laptop, &target);
    assert_has!(laptop.json("unlink box"), { "label": "box", "note": null });
    assert_has!(laptop.json("links"), { "links": [] });
    assert_has!(target.json("links")["grants"], [{ "status": "revoked" }]);
    assert_has!(laptop.json(&format!("stop {id}")), { "status": "interrupted" });
    assert_has!(laptop.fails(1, &format!("wait {id}"))["tasks"], [{ "status": "interrupted" }]);
    eventually(|| is_alive(&pid), |alive| !alive);
}

#[test]
fn unlinking_from_a_machine_that_is_down_says_what_is_left_to_do() {
    let (laptop, mut target) = linked("--access auto");
    target.kill();
    assert_says!(laptop.json("unlink box")["note"], "on box run `envlink revoke laptop`");
    assert_has!(laptop.json("links"), { "links": [] });
}

#[test]
fn what_a_link_may_not_see_answers_as_not_found() {
    let (laptop, target) = linked("--access full-access --project app");
    target.write("secret/file", "");
    target.ok("project add ../secret");
    let own = |place: &str| {
        target.json(&format!("run {place} --provider shell --mode full-access true"))["childThreadId"].take()
    };
    let (in_app, in_secret, in_no_project) =
        (own("--project app"), own("--project secret"), own(""));

    let refusal = |project: &str| {
        laptop
            .fails(3, &format!("run --on box --project {project} --provider shell true"))
            .to_string()
    };
    assert_eq!(refusal("secret").replace("secret", "absent"), refusal("absent"));
    assert_has!(laptop.json("project list --on box")["projects"], [{ "name": "app" }]);
    assert_has!(laptop.json("threads --on box"), { "threads": [] });
    for command in ["show", "stop"] {
        assert_has!(laptop.fails(3, &format!("{command} {} --on box", text(&in_app))), { "code": "thread_not_found", "link": { "label": "box" } });
    }

    target.ok("access laptop --see all");
    assert_has!(laptop.json("threads --on box")["threads"], [{ "threadId": in_app }]);
    assert_has!(laptop.fails(3, &format!("send {} true --on box", text(&in_app))), { "code": "capability_denied" });
    for hidden in [in_secret, in_no_project] {
        assert_has!(laptop.fails(3, &format!("show {} --on box", text(&hidden))), { "code": "thread_not_found" });
    }
}

#[test]
fn worktree_only_keeps_a_link_out_of_the_owners_checkout() {
    let (laptop, _target) = linked("--access full-access --worktree-only");
    assert_has!(laptop.fails(3, &format!("run {ON_BOX} --shared true")), { "code": "capability_denied" });
    laptop.ok("run --on box --provider shell true");
}
