//! The command lines that run a text in a shell.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Linux refuses a single argument of 128 KiB, which a task in a non-Latin script can exceed.
const MAX_ARGUMENT_BYTES: usize = 120 << 10;

/// The shell that every machine of this platform has.
pub fn standard() -> PathBuf {
    if cfg!(windows) { "powershell.exe" } else { "/bin/sh" }.into()
}

/// The user's own shell. The account of a service may have none that runs commands.
pub fn of_user() -> PathBuf {
    #[cfg(unix)]
    {
        use nix::unistd::{Uid, User};
        let is_usable = |shell: &PathBuf| {
            let refuses = shell.ends_with("nologin") || shell.ends_with("false");
            shell.is_absolute() && shell.is_file() && !refuses
        };
        let listed = || Some(User::from_uid(Uid::effective()).ok()??.shell).filter(is_usable);
        let named = std::env::var_os("SHELL").map(PathBuf::from).filter(is_usable);
        named.or_else(listed).unwrap_or_else(standard)
    }
    #[cfg(windows)]
    standard()
}

/// The words that run `script` in `shell`, which is a program and any options of its own.
pub fn command(shell: &[PathBuf], script: &str) -> Vec<OsString> {
    let rest = match shell.first().map(|program| name(program)).unwrap_or_default().as_str() {
        "cmd" => vec!["/d", "/s", "/c", script],
        "powershell" | "pwsh" => vec!["-NoProfile", "-NonInteractive", "-Command", script],
        _ if script.len() > MAX_ARGUMENT_BYTES => {
            let (mut words, mut rest) = (vec!["-c", r#"eval "set --; $1$2$3$4$5""#, "sh"], script);
            while !rest.is_empty() {
                let (piece, after) = rest.split_at(rest.floor_char_boundary(MAX_ARGUMENT_BYTES));
                words.push(piece);
                rest = after;
            }
            words
        }
        "sh" => vec!["-c", script, "sh"],
        _ => vec!["-c", script],
    };
    shell.iter().map(OsString::from).chain(rest.into_iter().map(OsString::from)).collect()
}

/// The words that print the variables of a login in `shell`. On Windows a login adds none.
pub fn login_environment(shell: &Path) -> Option<Vec<OsString>> {
    cfg!(unix).then(|| vec![shell.into(), "-l".into(), "-c".into(), "/usr/bin/env".into()])
}

pub(crate) fn name(program: &Path) -> String {
    program.file_stem().unwrap_or_default().to_string_lossy().to_lowercase()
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
    fn each_shell_gets_its_own_options() {
        let words = |shell: &str| super::command(&[shell.into()], "x");
        assert_eq!(words("/bin/zsh"), ["/bin/zsh", "-c", "x"]);
        assert_eq!(words("CMD.exe"), ["CMD.exe", "/d", "/s", "/c", "x"]);
        assert_eq!(words("pwsh"), ["pwsh", "-NoProfile", "-NonInteractive", "-Command", "x"]);
    }

    #[test]
    fn a_script_longer_than_one_argument_runs_whole() {
        let script = format!("printf %s '{}' | wc -c; echo $#", "語".repeat(119_000));
        let words = super::command(&[super::standard()], &script);
        let output = std::process::Command::new(&words[0]).args(&words[1..]).output().unwrap();
        let output = String::from_utf8(output.stdout).unwrap();
        assert_eq!(output.split_whitespace().collect::<Vec<_>>(), ["357000", "0"]);
    }
}
