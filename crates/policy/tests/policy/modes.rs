//! The resolver against its table of answers, `modes.txt`.

use std::str::FromStr;

use envlink_policy::RuntimeMode::*;
use envlink_policy::*;

use crate::fixtures::*;

#[test]
fn every_row_of_the_table_gets_its_answer() {
    let rows = include_str!("modes.txt").lines().filter(|row| row.starts_with(' '));
    assert_eq!(rows.clone().count(), 35);
    for row in rows {
        let cells: Vec<&str> = row.split_whitespace().collect();
        let [who, link, max, default, offers, asked, answer, sources] = cells[..] else {
            panic!("a row has eight cells: {row}");
        };
        let asked = Asked { runtime: optional(&asked.replace("inherit", "-")), interaction: None };
        for relation in Relation::ALL.iter().copied() {
            let offer = offer(offered(offers));
            let request = Start { relation, ..request(asked, optional(default), &offer) };
            let (got, limits) =
                match delegate(&caller(who), optional(link), &host(optional(max)), request) {
                    Ok(permit) => {
                        (permit.thread().modes.runtime.as_str(), permit.limited_by().to_vec())
                    }
                    Err(error) => (error.code.as_str(), error.limits),
                };
            let mut got_sources: Vec<_> =
                limits.iter().map(|limit| limit.source.as_str()).collect();
            got_sources.sort_unstable();
            let sources: Vec<_> = sources.split(',').filter(|source| *source != "-").collect();
            assert_eq!((got, got_sources), (answer, sources), "{row}");
        }
    }
}

#[test]
fn plan_mode_is_inherited_and_cannot_be_left() {
    let mut planner = facts("parent", Auto);
    planner.modes.interaction = InteractionMode::Plan;
    let (planner, all) = (thread(planner), offer(RuntimeMode::ALL));
    for link in [None, Some(Access::FullAccess)] {
        let ask = |interaction, offer| {
            let request = request(Asked { runtime: None, interaction }, None, offer);
            let permit =
                delegate(&planner, link, &host(None), request).map_err(|error| error.code)?;
            Ok(permit.thread().modes.interaction)
        };
        assert_eq!(ask(None, &all), Ok(InteractionMode::Plan));
        let leave = Some(InteractionMode::Default);
        assert_eq!(ask(leave, &all), Err(Code::InteractionModeEscalationDenied));
        let cannot_plan = Offer { plan: false, ..all.clone() };
        assert_eq!(ask(None, &cannot_plan), Err(Code::InteractionModeUnsupported));
    }
}

#[test]
fn a_run_steps_down_to_todays_grant_or_fails() {
    let held = |access, offers| {
        let origin = guest(Grant::new(access));
        let permit =
            reauthorize(&facts("t", FullAccess), Some(&origin), &host(None), &offer(offers));
        permit.map(ModePermit::mode).map_err(|error| error.code)
    };
    assert_eq!(held(Access::FullAccess, offered("shell")), Ok(FullAccess));
    assert_eq!(held(Access::Auto, offered("shell")), Ok(ApprovalRequired));
    assert_eq!(held(Access::Auto, offered("full-only")), Err(Code::RuntimeModeUnsupported));
    assert_eq!(held(Access::ReadOnly, offered("all")), Err(Code::CapabilityDenied));
}

fn caller(cell: &str) -> Actor {
    match cell.split_once(':') {
        Some(("thread", mode)) => thread(facts("parent", mode.parse().unwrap())),
        Some(("client", access)) => client(access.parse().unwrap()),
        None if cell == "owner" => Actor::Owner,
        _ => panic!("no such caller: {cell}"),
    }
}

fn offered(cell: &str) -> &'static [RuntimeMode] {
    match cell {
        "all" => RuntimeMode::ALL,
        "no-auto" => &[ApprovalRequired, AutoAcceptEdits, FullAccess],
        "no-edits-no-full" => &[ApprovalRequired, Auto],
        "shell" => &[ApprovalRequired, FullAccess],
        "full-only" => &[FullAccess],
        _ => panic!("no such offer: {cell}"),
    }
}

fn optional<T: FromStr<Err = Error>>(cell: &str) -> Option<T> {
    (cell != "-").then(|| cell.parse().unwrap())
}
