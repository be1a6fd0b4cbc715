//! The files that make a program run without anyone starting it. Editing one is as good as running a
//! command, so it is never accepted unasked.

use std::path::{Path, PathBuf};

/// In lower case, at any depth. A `*` stands for any text.
#[rustfmt::skip]
pub const NAMES: &[&str] = &[
    // Agents.
    ".agents", ".aider.conf.yml", ".amazonq", ".claude", ".claude.json", ".clinerules", ".codex",
    ".continue", ".cursor", ".env", ".env.local", ".gemini", ".kiro", ".mcp.json", ".opencode", ".pi",
    ".qwen", ".roo", ".windsurf", "opencode.json", "opencode.jsonc",
    // Version control, and its hooks.
    ".git", ".gitattributes", ".gitconfig", ".githooks", ".gitmodules", ".hg", ".husky", ".jj",
    ".lefthook*", ".pre-commit-config.y*ml", "lefthook*.yml", "lefthook*.yaml", "lefthook*.toml",
    // Editors, which run tasks and tools when they open a folder.
    "*.code-workspace", "*.sublime-project", ".devcontainer", ".devcontainer.json", ".dir-locals*.el",
    ".exrc", ".externaltoolbuilders", ".fleet", ".gitpod.yml", ".helix", ".idea", ".lazy.lua",
    ".lvimrc", ".neoconf.json", ".nvim.lua", ".nvimrc", ".project", ".run", ".vim", ".vimrc", ".vs",
    ".vscode", ".zed", "rust-analyzer.toml",
    // What a shell loads when it enters a folder.
    ".autoenv*", ".direnv", ".env.leave", ".envrc*", ".flox", ".mise", ".mise*.toml", ".rtx.toml",
    ".rvmrc", ".tool-versions", "devbox.json", "devenv.nix", "flake.nix", "mise.toml", "mise.*.toml",
    "shell.nix",
    // What a tool loads when a prompt, an editor or a person starts it there.
    ".cargo", ".gdbinit", ".ghci", ".lldbinit", ".rprofile", ".yarnrc", ".yarnrc.yml",
    "rust-toolchain", "rust-toolchain.toml",
    // A shell's own start, for a folder that is someone's home.
    ".bash_login", ".bash_profile", ".bashrc", ".profile", ".ssh", ".zlogin", ".zprofile", ".zshenv",
    ".zshrc",
];

/// The same, by their path from the top of a thread's folder.
pub const PATHS: &[&str] = &[
    ".config/autostart",
    ".config/direnv",
    ".config/fish",
    ".config/git",
    ".config/mise",
    ".config/mise.toml",
    ".config/nvim",
    ".config/opencode",
    ".config/systemd",
    ".github/hooks",
];

/// Whether `path`, which starts in a thread's folder, is one of [`NAMES`] or [`PATHS`], or lies in one.
pub fn includes(path: &Path) -> bool {
    // File systems may ignore case, and on Windows a trailing dot or space.
    let plain = |part: &std::ffi::OsStr| {
        part.to_string_lossy().to_lowercase().trim_end_matches(['.', ' ']).to_owned()
    };
    let is_listed = |part: String| {
        NAMES.iter().any(|name| match name.split_once('*') {
            Some((start, end)) => part.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => part == *name,
        })
    };
    // Git takes any folder with a HEAD, `objects` and `refs` for a repository, and obeys its config.
    path.iter().map(plain).any(is_listed)
        || PATHS.iter().any(|listed| PathBuf::from_iter(path.iter().map(plain)).starts_with(listed))
        || path.file_name().is_some_and(|name| plain(name) == "head")
}
