//! How much of the disk the node's home takes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use envlink_api::DiskUsage;
use envlink_platform::Home;
use jiff::Timestamp;
use parking_lot::Mutex;
use walkdir::WalkDir;

/// Workspaces can have millions of files, and `status` has to answer. So it may give the last measure.
const PATIENCE: Duration = Duration::from_millis(300);
/// A measure stands for this many times as long as it took.
const REST: u32 = 20;

#[derive(Default)]
pub(crate) struct UsageMeter {
    /// With the time until which it stands.
    latest: Arc<Mutex<Option<(DiskUsage, Instant)>>>,
    measuring: Arc<tokio::sync::Mutex<()>>,
}

impl UsageMeter {
    pub(crate) async fn read(&self, home: &Home) -> Option<DiskUsage> {
        let is_due = self.latest.lock().as_ref().is_none_or(|(_, until)| *until <= Instant::now());
        if let Some(turn) = Arc::clone(&self.measuring).try_lock_owned().ok().filter(|_| is_due) {
            let (home, latest) = (home.clone(), Arc::clone(&self.latest));
            let measured = tokio::task::spawn_blocking(move || {
                let (_turn, began) = (turn, Instant::now());
                let usage = measure(&home);
                *latest.lock() = Some((usage, began + began.elapsed() * REST));
            });
            let _ = tokio::time::timeout(PATIENCE, measured).await;
        }
        self.latest.lock().as_ref().map(|(usage, _)| usage.clone())
    }

    /// Call after much has been removed.
    pub(crate) fn outdate(&self) {
        self.latest.lock().iter_mut().for_each(|(_, until)| *until = Instant::now());
    }
}

fn measure(home: &Home) -> DiskUsage {
    let mut usage =
        DiskUsage { workspaces: 0, mirrors: 0, store: 0, other: 0, measured_at: Timestamp::now() };
    for folder in crate::files::entries(home.path()).filter(|folder| *folder != home.run()) {
        let files =
            WalkDir::new(&folder).into_iter().flatten().filter(|entry| entry.file_type().is_file());
        let part = match &folder {
            folder if [home.worktrees(), home.scratch()].contains(folder) => &mut usage.workspaces,
            folder if *folder == home.mirrors() => &mut usage.mirrors,
            folder if *folder == home.state() => &mut usage.store,
            _ => &mut usage.other,
        };
        *part += files.filter_map(|file| Some(file.metadata().ok()?.len())).sum::<u64>();
    }
    usage
}
