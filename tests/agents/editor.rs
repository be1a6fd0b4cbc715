//! `envlink acp` under a client that is not envlink's, through to a real agent over a link.

use crate::agent::{Agent, ROOM};
use crate::fixture::Fixture;
use crate::harness::{Machine, Started, assert_says};
use crate::model::Step;

#[test]
fn acpx_gets_claudes_reply_approves_its_command_and_has_its_changes() {
    let _room = ROOM.read();
    let (mut laptop, fixture) = (Machine::start("laptop"), Fixture::new("box", Agent::Claude));
    laptop.link_to(&fixture.machine, "--access approval-required --approvals caller --new-repos");
    let script = "git init -q; git -c user.name=a -c user.email=a@b commit -qm first --allow-empty; echo draft > notes";
    assert!(laptop.program("sh").args(["-ec", script]).status().unwrap().success());
    fixture.model.script([Agent::Claude.run("cp notes copy"), Step::Say("It is copied".into())]);

    let programs = std::env::var("ENVLINK_AGENTS").unwrap();
    let path = format!(
        "{programs}:{}:/usr/bin:/bin",
        std::path::Path::new(crate::harness::ENVLINK).parent().unwrap().display()
    );
    laptop.env.push(("PATH".into(), path));
    let mut acpx = laptop.program(format!("{programs}/acpx"));
    acpx.args([
        "--approve-all",
        "--agent",
        "envlink acp --on box --provider claude",
        "exec",
        "Copy the notes.",
    ]);
    let shown = Started::new(&mut acpx, b"").finish().exited(0).stdout;
    for part in ["On box: cp notes copy", "It is copied", "end_turn"] {
        assert_says!(shown, part);
    }
    assert_eq!(laptop.read("work/copy"), "draft\n");
}
