//! A grant can always be narrowed, and a change that was meant for an earlier grant is refused.

use crate::fake_agent::*;
use crate::harness::*;

#[test]
fn a_grant_that_names_a_removed_project_or_provider_can_be_narrowed() {
    let mut target = Machine::with_config("box", &FakeAgent::new().provider("gone", ALL_MODES));
    let names = "--project app --project scratch --provider gone";
    Machine::start("laptop")
        .link_to(&target, &format!("--access full-access {names} --provider shell"));
    target.ok("project remove app");
    target.shut_down();
    target.configure("");
    target.serve();

    let narrowed = target.json("access laptop auto --project app --provider gone");
    assert_has!(narrowed, { "access": "auto", "projects": ["app"], "providers": ["gone"] });
    assert_has!(target.fails(3, "access laptop --project app --project typo"), { "code": "project_not_found" });
}

#[test]
fn a_change_for_an_earlier_revision_of_a_grant_is_refused() {
    let (_laptop, target) = linked("--access full-access");
    let earlier = target.json("links")["grants"][0]["revision"].take();
    let current = target.json("access laptop read-only --project app")["revision"].take();

    let change = |revision| format!("access laptop auto --if-revision {}", text(revision));
    assert_has!(target.fails(3, &change(&earlier)), { "code": "request_conflict" });
    assert_has!(target.json("links"), { "grants": [{ "access": "read-only" }] });
    assert_has!(target.json(&change(&current)), { "access": "auto", "projects": ["app"] });
}
