//! Gemini CLI, which speaks ACP itself.

use std::io;

use serde_json::Value;

use super::{Aside, Driver, Launch, PLAIN, Posture, Reads, Site};

pub(super) static DRIVER: Driver = Driver {
    name: "gemini",
    command: &["gemini", "--acp"],
    packages: "@google/gemini-cli",
    login: "run `gemini` and sign in, or set GEMINI_API_KEY",
    reads: Reads::InFolder,
    // Its settings hold hooks, commands that run at the start, and more folders to read.
    unfenced: &[".gemini"],
    caveats: &["keeps its file tools inside the folder in every mode"],
    launch: Some(launch),
    aside,
    ..PLAIN
};

fn launch(site: &Site) -> io::Result<Launch> {
    // In a folder that it does not trust, it ignores envlink's server without a word.
    let env = vec![("GEMINI_CLI_TRUST_WORKSPACE", "true".into())];
    if site.posture == Posture::Free {
        return Ok(Launch { env, mode: Some("yolo"), ..Launch::default() });
    }
    let policy = site.provide("gemini.toml", include_str!("gemini.toml"))?;
    let args = vec![
        "--admin-policy".into(),
        policy.into(),
        // This both approves envlink's server and blocks every other.
        "--allowed-mcp-server-names".into(),
        site.server.into(),
    ];
    Ok(Launch { args, env, mode: Some("default"), ..Launch::default() })
}

fn aside(text: &str, _: &Value) -> Option<Aside> {
    text.starts_with("[MODE_UPDATE] ").then_some(Aside::Noise)
}
