//! A model test: three engines with real stores, and the test in place of the network and the providers.
//!
//! It makes moves at random, checks the ceilings after each, heals everything, and checks that the
//! machines agree. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` choose other and more games.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod checks;
mod link;
mod machine;
mod world;

use std::time::Duration;

use crate::world::{HOST, Move, WORKER, World};
use envlink_lifecycle::Status;
use envlink_policy::{Access, RuntimeMode};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use world::LinkMove::{self, Connect, Partition, Send};

const GAMES: u32 = 1_000;
const THREADS: u32 = 2;

/// One number chooses the kind of move, which is far quicker to generate than a union of strategies.
fn any_move() -> impl Strategy<Value = Move> {
    (0..170, 0..6_usize, any::<Index>(), any::<Index>()).prop_map(|(kind, place, one, other)| {
        let (link, named) = (place % 2, (place < 3).then_some(place % 2));
        let (access, mode, on) =
            (*one.get(Access::ALL), *other.get(RuntimeMode::ALL), |next| Move::On(link, next));
        match kind {
            0..10 => Move::Delegate(named, None, None),
            10..13 => Move::Delegate(named, Some(access), None),
            13..19 => Move::Delegate(named, None, Some(mode)),
            19..20 => Move::Delegate(named, Some(access), Some(mode)),
            20..25 => Move::FollowUp(one),
            25..30 => Move::Stop(one),
            30..33 => Move::HangUp(one),
            33..36 => Move::StopWaiting(one),
            36..48 => Move::Dispatch,
            48..72 => on(LinkMove::Connect),
            72..75 => on(LinkMove::Partition),
            75 => Move::LongOutage,
            76..97 => on(LinkMove::Send),
            97..118 => on(LinkMove::Deliver(one)),
            118..122 => on(LinkMove::LoseAnswer(one)),
            122..130 => on(LinkMove::DeliverLate(one)),
            130..142 => on(LinkMove::Listen),
            142..156 => on(LinkMove::Work(one)),
            156..158 => Move::RestartCaller,
            158..160 => on(LinkMove::RestartHost),
            160..167 => on(LinkMove::Grant(access)),
            167 => Move::Leave,
            168 => Move::LoseWorker,
            _ => on(LinkMove::Revoke),
        }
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
        proptest!(seeded(thread), |(moves in prop::collection::vec(any_move(), 0..140))| {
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
    let (mut world, delegate) = (World::new(), Move::Delegate(Some(HOST), None, None));
    let moves = [
        delegate.clone(),
        on_host(Connect),
        on_host(Send),
        on_host(Partition),
        delegate,
        Move::LongOutage,
    ];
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
    let (mut world, delegate) = (World::new(), Move::Delegate(Some(HOST), None, None));
    [on_host(Connect), on_host(Send), delegate.clone()]
        .into_iter()
        .for_each(|next| world.make(next));
    world.heal();
    let first = world.caller.tasks().remove(0).id;

    [delegate.clone(), delegate.clone()].into_iter().for_each(|next| world.make(next));
    assert_eq!(world.caller.commands.values().flatten().count(), 2);
    world.follow_up(&first);
    world.make(delegate);
    assert_eq!(world.caller.commands.values().flatten().count(), 2);
    world.heal();
    checks::agreement(&mut world);
    assert!(world.caller.tasks().iter().all(|task| task.status() == Status::Completed));
}

#[test]
fn a_task_moves_if_it_was_refused_and_stays_if_it_may_have_arrived() {
    let mut world = World::new();
    world.heal();
    // The caller has not heard of the lower access, and chooses the host for both.
    let any = Move::Delegate(None, None, Some(RuntimeMode::FullAccess));
    [on_host(LinkMove::Grant(Access::Auto)), any.clone(), on_host(Send)]
        .into_iter()
        .for_each(|next| world.make(next));
    let batch = world.links[HOST].in_flight.pop().unwrap();
    world.links[HOST].deliver(&mut world.caller, batch.clone());
    world.make(Move::Dispatch);
    // A second copy of the refusal must not move it again.
    world.links[HOST].deliver(&mut world.caller, batch);
    [any, on_host(Partition), Move::Dispatch].into_iter().for_each(|next| world.make(next));
    let links = Vec::from_iter(world.caller.tasks().into_iter().map(|task| task.link));
    assert_eq!(links, [HOST, WORKER].map(|link| Some(world.links[link].host.peer.clone())));

    world.heal();
    checks::agreement(&mut world);
    assert!(world.caller.tasks().iter().all(|task| task.status() == Status::Completed));
    assert_eq!(world.links.each_ref().map(|link| link.host.threads().len()), [0, 2]);
}

#[test]
fn a_task_for_any_machine_that_an_outage_cuts_off_waits_and_a_new_one_does_not() {
    let (mut world, any) = (World::new(), Move::Delegate(None, None, None));
    world.heal();
    world.make(Move::LoseWorker);
    // The first is unanswered for so long that the second stays unsent.
    world.make(any.clone());
    world.caller.now += Duration::from_secs(2);
    let moves = [any.clone(), on_host(Partition), Move::Dispatch, any];
    moves.into_iter().for_each(|next| world.make(next));
    let [cut_off, sent] = world.caller.tasks().try_into().unwrap();
    assert!(cut_off.is_unplaced() && cut_off.is_open() && !sent.is_unplaced());

    world.heal();
    checks::agreement(&mut world);
    assert!(world.caller.tasks().iter().all(|task| task.status() == Status::Completed));
}

fn on_host(next: LinkMove) -> Move {
    Move::On(HOST, next)
}
