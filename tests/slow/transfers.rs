//! A large transfer goes on where it stopped, and what code leaves on either machine is bounded.

use crate::fault_proxy::FaultProxy;
use crate::harness::*;
use crate::repository::*;

const LARGE: usize = 24_000_000;

#[test]
fn a_transfer_that_is_cut_twice_goes_on_where_it_stopped_in_both_directions() {
    let (laptop, target) = (Machine::start("laptop"), Machine::start("box"));
    let proxy = FaultProxy::to(&target);
    laptop
        .link_to(&target, &format!("--access full-access --new-repos --address {}", proxy.address));
    init(&laptop);
    let make = format!("head -c {LARGE} /dev/urandom > large; cksum large");

    let out = sh(&laptop, "work", &make);
    for (script, is_outbound) in [("cksum large; rm large", true), (make.as_str(), false)] {
        let start = proxy.carried();
        proxy.cut_after(LARGE / 2);
        let task = std::thread::scope(|scope| {
            let task = scope.spawn(|| delegate(&laptop, ACROSS, script));
            eventually(|| proxy.carried() - start, |carried| *carried > LARGE / 2);
            proxy.cut_after(LARGE / 4);
            task.join().unwrap()
        });
        let carried = proxy.carried() - start;
        assert!((LARGE..LARGE * 3 / 2).contains(&carried), "{carried}");
        laptop.ok(&format!("apply {}", id(&task)));
        assert_eq!(
            task["summary"],
            if is_outbound { out.clone() } else { sh(&laptop, "work", "cksum large") }
        );
    }
    eventually(|| laptop.path("home/state/fetches").read_dir().unwrap().count(), |left| *left == 0);
}

#[test]
fn a_confirmation_that_was_lost_is_sent_again_after_a_restart() {
    let (mut laptop, mut target) = with_clones("--access full-access");
    laptop.shut_down();
    // The caller's git holds the result up until the other machine has gone.
    let work = laptop.path("work").display().to_string();
    before_git(
        &mut laptop,
        &format!("case \"$*\" in *index-pack*) (cd {work}/.git; echo > arrived; {UNTIL_GO}); esac"),
    );
    laptop.serve();
    let task = laptop.detach(&format!("{ACROSS} 'touch made'"));
    laptop.await_file("work/.git/arrived");
    target.kill();
    laptop.write("work/.git/go", "");
    laptop.task_is(&task, "completed");
    laptop.kill();

    target.configure("worktree_idle = '1ms'");
    target.serve();
    laptop.serve();
    eventually(|| target.path("home/worktrees").read_dir().unwrap().count(), |left| *left == 0);
}

#[test]
fn packs_are_joined_on_both_machines_and_a_mirror_drops_what_no_thread_needs() {
    let (laptop, mut target) = with_clones("--access full-access");
    sh(&laptop, "work", "git config gc.autoPackLimit 6");
    let large = sh(&laptop, "work", "head -c 100000 /dev/urandom > old; git hash-object old");
    delegate(&laptop, ACROSS, "true");
    sh(
        &laptop,
        "work",
        "git checkout -q old; git for-each-ref --format='delete %(refname)' refs/envlink | git update-ref --stdin",
    );
    for number in 0..18 {
        laptop.write("work/text", &number.to_string());
        delegate(&laptop, ACROSS, "touch made");
    }
    let packs = |machine, folder| {
        sh(machine, folder, "find . -name '*.pack' | wc -l").trim().parse::<usize>().unwrap()
    };
    eventually(|| packs(&laptop, "work"), |count| *count <= 8);
    assert!(packs(&target, "home/mirrors") < 12);

    // A mirror that is still offered code stays, when all its threads have gone.
    target.shut_down();
    sh(&target, "home/mirrors", "touch -d tomorrow */last-offer");
    target.configure("keep_history = '1s'");
    target.serve();
    let look = format!(
        "cd *; export GIT_DIR=.; git for-each-ref refs/received refs/worktrees; ls received; echo {} | git cat-file --batch-check='%(objecttype)'",
        large.trim()
    );
    eventually(
        || sh(&target, "home/mirrors", &look),
        |left| *left == format!("{} missing\n", large.trim()),
    );
}
