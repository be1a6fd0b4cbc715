//! The two threads that use the store.
//!
//! Writes run one after another, so nothing can change between a check and its write. Those that wait
//! together share one commit, and so one sync of the disk. Reads have a connection of their own, which
//! sees the latest commit and waits for no write.

use std::iter;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use envlink_engine::{Failure, Result};
use envlink_store::{Store, StoreError, Tx};
use tokio::sync::{mpsc, oneshot};

/// How many transactions may wait, and so how many share a commit. Further callers wait their turn.
const QUEUE: usize = 128;

pub(crate) struct Database {
    writes: mpsc::Sender<Job>,
    reads: mpsc::Sender<Job>,
}

/// Runs a transaction, and returns what to do once its commit has succeeded or failed.
type Job = Box<dyn FnOnce(&Tx<'_>) -> Finish + Send>;
type Finish = Box<dyn FnOnce(Result<()>)>;

impl Database {
    pub(crate) fn open(path: &Path) -> Result<Self, StoreError> {
        let writes = spawn("store", Store::open(path)?)?;
        let reads = spawn("reader", Store::open_reader(path)?)?;
        Ok(Self { writes, reads })
    }

    /// Runs `work` as one transaction, which is undone if it fails, and then `committed`.
    ///
    /// `committed` runs once the work is durable, in the order of the commits, and even if the
    /// caller has stopped waiting. It must not block.
    pub(crate) async fn write<T: 'static, R: Send + 'static>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> Result<T> + Send + 'static,
        committed: impl FnOnce(T) -> R + Send + 'static,
    ) -> Result<R> {
        run(&self.writes, work, committed).await
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        run(&self.reads, work, |value| value).await
    }
}

async fn run<T: 'static, R: Send + 'static>(
    jobs: &mpsc::Sender<Job>,
    work: impl FnOnce(&Tx<'_>) -> Result<T> + Send + 'static,
    committed: impl FnOnce(T) -> R + Send + 'static,
) -> Result<R> {
    let (reply, answer) = oneshot::channel();
    let job: Job = Box::new(move |tx| {
        let outcome = tx.attempt(|| work(tx));
        Box::new(move |commit| drop(reply.send(commit.and(outcome).map(committed))))
    });
    jobs.send(job).await.map_err(|_| StoreError::Closed)?;
    answer.await.map_err(|_| StoreError::Closed)?
}

fn spawn(name: &str, store: Store) -> std::io::Result<mpsc::Sender<Job>> {
    let (sender, mut queue) = mpsc::channel(QUEUE);
    let serve = move || {
        let tx = store.tx();
        while let Some(first) = queue.blocking_recv() {
            let jobs = iter::once(first).chain(iter::from_fn(|| queue.try_recv().ok()));
            // A bug in one transaction costs the batch an error, and not the node its store.
            if catch_unwind(AssertUnwindSafe(|| run_batch(&tx, jobs.take(QUEUE)))).is_err() {
                tx.roll_back();
            }
        }
    };
    std::thread::Builder::new().name(name.into()).spawn(serve).map(|_| sender)
}

/// Takes as many of `jobs` as can share a commit, and at least one.
fn run_batch(tx: &Tx<'_>, jobs: impl Iterator<Item = Job>) {
    let (begun, changes, mut finishes) = (tx.begin(), tx.changes(), Vec::new());
    for job in jobs {
        finishes.push(job(tx));
        // What only read need not wait for a sync, and the next read has to see later commits.
        // Some failures, such as a full disk, make SQLite undo the whole transaction.
        if tx.changes() == changes || !tx.is_open() {
            break;
        }
    }
    let commit = begun.and_then(|()| tx.commit()).map_err(Failure::from);
    if commit.is_err() {
        tx.roll_back();
    }
    for finish in finishes {
        // A bug in one must not keep the others from what has been committed for them.
        let _ = catch_unwind(AssertUnwindSafe(|| finish(commit.clone())));
    }
}

#[cfg(test)]
mod tests {
    use envlink_lifecycle::Task;
    use envlink_policy::{Caller, Error, Relation};

    use super::*;

    #[tokio::test]
    async fn a_failed_transaction_is_undone_and_its_neighbours_are_not() {
        let folder = tempfile::tempdir().unwrap();
        let store = Database::open(&folder.path().join("store.db")).unwrap();
        let write = |port, verdict: Result<()>| {
            store.write(move |tx| Ok(tx.settings.set_last_port(port)?).and(verdict), |()| ())
        };
        let (kept, undone) =
            tokio::join!(write(1, Ok(())), write(2, Err(Error::invalid("no").into())));
        assert_eq!((kept, undone), (Ok(()), Err(Error::invalid("no").into())));
        assert_eq!(store.read(|tx| Ok(tx.settings.last_port()?)).await, Ok(Some(1)));
    }

    #[tokio::test]
    async fn a_record_that_was_undone_is_not_read_from_memory() {
        let folder = tempfile::tempdir().unwrap();
        let store = Database::open(&folder.path().join("store.db")).unwrap();
        let put = |tx: &Tx<'_>, title: &str| {
            let (id, now) = ([1; 10].into(), jiff::Timestamp::now());
            let task = Task::new(id, Caller::Owner, Relation::Delegated, title.into(), now);
            Ok::<_, Failure>(tx.tasks.put(&task)?)
        };
        let title = |tx: &Tx<'_>| Ok(tx.tasks.get(&[1; 10].into())?.map(|task| task.title));
        let refusal = || Err::<(), _>(Failure::from(Error::invalid("no")));

        let within = store.write(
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
        let refused = store.write(move |tx| put(tx, "refused").and(refusal()), |()| ());
        assert!(refused.await.is_err());
        let panicked = store.write(move |tx| put(tx, "lost").map(|()| panic!()), |()| ());
        assert!(panicked.await.is_err());
        assert_eq!(store.write(title, |title| title).await, Ok(Some("kept".into())));
    }

    #[tokio::test]
    async fn a_read_sees_what_was_written_after_the_one_before() {
        let folder = tempfile::tempdir().unwrap();
        let store = Database::open(&folder.path().join("store.db")).unwrap();
        for title in ["first", "second"] {
            let (id, now) = ([1; 10].into(), jiff::Timestamp::now());
            let task = Task::new(id, Caller::Owner, Relation::Delegated, title.into(), now);
            store.write(move |tx| Ok(tx.tasks.put(&task)?), |()| ()).await.unwrap();
            let read = store.read(|tx| Ok(tx.tasks.get(&[1; 10].into())?.map(|task| task.title)));
            assert_eq!(read.await, Ok(Some(title.into())));
        }
    }

    #[test]
    fn a_bug_after_a_commit_keeps_no_neighbour_from_its_turn() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        let store = Store::open(&path).unwrap();
        let (sender, mut told) = oneshot::channel();
        let faulty: Job = Box::new(|tx| {
            tx.settings.set_last_port(1).unwrap();
            Box::new(|_| panic!())
        });
        let sound: Job = Box::new(|_| Box::new(|commit| sender.send(commit).unwrap()));
        run_batch(&store.tx(), [faulty, sound].into_iter());
        assert_eq!(told.try_recv(), Ok(Ok(())));
    }
}
