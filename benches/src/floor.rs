//! How near to A2A envlink could come at best, if it did not wait for the disk or did nothing else.

use std::io::{Seek, Write};

use envlink_api::GetEnvironment;

use crate::cases::{many_tasks, payload};
use crate::measure::{compare, latency, rate};
use crate::{AT_ONCE, Bench, Result, a2a, node};

/// A task waits for these in a row: its request, its acceptance, its run's end and its result.
const COMMITS: usize = 4;
const PAGE: usize = 4096;

pub(crate) async fn measure(bench: &Bench) -> Result {
    let (agent, text) = (a2a::Agent::start(bench)?, payload(0));
    let mut connections =
        futures::future::try_join_all((0..AT_ONCE).map(|_| agent.connect())).await?;
    let call = async |connection: &mut a2a::Connection| connection.round_trip(&text, 0).await;

    // No way of syncing can beat a store in memory, where a sync costs nothing.
    let folder = tempfile::tempdir_in("/dev/shm")?;
    let in_memory = Bench { envlink: bench.envlink.clone(), folder };
    let (laptop, _box) = node::linked(&in_memory, "pair")?;
    let ours = async || many_tasks(&laptop, 4_096, 0).await;
    let theirs = async || rate(&mut connections, 32, call).await;
    compare("tasks per second, 64 at once", ["envlink without a disk", "A2A"], ours, theirs)
        .await?;

    // No transaction can beat one that writes a single page and decides nothing.
    let file = tempfile::tempfile_in(&bench.folder)?;
    let bare = async || {
        laptop.client.call(GetEnvironment { environment: Some("box".into()) }).await?;
        (&file).rewind()?;
        for _ in 0..COMMITS {
            (&file).write_all(&[1; PAGE])?;
            file.sync_data()?;
        }
        Ok(())
    };
    let ours = async || latency(500, &bare).await;
    let theirs = async || latency(500, async || call(&mut connections[0]).await).await;
    let names = ["a read over the link and four syncs", "A2A"];
    compare("one at a time, p50 in ms", names, ours, theirs).await
}
