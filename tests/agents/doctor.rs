//! `doctor` can start each real agent, and asks its model nothing.

use crate::agent::{Agent, for_each_agent};
use crate::fixture::Fixture;
use crate::harness::{Machine, assert_has, assert_says, list};

for_each_agent!(doctor_starts_it_and_spends_no_quota);

fn doctor_starts_it_and_spends_no_quota(agent: Agent) {
    let (laptop, fixture) = (Machine::start("laptop"), Fixture::new("box", agent));
    // A grant for one agent keeps the other four from being started too.
    laptop.link_to(&fixture.machine, &format!("--access full-access --provider {agent}"));
    let diagnosis = laptop.json("doctor --on box");
    let finding = list(&diagnosis["findings"]).last().unwrap();
    assert_has!(finding, { "subject": agent.to_string(), "verdict": "ok" });
    assert_says!(finding["message"], "it starts");
    // An untested version would be a warning.
    assert_says!(finding["message"], "its version is");
    assert_eq!(
        finding["message"].to_string().contains("it is logged in by"),
        matches!(agent, Agent::Claude | Agent::Codex)
    );
    assert!(!fixture.model.was_ever_told("user"));
}
