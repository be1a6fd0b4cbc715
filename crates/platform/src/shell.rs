//! The command line that runs a text in the platform's shell.

/// The program and arguments that run `script`.
#[cfg(unix)]
pub fn command(script: &str) -> Vec<String> {
    /// Linux refuses a single argument of 128 KiB, which a task in a non-Latin script can exceed.
    const MAX_ARGUMENT_BYTES: usize = 120 << 10;

    if script.len() <= MAX_ARGUMENT_BYTES {
        return ["/bin/sh", "-c", script, "sh"].map(String::from).into();
    }
    let mut words: Vec<String> =
        ["/bin/sh", "-c", r#"eval "set --; $1$2$3$4$5""#, "sh"].map(String::from).into();
    let mut rest = script;
    while !rest.is_empty() {
        let (piece, after) = rest.split_at(rest.floor_char_boundary(MAX_ARGUMENT_BYTES));
        words.push(piece.to_owned());
        rest = after;
    }
    words
}

/// The program and arguments that run `script`.
#[cfg(windows)]
pub fn command(script: &str) -> Vec<String> {
    ["powershell.exe", "-NoProfile", "-NonInteractive", "-Command", script].map(String::from).into()
}

/// `path` as one word of a command that a person is to paste.
pub fn quote(path: &std::path::Path) -> String {
    let text = path.to_string_lossy();
    if text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
        return text.into_owned();
    }
    format!("'{}'", text.replace('\'', if cfg!(windows) { "''" } else { r"'\''" }))
}

#[cfg(all(test, unix))]
mod tests {
    #[test]
    fn a_script_longer_than_one_argument_runs_whole() {
        let script = format!("printf %s '{}' | wc -c; echo $#", "語".repeat(119_000));
        let words = super::command(&script);
        let output = std::process::Command::new(&words[0]).args(&words[1..]).output().unwrap();
        let output = String::from_utf8(output.stdout).unwrap();
        assert_eq!(output.split_whitespace().collect::<Vec<_>>(), ["357000", "0"]);
    }
}
