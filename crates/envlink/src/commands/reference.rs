//! `completions` and `man`, both made from the command line's own definition.

use std::path::PathBuf;

use clap_complete::Shell;
use envlink_policy::{Error, Result};
use serde_json::json;

use crate::output::{Exit, Output};

/// Set by the completion script, to the name of its shell.
pub(crate) const COMPLETION_VARIABLE: &str = "ENVLINK_COMPLETE";

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Example:
  envlink completions bash > ~/.local/share/bash-completion/completions/envlink
  envlink completions fish > ~/.config/fish/completions/envlink.fish
  echo 'source <(envlink completions zsh)' >> ~/.zshrc")]
pub(crate) struct Completions {
    /// The shell to complete for
    #[arg(ignore_case = true)]
    shell: Shell,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  envlink man ~/.local/share/man/man1")]
pub(crate) struct Man {
    /// The folder to write them to
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Completions {
    pub(crate) fn run(self, output: Output) -> Result<Exit> {
        let mut script = Vec::new();
        let shells = clap_complete::env::Shells::builtins();
        let shell = shells
            .completer(&self.shell.to_string())
            .ok_or_else(|| Error::invalid("that shell has no completions"))?;
        let written = shell.write_registration(
            COMPLETION_VARIABLE,
            "envlink",
            "envlink",
            "envlink",
            &mut script,
        );
        written.map_err(|cause| Error::invalid(format!("cannot make the script: {cause}")))?;
        let script = String::from_utf8_lossy(&script);
        let shown = json!({ "shell": self.shell.to_string(), "script": script });
        output.result(&shown, |_| script.into_owned())
    }
}

impl Man {
    pub(crate) fn run(self, program: clap::Command, output: Output) -> Result<Exit> {
        let folder = self.folder.display();
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(program, &self.folder))
            .map_err(|cause| {
                Error::invalid(format!("cannot write to {folder}: {cause}"))
                    .help("name a folder of your own, such as ~/.local/share/man/man1")
            })?;
        let written = json!({ "folder": self.folder.to_string_lossy() });
        output.result(&written, |_| format!("Wrote the man pages to {folder}."))
    }
}
