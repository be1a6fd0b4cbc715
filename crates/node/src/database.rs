//! The one thread that touches the database.
//!
//! Transactions run one after another, so nothing can change between a check and its write. Those
//! that wait together share one commit, and so one sync of the disk.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use envlink_policy::Error;
use envlink_store::{OutputFolder, Store, StoreError, Tx};
use tokio::sync::{mpsc, oneshot};

/// How many transactions may wait, and so how many share a commit. Further callers wait their turn.
const QUEUE: usize = 128;

#[derive(Debug, Clone)]
pub(crate) struct Database {
    jobs: mpsc::Sender<Job>,
    pub(crate) output: OutputFolder,
}

/// Runs a transaction, and returns what to do once its commit has succeeded or failed.
type Job = Box<dyn FnOnce(&Tx<'_>) -> Finish + Send>;
type Finish = Box<dyn FnOnce(Result<(), Error>)>;

impl Database {
    pub(crate) fn open(path: &Path) -> Result<Self, StoreError> {
        let store = Store::open(path)?;
        let (jobs, queue) = mpsc::channel(QUEUE);
        let output = OutputFolder::beside(path);
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || serve(&store.tx(), queue))?;
        Ok(Self { jobs, output })
    }

    /// Runs `work` as one transaction, which is undone if it fails, and then `committed`.
    ///
    /// `committed` runs once the work is durable, in the order of the commits, and even if the
    /// caller has stopped waiting. It must not block.
    pub(crate) async fn transact<T: 'static, R: Send + 'static>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> Result<T, Error> + Send + 'static,
        committed: impl FnOnce(T) -> R + Send + 'static,
    ) -> Result<R, Error> {
        let (reply, answer) = oneshot::channel();
        let job: Job = Box::new(move |tx| {
            let outcome = tx.attempt(|| work(tx));
            Box::new(move |commit| drop(reply.send(commit.and(outcome).map(committed))))
        });
        self.jobs.send(job).await.map_err(|_| StoreError::Closed)?;
        answer.await.map_err(|_| StoreError::Closed)?
    }
}

fn serve(tx: &Tx<'_>, mut queue: mpsc::Receiver<Job>) {
    let mut jobs = Vec::new();
    while queue.blocking_recv_many(&mut jobs, QUEUE) > 0 {
        // A bug in one transaction costs the batch an error, and not the node its store.
        let batch = AssertUnwindSafe(|| run_batch(tx, std::mem::take(&mut jobs)));
        if catch_unwind(batch).is_err() {
            tx.roll_back();
        }
    }
}

fn run_batch(tx: &Tx<'_>, jobs: Vec<Job>) {
    let mut jobs = jobs.into_iter().peekable();
    while jobs.peek().is_some() {
        let mut finishes = Vec::new();
        let begun = tx.begin();
        // Some failures, such as a full disk, make SQLite undo the whole transaction. What ran in
        // it is then lost, and the rest gets a new one.
        while let Some(job) = jobs.next_if(|_| finishes.is_empty() || tx.is_open()) {
            finishes.push(job(tx));
        }
        let commit = begun.and_then(|()| tx.commit()).map_err(Error::from);
        if commit.is_err() {
            tx.roll_back();
        }
        for finish in finishes {
            // A bug in one must not keep the others from what has been committed for them.
            let _ = catch_unwind(AssertUnwindSafe(|| finish(commit.clone())));
        }
    }
}

#[cfg(test)]
mod tests {
    use envlink_lifecycle::Task;
    use envlink_policy::{Caller, Relation};

    use super::*;

    #[tokio::test]
    async fn a_failed_transaction_is_undone_and_its_neighbours_are_not() {
        let folder = tempfile::tempdir().unwrap();
        let store = Database::open(&folder.path().join("store.db")).unwrap();
        let write = |port, verdict: Result<(), Error>| {
            store.transact(move |tx| Ok(tx.settings.set_last_port(port)?).and(verdict), |()| ())
        };
        let (kept, undone) = tokio::join!(write(1, Ok(())), write(2, Err(Error::invalid("no"))));
        assert_eq!((kept, undone), (Ok(()), Err(Error::invalid("no"))));
        assert_eq!(
            store.transact(|tx| Ok(tx.settings.last_port()?), |port| port).await,
            Ok(Some(1))
        );
    }

    #[tokio::test]
    async fn a_record_that_was_undone_is_not_read_from_memory() {
        let folder = tempfile::tempdir().unwrap();
        let store = Database::open(&folder.path().join("store.db")).unwrap();
        let put = |tx: &Tx<'_>, title: &str| {
            let (id, now) = ([1; 10].into(), jiff::Timestamp::now());
            let task = Task::new(id, Caller::Owner, Relation::Delegated, title.into(), now);
            Ok::<_, Error>(tx.tasks.put(&task)?)
        };
        let title = |tx: &Tx<'_>| Ok(tx.tasks.get(&[1; 10].into())?.map(|task| task.title));
        let refusal = || Err::<(), _>(Error::invalid("no"));

        let within = store.transact(
            move |tx| {
                let _ = tx.attempt(|| put(tx, "first").and(refusal()));
                let before = title(tx)?;
                put(tx, "kept")?;
                let _ = tx.attempt(|| tx.attempt(|| put(tx, "inner")).and(refusal()));
                Ok((before, title(tx)?))
            },
            |titles| titles,
        );
        assert_eq!(within.await, Ok((None, Some("kept".into()))));
        let refused = store.transact(move |tx| put(tx, "refused").and(refusal()), |()| ());
        assert!(refused.await.is_err());
        let panicked = store.transact(move |tx| put(tx, "lost").map(|()| panic!()), |()| ());
        assert!(panicked.await.is_err());
        assert_eq!(store.transact(title, |title| title).await, Ok(Some("kept".into())));
    }

    #[test]
    fn a_bug_after_a_commit_keeps_no_neighbour_from_its_turn() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        let store = Store::open(&path).unwrap();
        let (sender, mut told) = oneshot::channel();
        let faulty: Job = Box::new(|_| Box::new(|_| panic!()));
        let sound: Job = Box::new(|_| Box::new(|commit| sender.send(commit).unwrap()));
        run_batch(&store.tx(), vec![faulty, sound]);
        assert_eq!(told.try_recv(), Ok(Ok(())));
    }
}
