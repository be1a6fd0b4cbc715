//! A reader gets every byte of a command's output, or exits with an error.

use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Stdio};

use envlink_api::FollowThread;
use envlink_lifecycle::{ItemKind, Work};
use futures::StreamExt;
use rustix::process::{Pid, Signal};
use serde_json::json;

use crate::fault_proxy::{Fault, FaultProxy};
use crate::harness::*;
use crate::peer::{Peer, shell_command};

const LOCALLY: &str = "--project app --provider shell --mode full-access";
const SMALLEST_LIMIT: &str = "max_output_mib = 64";
/// About a megabyte. Its odd length lets no piece or file line up with it.
const BLOCK: usize = 1_000_003;
const KEPT: u64 = 64 << 20;

fn block() -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..BLOCK).map(|_| random.u8(..)).collect()
}

/// A machine with two scripts. `sh print N` prints N blocks, and counts them in the file `printed-N`.
/// `sh later N` prints a line, and does the same once the file `go` exists.
fn printer(label: &str, config: &str) -> Machine {
    let machine = Machine::with_config(label, config);
    fs::write(machine.path("app/block"), block()).unwrap();
    machine.write("app/print", "for i in $(seq $1); do cat block; echo >> printed-$1; done");
    machine.write("app/later", &format!("echo ready; {UNTIL_GO}; sh print $1"));
    machine
}

fn printed(machine: &Machine, blocks: usize) -> usize {
    machine.read(&format!("app/printed-{blocks}")).len()
}

fn through_proxy(config: &str) -> (Machine, FaultProxy, Machine) {
    let (laptop, target) = (Machine::start("laptop"), printer("box", config));
    let proxy = FaultProxy::to(&target);
    laptop.link_to(&target, &format!("--access full-access --address {}", proxy.address));
    (laptop, proxy, target)
}

fn disconnect(proxy: &FaultProxy) {
    proxy.set(Some(Fault::Closed));
    proxy.cut();
}

fn output_files(machine: &Machine) -> Vec<PathBuf> {
    let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten().map(|e| e.path());
    entries(machine.path("home/state/output")).flat_map(entries).collect()
}

fn stored(machine: &Machine) -> u64 {
    output_files(machine).iter().flat_map(fs::metadata).map(|file| file.len()).sum()
}

#[track_caller]
fn latest_thread_is(machine: &Machine, status: &str) {
    eventually(|| machine.json("threads"), |listed| listed["threads"][0]["status"] == status);
}

/// A command whose standard output is read only when the test says so.
struct Reader {
    child: Child,
    stdout: ChildStdout,
    stderr: tempfile::NamedTempFile,
}

impl Reader {
    /// Returns once it has printed the first line of `sh later`, and so is connected.
    fn start(machine: &Machine, line: &str) -> Self {
        let stderr = tempfile::NamedTempFile::new().unwrap();
        let mut command = machine.command(line);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(stderr.reopen().unwrap());
        let mut child = command.spawn().unwrap();
        let mut reader = Self { stdout: child.stdout.take().unwrap(), child, stderr };
        let mut line = [0; 6];
        reader.stdout.read_exact(&mut line).unwrap_or_else(|_| panic!("{}", reader.stderr()));
        assert_eq!(&line, b"ready\n");
        reader
    }

    fn stderr(&self) -> String {
        fs::read_to_string(self.stderr.path()).unwrap()
    }

    #[track_caller]
    fn reads(&mut self, blocks: usize) {
        let (expected, mut read) = (block(), vec![0; BLOCK]);
        for number in 0..blocks {
            let is_same = self.stdout.read_exact(&mut read).is_ok() && read == expected;
            assert!(is_same, "block {number} is wrong:\n{}", self.stderr());
        }
    }

    /// Returns how many more bytes it printed.
    #[track_caller]
    fn exits(&mut self, status: i32) -> u64 {
        let rest = std::io::copy(&mut self.stdout, &mut std::io::sink()).unwrap();
        assert_eq!(self.child.wait().unwrap().code(), Some(status), "{}", self.stderr());
        rest
    }

    #[track_caller]
    fn gets_all_of(mut self, blocks: usize) {
        self.reads(blocks);
        assert_eq!(self.exits(0), 0);
        assert!(!self.stderr().contains("left out"), "{}", self.stderr());
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[test]
fn a_slow_reader_slows_the_command_that_it_started_and_gets_more_than_is_kept() {
    let [laptop, middle] =
        ["laptop", "box"].map(|label| Machine::with_config(label, SMALLEST_LIMIT));
    let third = printer("third", SMALLEST_LIMIT);
    laptop.link_to(&middle, "--access full-access --onward");
    middle.link_to(&third, "--access full-access");
    let on_third = "--on third --project app --provider shell";
    for (blocks, machine, line) in [
        (90, &third, format!("run {LOCALLY} 'sh later 90'")),
        (91, &middle, format!("run {on_third} 'sh later 91'")),
        (92, &laptop, format!("run {ON_BOX} \"envlink run {on_third} 'sh later 92'\"")),
    ] {
        let reader = Reader::start(machine, &line);
        third.write("app/go", "");
        // A command that nobody holds up prints twice the bound below meanwhile.
        eventually(|| printed(&third, blocks), |printed| *printed >= 4);
        third.json(&format!("run {LOCALLY} 'sh print 60'"));
        assert!(printed(&third, blocks) < 30, "{line}: {}", printed(&third, blocks));

        reader.gets_all_of(blocks);
        fs::remove_file(third.path("app/go")).unwrap();
    }
}

#[test]
fn an_outage_neither_slows_the_command_nor_loses_its_output() {
    let (laptop, proxy, target) = through_proxy("");
    let reader = Reader::start(&laptop, &format!("run {ON_BOX} 'sh later 100'"));
    target.write("app/go", "");
    eventually(|| printed(&target, 100), |printed| *printed >= 4);
    disconnect(&proxy);
    latest_thread_is(&target, "completed");
    assert!(stored(&target) > KEPT);
    let store = ["db", "db-wal"].map(|end| target.path(&format!("home/state/store.{end}")));
    assert!(store.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() < KEPT / 3);

    proxy.set(None);
    reader.gets_all_of(100);
    // Its reader has it all, so the spool has served its purpose.
    eventually(|| stored(&target), |bytes| (KEPT / 8 * 7..=KEPT).contains(bytes));
}

#[test]
fn the_output_of_a_task_that_has_ended_outlasts_an_outage() {
    let (laptop, proxy, target) = through_proxy("");
    let reader = Reader::start(&laptop, &format!("run {ON_BOX} 'sh later 20'"));
    let id = laptop.json("tasks")["tasks"][0]["taskId"].take();
    // The end arrives while the reader is far behind.
    disconnect(&proxy);
    target.write("app/go", "");
    latest_thread_is(&target, "completed");
    proxy.set(None);
    laptop.task_is(text(&id), "completed");
    disconnect(&proxy);

    let Finished { stderr, .. } = laptop.run(&format!("show {} --follow", text(&id))).exited(4);
    assert_says!(stderr, "the output is incomplete: the link to \"box\" is unreachable");

    let told = reader.stderr.path().to_owned();
    let reading = std::thread::spawn(|| reader.gets_all_of(20));
    eventually(
        || fs::read_to_string(&told).unwrap(),
        |told| told.contains("the rest of its output comes when the link is back"),
    );
    proxy.set(None);
    reading.join().unwrap();
}

#[test]
fn past_the_limit_the_head_and_the_tail_stay_and_every_reader_is_told() {
    let (laptop, proxy, target) = through_proxy(SMALLEST_LIMIT);
    let mut reader = Reader::start(&laptop, &format!("run {ON_BOX} 'sh later 80; echo tail'"));
    disconnect(&proxy);
    target.write("app/go", "");
    latest_thread_is(&target, "completed");
    assert!(stored(&target) <= KEPT + (5 << 20));
    proxy.set(None);

    reader.reads(30);
    let missing = 50 * BLOCK as u64 + 5 - reader.exits(1);
    assert_says!(reader.stderr(), format!("[note] {missing} bytes of output are left out here"));
    assert_says!(reader.stderr(), "error: the output is incomplete");

    let task = laptop.json("tasks")["tasks"][0].take();
    assert_says!(task["note"], "the middle of its output is left out");
    assert_says!(task["summary"], "truncated");
    for id in [&task["taskId"], &task["childThreadId"]] {
        let shown = laptop.run(&format!("show {} --follow", text(id))).exited(1);
        assert!(shown.stdout.ends_with("tail\n"));
        assert_says!(shown.stderr, "error: the output is incomplete");
    }
}

#[test]
fn a_reader_that_did_not_start_the_command_does_not_slow_it() {
    let (laptop, _proxy, target) = through_proxy("");
    let id = laptop.detach(&format!("{ON_BOX} 'sh later 100'"));
    let early = Reader::start(&laptop, &format!("show {id} --follow"));
    target.write("app/go", "");
    laptop.task_is(&id, "completed");
    early.gets_all_of(100);
    Reader::start(&laptop, &format!("show {id} --follow")).gets_all_of(100);
}

#[test]
fn nobody_slows_a_command_by_naming_a_task_that_is_not_theirs() {
    let target = printer("box", "");
    let [owner, other] =
        [(); 2].map(|()| Peer::paired_with(&target, "--access full-access --see all"));
    let command = shell_command("sh later 30", None);
    let Work::Start { task_id, .. } = command.work.clone() else { panic!() };
    let follow = FollowThread {
        environment: None,
        thread: owner.deliver(&command).unwrap().thread_id.to_string(),
        after_position: 0,
        through_position: None,
        task_id: Some(task_id),
        paced: true,
        attended: false,
    };
    let mut unread = other.call(follow).unwrap();
    other.block_on(unread.next()).unwrap().unwrap();
    target.write("app/go", "");
    latest_thread_is(&target, "completed");
}

#[test]
fn a_tasks_stream_has_nothing_of_the_next_command_although_its_reader_has_not_heard_of_the_end() {
    let target = Machine::start("box");
    let peer = Peer::paired_with(&target, "--access full-access");
    let command = shell_command(&format!("{UNTIL_GO}; echo own"), None);
    let Work::Start { task_id, .. } = command.work.clone() else { panic!() };
    let thread = peer.deliver(&command).unwrap().thread_id.to_string();
    target.ok(&format!("send {thread} 'echo later'"));
    let follow = FollowThread {
        environment: None,
        thread,
        after_position: 0,
        through_position: None,
        task_id: Some(task_id),
        paced: false,
        attended: false,
    };
    let stream = peer.call(follow).unwrap();
    target.write("app/go", "");
    let pages: Vec<_> = peer.block_on(stream.collect());
    let items = pages.into_iter().flat_map(|page| page.unwrap().items);
    let replies = items.filter(|item| item.kind == ItemKind::Reply).flat_map(|item| item.content);
    assert_eq!(Vec::from_iter(replies), b"own\n");
}

#[test]
fn a_command_goes_on_when_its_reader_is_killed_and_stops_at_ctrl_c_while_it_waits() {
    let (laptop, _proxy, target) = through_proxy("");
    for (blocks, signal, status) in
        [(40, Signal::KILL, "completed"), (41, Signal::INT, "cancelled")]
    {
        let reader = Reader::start(&laptop, &format!("run {ON_BOX} 'sh later {blocks}'"));
        target.write("app/go", "");
        eventually(|| printed(&target, blocks), |printed| *printed >= 4);
        rustix::process::kill_process(Pid::from_child(&reader.child), signal).unwrap();
        latest_thread_is(&target, status);
        fs::remove_file(target.path("app/go")).unwrap();
    }
}

#[test]
fn standard_output_and_standard_error_keep_their_order_and_stay_apart() {
    let (laptop, _proxy, target) = through_proxy("");
    // Each part is printed once the one before has been read.
    let part = |n| format!("seq {n} 20000 >&{}; until [ -e {n} ]; do sleep 0.02; done", 1 + n % 2);
    let numbers = |from| (from..=20_000).map(|number| format!("{number}\n")).collect::<String>();
    target.write("app/parts", &Vec::from_iter((0..4).map(part)).join("\n"));
    let run = laptop.spawn(&format!("run {ON_BOX} 'sh parts'"));
    let mut all = String::new();
    for part in 0..4 {
        all += &numbers(part);
        eventually(|| run.stdout().len() + run.stderr().len(), |read| *read == all.len());
        target.write(&format!("app/{part}"), "");
    }
    let run = run.finish().exited(0);
    assert!(run.stdout == numbers(0) + &numbers(2) && run.stderr == numbers(1) + &numbers(3));

    let id = laptop.json("tasks")["tasks"][0]["taskId"].take();
    let mut merged = laptop.program("sh");
    merged.args(["-c", &format!("envlink show {} --follow 2>&1", text(&id))]);
    assert!(Started::new(&mut merged, b"").finish().exited(0).stdout == all);
}

#[test]
fn a_long_transcript_is_one_json_value() {
    let machine = Machine::start("box");
    let task = machine.json(&format!("run {LOCALLY} 'seq 500000'"));
    let transcript = machine.json(&format!("show {}", text(&task["childThreadId"])));
    assert_has!(transcript, { "thread": { "status": "completed" }, "hasMore": false });
    let numbers: String = (1..=500_000).map(|number| format!("{number}\n")).collect();
    assert!(each(&transcript["items"], "text")[1..].concat() == numbers);
}

#[test]
fn output_whose_file_is_gone_or_cut_short_reads_as_a_gap() {
    let cut_short = |path| fs::File::options().write(true).open(path)?.set_len(1_000);
    let damages: [fn(PathBuf) -> std::io::Result<()>; 2] = [fs::remove_file, cut_short];
    for damage in damages {
        let machine = Machine::start("box");
        let id = machine.detach(&format!("{LOCALLY} 'seq 30000; {UNTIL_GO}'"));
        let early = machine.spawn(&format!("show {id} --follow"));
        early.until("30000");
        output_files(&machine).into_iter().try_for_each(damage).unwrap();
        machine.write("app/go", "");

        let task = machine.task_is(&id, "completed");
        assert_says!(task["summary"], "bytes of output are left out here");
        let shown = machine.run(&format!("show {id} --follow")).exited(1);
        let read = json!({ "threadId": task["childThreadId"] });
        let page = machine.json(&format!("tool thread_read '{read}'"));
        assert_has!(list(&page["items"]).last().unwrap(), {
            "type": "note", "missingBytes": early.stdout().len() - shown.bytes.len(),
        });
    }
}

#[test]
fn a_crash_keeps_what_was_read_and_the_task_does_not_pass_for_completed() {
    let mut machine = printer("box", "");
    let mut reader = Reader::start(&machine, &format!("run {LOCALLY} 'sh later 100'"));
    machine.write("app/go", "");
    reader.reads(10);
    machine.kill();
    machine.serve();
    let rest = reader.exits(1);
    assert_says!(reader.stderr(), "is interrupted");

    let id = machine.json("tasks")["tasks"][0]["taskId"].take();
    let mut again = Reader::start(&machine, &format!("show {} --follow", text(&id)));
    again.reads(10);
    assert_eq!(again.exits(1), rest);
}

#[test]
fn finished_runs_give_up_their_spools_when_all_together_pass_the_bound() {
    let machine = printer("box", "max_output_mib = 68");
    // Each is a little over what is kept for good, and the fifth takes them past four full spools.
    let run = || machine.json(&format!("run {LOCALLY} 'sh print 69'"))["taskId"].take();
    let (first, second, _, _) = (run(), run(), run(), run());
    let show = |id| {
        let mut command = machine.command(&format!("show {} --follow", text(id)));
        command.stdout(Stdio::null()).output().unwrap().status.code()
    };
    assert_eq!(show(&first), Some(0));
    run();
    assert_eq!((show(&first), show(&second)), (Some(1), Some(0)));
}

#[test]
fn pruning_a_thread_removes_its_output_files() {
    let machine = printer("box", "keep_history = '1s'");
    let id = machine.detach(&format!("{LOCALLY} 'sh print 5; {UNTIL_GO}'"));
    eventually(|| stored(&machine), |bytes| *bytes > 4 << 20);
    machine.task_is(&id, "running");
    machine.write("app/go", "");
    let threads = || fs::read_dir(machine.path("home/state/output")).unwrap().count();
    eventually(threads, |count| *count == 0);
}

#[test]
fn a_limit_below_what_is_kept_for_good_is_refused() {
    let machine = Machine::new("box");
    machine.configure("max_output_mib = 63");
    assert_says!(machine.fails(2, "serve")["message"], "must be at least 64");
}

#[test]
fn a_filter_that_outlives_its_command_delivers_everything() {
    let machine = printer("box", "");
    machine.write("app/sorted", "exec > >(sort); seq 1000000");
    assert_eq!(machine.ok(&format!("run {LOCALLY} 'bash sorted'")).lines().count(), 1_000_000);

    // This one is held up by its reader for as long as two idle processes take to be ended.
    machine.write("app/behind", "echo ready; sh print 40 &");
    let reader = Reader::start(&machine, &format!("run {LOCALLY} 'sh behind'"));
    for _ in 0..2 {
        machine.ok(&format!("run {LOCALLY} 'sleep 1000 &'"));
    }
    reader.gets_all_of(40);
}

#[test]
fn the_note_names_what_a_command_left_running() {
    let machine = printer("box", "");
    let task = machine.json(&format!("run {LOCALLY} 'sleep 1000 &'"));
    assert_eq!(task["status"], "completed");
    assert_eq!(task["note"], "stopped the processes that the command left running: sleep");
    assert!(machine.json(&format!("run {LOCALLY} 'echo done &'"))["note"].is_null());
}

#[test]
fn a_run_that_waits_for_its_reader_makes_room_for_a_queued_one() {
    let machine = printer("box", "max_running = 1");
    machine.write("app/go", "");
    let reader = Reader::start(&machine, &format!("run {LOCALLY} 'sh later 40'"));
    eventually(|| printed(&machine, 40), |printed| *printed >= 4);
    assert_eq!(machine.ok(&format!("run {LOCALLY} 'echo next'")), "next\n");
    reader.gets_all_of(40);
}

#[test]
fn a_run_that_spools_for_a_queued_one_loses_nothing_at_its_limit() {
    let machine = printer("box", &format!("max_running = 1\n{SMALLEST_LIMIT}"));
    machine.write("app/go", "");
    let reader = Reader::start(&machine, &format!("run {LOCALLY} 'sh later 100'"));
    machine.json(&format!("run {LOCALLY} --detach true"));
    eventually(|| printed(&machine, 100), |printed| *printed >= 32);
    // A command that nobody holds up prints the rest meanwhile.
    printer("other", "").json(&format!("run {LOCALLY} 'sh print 100'"));
    assert!(stored(&machine) <= KEPT, "{}", stored(&machine));
    reader.gets_all_of(100);
}

#[test]
fn following_a_thread_fails_if_its_run_does() {
    let machine = printer("box", "");
    for (command, status) in [("true", 0), ("false", 1)] {
        let task = machine.json(&format!("run {LOCALLY} --detach {command}"));
        let thread = text(&task["childThreadId"]);
        machine.run(&format!("show {thread} --follow")).exited(status);
        machine.run(&format!("show {thread}")).exited(0);
    }
}
