//! Each site sends the next one many small commands under faults, in stretches that are checked one by one.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::{Duration, Instant};

use envlink_api::{Caller, Delegate, ListTasks, ListThreads, Page, Task, Thread};
use envlink_client::Client;
use envlink_lifecycle::{Status, TaskSpec};
use futures::{StreamExt, stream};
use tokio::runtime::Runtime;

use crate::harness::*;
use crate::sites::{LABELS, Sites, UNDER_FAULTS, setting};

/// Within the limit on a link's open tasks.
const STRETCH: usize = 25_000;
const SENDERS: usize = 16;

#[test]
fn no_task_is_lost_or_started_twice_and_nothing_grows_but_the_store() {
    let (count, began) = (setting("SOAK_TASKS", 5_000), Instant::now());
    let (sites, runtime) = (Sites::start(""), Runtime::new().unwrap());
    let _entered = runtime.enter();
    let clients = sites.machines.each_ref().map(|machine| {
        Client::new(
            envlink_platform::Home::at(&machine.lock().path("home")).unwrap(),
            Caller::default(),
        )
    });
    let (mut outcomes, mut early) = (BTreeMap::new(), None);
    for first in (0..count).step_by(STRETCH) {
        let numbers = first..count.min(first + STRETCH);
        let each_site = [0, 1, 2].map(|site| send_all(&clients[site], site, numbers.clone()));
        sites.under_faults(|| runtime.block_on(futures::future::join_all(each_site)));
        for site in 0..LABELS.len() {
            let is_open = |task: &Task| !task.status.is_final();
            let look = || runtime.block_on(tasks_from(&clients[site], first)).ok();
            let tasks =
                eventually(look, |all| all.as_ref().is_some_and(|all| !all.iter().any(is_open)));
            let threads = eventually(
                || runtime.block_on(threads_from(&clients[next(site)], first)),
                Result::is_ok,
            );
            let marks = take_marks(&sites.machines[next(site)].lock());
            check(
                share(site, numbers.clone()),
                tasks.unwrap(),
                threads.unwrap(),
                marks,
                &mut outcomes,
            );
        }
        let usage = sites.usage();
        println!("{} tasks after {:.0?}: {usage:?}", numbers.end, began.elapsed());
        let early = early.get_or_insert(usage);
        usage.has_not_grown_since(early);
        assert!(usage.other_kib <= early.other_kib + (16 << 10), "from {early:?} to {usage:?}");
    }
    println!("{:?}, {outcomes:?}", sites.finish());
}

fn next(site: usize) -> usize {
    (site + 1) % LABELS.len()
}

fn share(site: usize, numbers: Range<usize>) -> impl Iterator<Item = usize> {
    numbers.filter(move |number| number % LABELS.len() == site)
}

/// Sends as a careful program would: with a key, until it has an answer. Then waits for the last to end.
async fn send_all(client: &Client, site: usize, numbers: Range<usize>) {
    let send = async |request: Delegate| {
        let deadline = Instant::now() + UNDER_FAULTS;
        loop {
            match client.call(request.clone()).await {
                Ok(task) => return task,
                Err(error) => assert!(error.retryable && Instant::now() < deadline, "{error:?}"),
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let requests = Vec::from_iter(share(site, numbers).map(|number| request(site, number)));
    let last = Delegate { wait: Some(Duration::from_secs(30)), ..requests.last().unwrap().clone() };
    stream::iter(requests).map(&send).buffer_unordered(SENDERS).count().await;
    while !send(last.clone()).await.status.is_final() {}
}

/// Every hundredth command tries to leave a process behind.
fn request(site: usize, number: usize) -> Delegate {
    let rest = if number.is_multiple_of(100) {
        "setsid sleep 9999 >/dev/null 2>&1 & sleep 0.1;"
    } else {
        ""
    };
    let brief = TaskSpec {
        message: format!("echo {number} >> marks; {rest} echo done {number}"),
        title: Some(number.to_string()),
        project: Some("app".into()),
        provider: Some("shell".into()),
        ..TaskSpec::default()
    };
    Delegate {
        environment: Some(LABELS[next(site)].into()),
        key: Some(number.to_string()),
        brief,
        ..Delegate::default()
    }
}

/// How often each command has run since the last look.
fn take_marks(host: &Machine) -> HashMap<usize, u32> {
    let mut marks = HashMap::new();
    host.read("app/marks")
        .lines()
        .for_each(|mark| *marks.entry(mark.parse().unwrap()).or_default() += 1);
    host.write("app/marks", "");
    marks
}

/// The lists are newest first, so a stretch ends at the first title below `first`.
async fn tasks_from(caller: &Client, first: usize) -> envlink_policy::Result<Vec<Task>> {
    let (mut all, mut cursor) = (Vec::new(), None);
    loop {
        let page = Page { cursor, limit: Some(1_000) };
        let page = caller.call(ListTasks { page, ..ListTasks::default() }).await?;
        let is_last = page.tasks.iter().any(|task| number(&task.title) < first);
        all.extend(page.tasks.into_iter().filter(|task| number(&task.title) >= first));
        cursor = page.next_cursor.filter(|_| !is_last);
        if cursor.is_none() {
            return Ok(all);
        }
    }
}

async fn threads_from(host: &Client, first: usize) -> envlink_policy::Result<Vec<Thread>> {
    let (mut all, mut cursor) = (Vec::new(), None);
    loop {
        let page = Page { cursor, limit: Some(1_000) };
        let page = host.call(ListThreads { environment: None, project: None, page }).await?;
        let is_last = page.threads.iter().any(|thread| number(&thread.title) < first);
        all.extend(page.threads.into_iter().filter(|thread| number(&thread.title) >= first));
        cursor = page.next_cursor.filter(|_| !is_last);
        if cursor.is_none() {
            return Ok(all);
        }
    }
}

fn number(title: &str) -> usize {
    title.parse().unwrap()
}

/// Every task has one record on each side, the two agree, and its command left one mark at most.
fn check(
    sent: impl Iterator<Item = usize>,
    mut tasks: Vec<Task>,
    mut threads: Vec<Thread>,
    mut marks: HashMap<usize, u32>,
    outcomes: &mut BTreeMap<&'static str, u32>,
) {
    tasks.sort_by_cached_key(|task| number(&task.title));
    threads.sort_by_cached_key(|thread| number(&thread.title));
    let sent = Vec::from_iter(sent);
    assert_eq!((tasks.len(), threads.len()), (sent.len(), sent.len()));
    for ((expected, task), thread) in sent.into_iter().zip(tasks).zip(threads) {
        let agrees = task.child_thread_id.as_ref() == Some(&thread.thread_id)
            && task.status == thread.status;
        assert!(agrees && number(&task.title) == expected, "{expected}: {task:#?} {thread:#?}");
        let was_killed = task.note.as_ref().is_some_and(|note| note.contains("its node restarted"));
        let outcome = match (task.status, marks.remove(&expected)) {
            (Status::Completed, Some(1)) if task.summary == Some(format!("done {expected}\n")) => {
                "completed"
            }
            (Status::Interrupted, Some(1)) if was_killed => "interrupted after its mark",
            (Status::Interrupted, None) if was_killed => "interrupted before its mark",
            (_, marks) => panic!("{marks:?} marks for {task:#?}"),
        };
        *outcomes.entry(outcome).or_default() += 1;
    }
    assert_eq!(marks, HashMap::new(), "a command of an earlier stretch ran again");
}
