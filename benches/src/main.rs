//! Measures envlink and its peers on loopback, in turns within one run. `benches/run` builds and starts it.

#![cfg_attr(not(unix), allow(dead_code, reason = "the daily loop needs a pseudo-terminal"))]

mod a2a;
mod cases;
mod cluster;
mod console;
mod conversation;
#[cfg(unix)]
mod daily;
mod files;
mod floor;
mod http;
mod line;
mod measure;
mod node;
mod process;
#[cfg(unix)]
mod sandbox;
mod ssh;
#[cfg(unix)]
mod terminal;

use std::path::PathBuf;

/// How many callers there are under load, and how many runs a node has room for.
const AT_ONCE: usize = 64;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// What every case needs.
struct Bench {
    /// A release build with the provider `nothing`.
    envlink: PathBuf,
    folder: tempfile::TempDir,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let mut arguments = std::env::args().skip(1).peekable();
    if arguments.next_if_eq(conversation::AGENT).is_some() {
        return conversation::be_agent();
    }
    let envlink =
        std::path::absolute(arguments.next().ok_or("usage: envlink-bench ENVLINK CASE...")?)?;
    for case in arguments {
        let bench = Bench { envlink: envlink.clone(), folder: tempfile::tempdir()? };
        match case.as_str() {
            "delegation" => cases::delegation(&bench).await?,
            "floor" => floor::measure(&bench).await?,
            "commands" => cases::commands(&bench).await?,
            "files" => files::measure(&bench).await?,
            #[cfg(unix)]
            "daily" => daily::on_loopback(&bench).await?,
            #[cfg(unix)]
            "line" => daily::on_a_slow_line(&bench).await?,
            "conversation" => conversation::measure(&bench).await?,
            #[cfg(unix)]
            "sandbox" => sandbox::measure(&bench).await?,
            "console" => console::measure(&bench).await?,
            "cluster" => cluster::measure(&bench).await?,
            "memory" => cases::memory(&bench).await?,
            "scale" => cases::scale(&bench).await?,
            _ => return Err(format!("there is no case {case:?}").into()),
        }
    }
    Ok(())
}
