//! A model test: two engines with real stores, and the test in place of the network and the providers.
//!
//! It makes moves at random, checks the ceilings after each, heals everything, and checks that the two
//! sides agree. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` choose other and more games.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod checks;
mod machine;
mod world;

use envlink_lifecycle::Status;
use envlink_policy::{Access, RuntimeMode};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use world::{Move, World};

const GAMES: u32 = 1_500;
const THREADS: u32 = 2;

/// One number chooses the kind of move, which is far quicker to generate than a union of strategies.
fn any_move() -> impl Strategy<Value = Move> {
    (0..162, any::<Index>(), any::<Index>()).prop_map(|(kind, one, other)| match kind {
        0..10 => Move::Delegate(None, None),
        10..14 => Move::Delegate(Some(*one.get(Access::ALL)), None),
        14..18 => Move::Delegate(None, Some(*other.get(RuntimeMode::ALL))),
        18..20 => Move::Delegate(Some(*one.get(Access::ALL)), Some(*other.get(RuntimeMode::ALL))),
        20..28 => Move::FollowUp(one),
        28..36 => Move::Stop(one),
        36..40 => Move::HangUp(one),
        40..44 => Move::StopWaiting(one),
        44..68 => Move::Connect,
        68..70 => Move::Partition,
        70 => Move::LongOutage,
        71..92 => Move::Send,
        92..113 => Move::Deliver(one),
        113..116 => Move::LoseAnswer(one),
        116..124 => Move::DeliverLate(one),
        124..138 => Move::Listen,
        138..152 => Move::Work(one),
        152..154 => Move::RestartCaller,
        154..156 => Move::RestartHost,
        156..161 => Move::Grant(*one.get(Access::ALL)),
        _ => Move::Revoke,
    })
}

/// One thread's share of the games.
fn seeded(thread: u32) -> ProptestConfig {
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    let (seed, games) = match config.rng_seed {
        RngSeed::Random => (1, GAMES),
        RngSeed::Fixed(seed) => (seed, config.cases),
    };
    let rng_seed = RngSeed::Fixed(seed.wrapping_mul(THREADS.into()).wrapping_add(thread.into()));
    ProptestConfig { rng_seed, cases: games.div_ceil(THREADS), ..config }
}

#[test]
fn no_run_is_above_a_ceiling_or_begins_twice_and_after_healing_both_sides_agree() {
    let play = |thread| {
        proptest!(seeded(thread), |(moves in prop::collection::vec(any_move(), 0..80))| {
            let mut world = World::new();
            for next in moves {
                world.make(next);
                checks::ceilings(&world);
            }
            world.heal();
            checks::agreement(&mut world);
        });
    };
    std::thread::scope(|scope| {
        (0..THREADS).for_each(|thread| drop(scope.spawn(move || play(thread))))
    });
}

#[test]
fn after_a_day_only_a_task_that_was_never_sent_expires() {
    let (mut world, delegate) = (World::new(), Move::Delegate(None, None));
    let moves =
        [delegate.clone(), Move::Connect, Move::Send, Move::Partition, delegate, Move::LongOutage];
    moves.into_iter().for_each(|next| world.make(next));
    let [unsent, sent] = world.caller.tasks().try_into().unwrap();
    assert_eq!((sent.status(), unsent.status()), (Status::Queued, Status::Failed));
    assert!(unsent.state().error.as_ref().unwrap().message.starts_with("it could not be sent for"));

    world.heal();
    let statuses = Vec::from_iter(world.caller.tasks().iter().map(|task| task.status()));
    assert_eq!(statuses, [Status::Failed, Status::Completed]);
    checks::agreement(&mut world);
}

#[test]
fn on_a_connected_link_new_tasks_are_handed_over_and_a_message_waits_behind_them() {
    let (mut world, delegate) = (World::new(), Move::Delegate(None, None));
    [Move::Connect, Move::Send, delegate.clone()].into_iter().for_each(|next| world.make(next));
    world.heal();
    let first = world.caller.tasks().remove(0).id;

    [delegate.clone(), delegate.clone()].into_iter().for_each(|next| world.make(next));
    assert_eq!(world.caller.commands.len(), 2);
    world.follow_up(&first);
    world.make(delegate);
    assert_eq!(world.caller.commands.len(), 2);
    world.heal();
    checks::agreement(&mut world);
    assert!(world.caller.tasks().iter().all(|task| task.status() == Status::Completed));
}
