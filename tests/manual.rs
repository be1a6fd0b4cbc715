//! The manual's reference pages say what the program does.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use envlink_policy::{Class, Code};

use crate::harness::*;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const EVERYWHERE: [&str; 4] = ["--help", "--home", "--json", "--version"];

fn page(name: &str) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(name)).unwrap()
}

fn pages() -> Vec<(PathBuf, String)> {
    let files = ["", "docs", "docs/guides", "certs", "deploy"]
        .map(|name| Path::new(ROOT).join(name).read_dir().unwrap());
    let paths = files.into_iter().flatten().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

/// What stands in backticks in the first cell of each table row.
fn first_cells(page: &str) -> impl Iterator<Item = &str> {
    let cells = page.lines().filter_map(|row| row.strip_prefix("| ")?.split(" | ").next());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2))
}

fn flags(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '-');
    let flags = words.filter(|word| word.starts_with("--") && !word.ends_with('-'));
    flags.filter(|flag| !EVERYWHERE.contains(flag)).map(String::from).collect()
}

/// Each command at or below `name`, with its flags, as `--help` gives them.
fn commands(machine: &Machine, name: &str) -> Vec<(String, BTreeSet<String>)> {
    let help = machine.ok(&format!("{name} --help"));
    let heading = if name.is_empty() { "Run commands and agents:\n" } else { "Commands:\n" };
    let Some((_, listed)) = help.split_once(heading) else {
        let declared = help.lines().filter_map(|line| {
            // Four columns are for a short form.
            line.strip_prefix("  ")?.get(4..)?.strip_prefix("--")
        });
        let declared = declared.map(|line| format!("--{}", line.split("  ").next().unwrap()));
        return vec![(name.trim().to_owned(), declared.flat_map(|line| flags(&line)).collect())];
    };
    let rows = listed.lines().take_while(|row| *row != "Options:");
    let below = rows.filter_map(|row| row.strip_prefix("  ")?.split(' ').next());
    let below = below.filter(|word| !["", "help"].contains(word));
    below.flat_map(|word| commands(machine, &format!("{name} {word}"))).collect()
}

#[test]
fn the_commands_page_has_every_command_with_every_flag_and_no_other() {
    let (page, commands) = (page("docs/commands.md"), commands(&Machine::new("box"), ""));
    let grant_options = flags(
        &page[page.find("| Grant option").unwrap()..]
            .split("\n\n")
            .next()
            .unwrap()
            .replace("`access`", ""),
    );
    let shared_options = page.lines().filter_map(|line| line.strip_prefix("- ")?.split_once(": "));
    let mut usages: Vec<&str> = first_cells(&page).filter(|cell| !cell.starts_with('-')).collect();
    for (name, mut real) in commands {
        let row =
            usages.iter().position(|usage| format!("{usage} ").starts_with(&format!("{name} ")));
        let usage = usages.remove(row.unwrap_or_else(|| panic!("no row for {name}")));
        let mut documented = flags(usage);
        for (_, options) in shared_options.clone().filter(|(group, _)| usage.contains(group)) {
            documented.extend(flags(options));
        }
        if usage.contains("GRANT OPTIONS") {
            documented.extend(grant_options.iter().cloned());
            real.retain(|flag| !flag.starts_with("--no-"));
        }
        assert_eq!(documented, real, "{name}");
    }
    assert_eq!(usages, [""; 0]);
}

#[test]
fn the_config_pages_have_every_key() {
    let machine = Machine::new("box");
    for (table, manual) in [("", "docs/config.md"), ("[providers.pi]\n", "docs/agents.md")] {
        machine.configure(&format!("{table}'?' = 1"));
        let help = machine.fails(2, "serve")["help"].clone();
        let keys = text(&help).strip_prefix("the valid keys there are ").unwrap();
        let page = page(manual);
        for key in keys.replace(" and ", ", ").split(", ") {
            assert!(
                first_cells(&page).any(|cell| cell.split('.').next() == Some(key)),
                "{manual} lacks {key}"
            );
        }
    }
}

#[test]
fn every_config_in_the_manual_is_valid() {
    let (machine, mut count) = (Machine::new("box"), 0);
    let home = envlink_platform::Home::at(&machine.path("home")).unwrap();
    for (path, page) in
        pages().iter().filter(|(path, _)| !path.parent().unwrap().ends_with("deploy"))
    {
        for block in page.split("```toml\n").skip(1) {
            machine.configure(block.split("```").next().unwrap());
            assert_eq!(envlink_node::Config::load(&home).err(), None, "{}", path.display());
            count += 1;
        }
    }
    assert!(count >= 3);
}

#[test]
fn the_errors_page_has_every_code_with_its_exit_status() {
    let page = page("docs/errors.md");
    let retryable = page.lines().find(|line| line.starts_with("`retryable` is true")).unwrap();
    for code in Code::ALL {
        let row = page.lines().find(|row| first_cells(row).any(|cell| cell == code.as_str()));
        let status = match code.class() {
            Class::Failed => "1",
            Class::Usage => "2",
            Class::Refused | Class::Missing | Class::Unlinked => "3",
            Class::Unreachable => "4",
        };
        assert_eq!(row.and_then(|row| row.split(" | ").nth(1)), Some(status), "{code}");
        assert_eq!(retryable.contains(code.as_str()), code.is_retryable(), "{code}");
    }
}

#[test]
fn every_link_in_the_manual_leads_to_a_page_and_a_heading() {
    for (path, page) in pages() {
        let targets = page.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(file.exists(), "{} links to {target}", path.display());
            let is_it = |line: &str| {
                let heading = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
                line.starts_with('#') && heading.replace(['`', '\'', ',', '.'], "") == anchor
            };
            let is_there = || std::fs::read_to_string(&file).unwrap().lines().any(is_it);
            assert!(anchor.is_empty() || is_there(), "{} links to {target}", path.display());
        }
    }
}

#[test]
fn the_version_the_help_and_completions_are_json_when_asked() {
    let machine = Machine::new("box");
    for line in ["--version --json", "--json -V"] {
        assert_has!(machine.run(line).exited(0).json(), { "version": env!("CARGO_PKG_VERSION") });
    }
    assert_says!(machine.json("run --help")["help"], "Usage: envlink run");
    assert_says!(machine.json("completions zsh")["script"], "#compdef envlink");
    assert_says!(machine.fails(2, "completions tcsh")["message"], "bash");
}
