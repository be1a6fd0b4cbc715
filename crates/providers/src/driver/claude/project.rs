//! Hands Claude Code the project's settings, servers and skills that the owner has trusted.
//!
//! Its own switch for them would also load files that nobody has read, such as a subfolder's skills.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Value, json};

use crate::driver::{LaunchContext, merge_json};

/// What it loads as a plugin, from under `.claude`.
const PLUGIN_FOLDERS: [&str; 3] = ["agents", "commands", "skills"];

/// Adds them to `options`. envlink's own settings there stay on top.
pub(super) fn load(context: &LaunchContext, options: &mut Value) -> io::Result<()> {
    let mut settings = json!({});
    for name in context.extensions.trusted() {
        match name.as_str() {
            ".claude/settings.json" | ".claude/settings.local.json" => {
                merge_json(&mut settings, context.read_json(name)?);
            }
            _ if name.trim_start_matches("../") == ".mcp.json" => {
                let file = context.read_json(name)?;
                if file["mcpServers"].is_object() {
                    merge_json(&mut options["mcpServers"], file["mcpServers"].clone());
                }
            }
            _ => {}
        }
    }
    if let Some(plugin) = plugin(context)? {
        options["plugins"] = json!([{"type": "local", "path": plugin.to_string_lossy()}]);
        // A skill refers to the files beside it.
        let readable = format!("Read(/{}/**)", plugin.display());
        merge_json(&mut settings, json!({"permissions": {"allow": [readable]}}));
    }
    merge_json(&mut settings, options["settings"].take());
    options["settings"] = settings;
    Ok(())
}

/// A copy of the trusted skills, commands and subagents, with nothing else beside them.
fn plugin(context: &LaunchContext) -> io::Result<Option<PathBuf>> {
    let place_of = |name: &str| {
        let place = Path::new(name.trim_start_matches("../").strip_prefix(".claude/")?);
        PLUGIN_FOLDERS.iter().any(|folder| place.starts_with(folder)).then(|| place.to_owned())
    };
    let trusted = context.extensions.trusted();
    let files: Vec<_> = trusted.filter_map(|name| Some((name, place_of(name)?))).collect();
    if files.is_empty() {
        return Ok(None);
    }
    let parent = context.support_folder()?;
    let copy = parent.join(format!("claude-{}", context.extensions.fingerprint()));
    if !copy.exists() {
        let draft = tempfile::tempdir_in(&parent)?;
        for (name, place) in files {
            let target = draft.path().join("project").join(place);
            target.parent().map(fs::create_dir_all).transpose()?;
            fs::copy(context.spec.folder.join(name), target)?;
        }
        // Another thread may have made the same copy meanwhile.
        fs::rename(draft.path(), &copy)
            .or_else(|error| if copy.exists() { Ok(()) } else { Err(error) })?;
    }
    // Its skills are named after this folder: `project:NAME`.
    Ok(Some(copy.join("project")))
}
