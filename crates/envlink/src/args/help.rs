//! The list of commands in `envlink --help`, in groups. clap has headings only for options.

use std::fmt::Write;

use clap::Command;

/// Each heading with its first command. A group runs up to the next, in the order of the declarations.
const GROUPS: [(&str, &str); 8] = [
    ("exec", "Run commands and agents"),
    ("tasks", "Follow tasks"),
    ("diff", "Get results"),
    ("approvals", "Approve"),
    ("invite", "Link machines"),
    ("demo", "Set up this machine"),
    ("mcp", "Connect agents and editors"),
    ("completions", "Shell support"),
];

pub(super) fn grouped(command: Command) -> Command {
    let (styles, mut list) = (command.get_styles(), String::new());
    let (header, literal) = (styles.get_header(), styles.get_literal());
    for sub in command.get_subcommands() {
        let (name, about) = (sub.get_name(), sub.get_about().cloned().unwrap_or_default());
        if let Some((_, heading)) = GROUPS.iter().find(|(first, _)| *first == name) {
            let _ = writeln!(list, "\n{header}{heading}:{header:#}");
        }
        let _ = writeln!(list, "  {literal}{name:<12}{literal:#}  {about}");
    }
    let options = format!("{header}Options:{header:#}\n{{options}}");
    command.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n{list}\n{options}{{after-help}}"
    ))
}
