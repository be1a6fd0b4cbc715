//! The options of a grant, and what they let through.

use envlink_policy::text::is_hidden;
use envlink_policy::{AllowedCommand, AllowedHost, GrantChange, Sandbox};

use crate::accepted;

/// A line that is allowed runs only allowed commands, with no substitution or redirection.
pub(crate) fn shell_line(line: &str) -> bool {
    if let Some(command) = accepted(line.parse::<AllowedCommand>()) {
        assert_eq!(command.as_str().parse().as_ref(), Ok(&command));
        assert!(AllowedCommand::cover(std::slice::from_ref(&command), command.as_str()));
    }
    let allowed = Vec::from_iter(["cargo test", "ls"].iter().flat_map(|own| own.parse()));
    if !AllowedCommand::cover(&allowed, line) {
        return false;
    }
    assert!(!line.contains(|c| "$`\\".contains(c) || (is_hidden(c) && c != '\n')));
    let bare = unquoted(line).replace("&&", ";");
    assert!(!bare.contains(['<', '>', '(', ')', '{', '}', '&', '#', '!']), "{bare:?}");
    for command in bare.split([';', '|', '\n']) {
        let words = Vec::from_iter(command.split(' ').filter(|word| !word.is_empty()));
        assert!(matches!(words[..], [] | ["ls", ..] | ["cargo", "test", ..]), "{words:?}");
    }
    true
}

/// `line` without its quotes, and with `_` for all but the letters inside them. It shares no code with
/// the parser, so that it can disagree with it.
fn unquoted(line: &str) -> String {
    let (mut bare, mut open) = (String::new(), None);
    for c in line.chars() {
        match open {
            None if matches!(c, '\'' | '"') => open = Some(c),
            Some(quote) if c == quote => open = None,
            Some(_) if !c.is_alphabetic() => bare.push('_'),
            _ => bare.push(c),
        }
    }
    assert_eq!(open, None);
    bare
}

/// A host is stored as text, so it has to read back the same. It admits no lookalike.
pub(crate) fn host(text: &str) -> bool {
    let Some(allowed) = accepted(text.parse::<AllowedHost>()) else { return false };
    assert_eq!(allowed.to_string().parse().as_ref(), Ok(&allowed));
    let name = allowed.host();
    if name != "*" {
        let lookalikes = [format!("x{}", name.trim_start_matches("*.")), format!("{name}.0x0")];
        let is_admitted = |other: &String| allowed.admits(other, 443);
        assert!(name.ends_with(".0x0") || !lookalikes.iter().any(is_admitted), "{allowed}");
    }
    // As the proxy reads the target of a request.
    let target = if name.contains(':') { format!("[{name}]") } else { name.to_owned() };
    match accepted(AllowedHost::of(&target, 22)) {
        Some(exact) => assert!(exact.admits(name, 22) && !exact.admits(name, 443), "{exact}"),
        None => assert!(name.starts_with('*'), "{name}"),
    }
    true
}

/// Only the word `none` lifts a limit.
pub(crate) fn number(text: &str) -> bool {
    let is_none = text.trim().eq_ignore_ascii_case("none");
    let memory = accepted(Sandbox::parse_memory(text));
    match memory {
        Some(0) => assert!(is_none),
        Some(mib) => assert_eq!(Sandbox::parse_memory(&format!("{mib}M")), Ok(mib)),
        None => {}
    }
    let runs = accepted(GrantChange::parse_max_running(text));
    assert_eq!(runs == Some(None), is_none);
    let port = accepted(GrantChange::parse_port(text));
    assert_ne!(port, Some(0));
    memory.is_some() || runs.is_some() || port.is_some()
}

#[cfg(test)]
mod tests {
    use crate::holds;

    #[test]
    fn a_line_that_is_allowed_has_only_allowed_commands_and_plain_words() {
        let odd = r#"[ a$`<>(){}&#!'"\\\n\r;|=]{1,3}|\$\(rm\)|> ?a"#;
        let word =
            format!(r#"[a-z]{{1,4}}|-[a-z*/.]{{1,3}}|'[a ;&|">]{{0,3}}'|"[a;'(]{{1,3}}"|({odd})"#);
        let command = format!("(cargo test|ls|'ls'|rm)( ({word})){{0,2}}");
        let inputs = format!(r"{command}((;|&&|\|\||\||\n|&) ?{command})?");
        holds(inputs.as_str(), |line| super::shell_line(&line));
    }

    #[test]
    fn any_host_reads_back_the_same_and_admits_no_lookalike() {
        let inputs = r"(https://)?((\*\.)?[a-cA]{1,3}(\.[a-c0-9_-]{1,3}){0,2}|(127|10)\.0\.0\.[0-2]|\[?(fd00)?::(ffff:)?[0-2]\]?|.{0,8})\.?(:[0-9]{1,5})?";
        holds(inputs, |text| super::host(&text));
    }

    #[test]
    fn an_address_with_a_final_dot_is_that_address() {
        assert!(super::host("127.0.0.1.:80") && !super::host("127.0.0.1."));
    }

    #[test]
    fn any_text_is_a_size_a_count_or_a_port_or_is_refused_in_one_line() {
        let inputs = r"[0-9]{1,5}(M|GiB)?|-?[0-9.]{0,12} ?(m|G|mb|T|none|\x1b)?|.{0,20}";
        holds(inputs, |text| super::number(&text));
    }

    #[test]
    fn a_malformed_size_does_not_lift_the_limit() {
        assert!(!super::number("1.2.3none") && super::number(" None"));
    }
}
