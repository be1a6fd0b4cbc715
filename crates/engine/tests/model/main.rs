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
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use world::{Move, World};

const GAMES: u32 = 1_500;

fn any_move() -> impl Strategy<Value = Move> {
    let (access, mode, index) = (select(Access::ALL), select(RuntimeMode::ALL), any::<Index>);
    let (client, asked) =
        (prop::option::weighted(0.3, access.clone()), prop::option::weighted(0.3, mode));
    prop_oneof![
        20 => (client, asked).prop_map(|(client, asked)| Move::Delegate(client, asked)),
        8 => index().prop_map(Move::FollowUp),
        8 => index().prop_map(Move::Stop),
        4 => index().prop_map(Move::HangUp),
        4 => index().prop_map(Move::StopWaiting),
        24 => Just(Move::Connect),
        2 => Just(Move::Partition),
        1 => Just(Move::LongOutage),
        20 => Just(Move::Send),
        20 => index().prop_map(Move::Deliver),
        3 => index().prop_map(Move::LoseAnswer),
        8 => index().prop_map(Move::DeliverLate),
        14 => Just(Move::Listen),
        14 => index().prop_map(Move::Work),
        2 => Just(Move::RestartCaller),
        2 => Just(Move::RestartHost),
        5 => access.prop_map(Move::Grant),
        1 => Just(Move::Revoke),
    ]
}

fn seeded() -> ProptestConfig {
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    match config.rng_seed {
        RngSeed::Random => ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: GAMES, ..config },
        RngSeed::Fixed(_) => config,
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_run_is_above_a_ceiling_or_begins_twice_and_after_healing_both_sides_agree(
        moves in prop::collection::vec(any_move(), 0..80)
    ) {
        let mut world = World::new();
        for next in moves {
            world.make(next);
            checks::ceilings(&world);
        }
        world.heal();
        checks::agreement(&mut world);
    }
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
