//! Following a page of the manual as its reader would.

use super::{Machine, Started, assert_says};

/// Stands in for a project's build.
const CARGO: &str = "#!/bin/sh
case $1 in
test) echo 'test result: ok' ;;
fmt) echo formatted >> text ;;
build) mkdir -p target/debug; echo built > target/debug/app ;;
esac
";

pub(crate) fn page(name: &str) -> String {
    std::fs::read_to_string(format!("{}/../../{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The content of each fenced block in this language.
pub(crate) fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Puts a script on the machine's PATH, ahead of the real programs. Its node gets that at its next start.
pub(crate) fn install(machine: &mut Machine, name: &str, script: &str) {
    machine.write(&format!("bin/{name}"), script);
    let mut shell = machine.program("sh");
    shell.args(["-c", "chmod +x ../bin/*; printf %s \"$HOME/bin:$PATH\""]);
    machine.env.push(("PATH".into(), Started::new(&mut shell, b"").finish().exited(0).stdout));
}

pub(crate) fn install_cargo(machine: &mut Machine) {
    install(machine, "cargo", CARGO);
}

/// Runs each line of the page's sessions on the machine that its prompt names, and expects the lines below it in the
/// output. A command first gets the `.invite` files in the homes of all the machines, which a reader would have sent on.
pub(crate) fn follow(page: &str, machines: &[(&str, &Machine)]) {
    let (mut output, mut commands) = (String::new(), 0);
    for line in blocks(page, "console").flat_map(str::lines) {
        let Some((prompt, command)) = line.split_once("$ ") else {
            assert_says!(output, line);
            continue;
        };
        let (_, machine) = machines.iter().find(|(name, _)| *name == prompt).expect(prompt);
        let others = machines.iter().filter(|(name, _)| *name != prompt);
        for entry in others.flat_map(|(_, other)| other.path("").read_dir().unwrap().flatten()) {
            if entry.path().extension().is_some_and(|extension| extension == "invite") {
                std::fs::copy(entry.path(), machine.path("").join(entry.file_name())).unwrap();
            }
        }
        let done = Started::new(machine.program("sh").args(["-ec", command]), b"").finish();
        assert_eq!(done.status, Some(0), "{line}\n{done:#?}");
        (output, commands) = (done.stdout + &done.stderr, commands + 1);
    }
    assert!(commands > 0);
}
