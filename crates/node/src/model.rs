//! A model test: two real nodes with real stores, and the test in place of the network and the providers.
//!
//! It makes moves at random, checks the ceilings after each, heals everything, and checks that the two
//! sides agree. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` choose other and more games.

mod world;

use envlink_lifecycle::Status;
use envlink_policy::{Access, RuntimeMode};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use world::World;

#[derive(Debug, Clone)]
enum Move {
    /// By the owner, or by a client with this access.
    Delegate(Option<Access>, Option<RuntimeMode>),
    FollowUp(Index),
    Stop(Index),
    Connect,
    Partition,
    /// The link is down, and has been for longer than an unsent task waits.
    LongOutage,
    Deliver,
    /// The orders arrive, and the connection fails before their answer does.
    LoseAnswer,
    /// The connection fails, and the orders are held up somewhere on the way.
    Delay,
    /// A copy of orders that were sent at some time arrives.
    DeliverLate(Index),
    Listen,
    Work(Index),
    RestartCaller,
    RestartHost,
    Grant(Access),
    Revoke,
}

fn any_move() -> impl Strategy<Value = Move> {
    let (access, mode) = (select(Access::ALL), select(RuntimeMode::ALL));
    let (client, asked) =
        (prop::option::weighted(0.3, access.clone()), prop::option::weighted(0.3, mode));
    prop_oneof![
        20 => (client, asked).prop_map(|(client, asked)| Move::Delegate(client, asked)),
        8 => any::<Index>().prop_map(Move::FollowUp),
        8 => any::<Index>().prop_map(Move::Stop),
        30 => Just(Move::Connect),
        2 => Just(Move::Partition),
        1 => Just(Move::LongOutage),
        20 => Just(Move::Deliver),
        6 => Just(Move::LoseAnswer),
        4 => Just(Move::Delay),
        8 => any::<Index>().prop_map(Move::DeliverLate),
        14 => Just(Move::Listen),
        14 => any::<Index>().prop_map(Move::Work),
        2 => Just(Move::RestartCaller),
        3 => Just(Move::RestartHost),
        5 => access.prop_map(Move::Grant),
        1 => Just(Move::Revoke),
    ]
}

fn seeded() -> ProptestConfig {
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    match config.rng_seed {
        RngSeed::Random => ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 150, ..config },
        RngSeed::Fixed(_) => config,
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_run_is_above_a_ceiling_and_after_healing_both_sides_agree(
        moves in prop::collection::vec(any_move(), 0..80)
    ) {
        let mut world = World::new();
        for next in moves {
            world.make(next);
            world.check_ceilings();
        }
        world.heal();
        world.check_agreement();
    }
}

#[test]
fn after_a_day_only_a_task_that_was_never_sent_expires() {
    let (mut world, delegate) = (World::new(), Move::Delegate(None, None));
    let moves = [delegate.clone(), Move::Connect, Move::Delay, delegate, Move::LongOutage];
    moves.into_iter().for_each(|next| world.make(next));
    let [unsent, sent] = world.tasks().try_into().unwrap();
    assert_eq!((sent.status(), unsent.status()), (Status::Queued, Status::Failed));
    assert!(unsent.state().error.as_ref().unwrap().message.starts_with("it could not be sent for"));

    world.heal();
    let statuses = Vec::from_iter(world.tasks().iter().map(|task| task.status()));
    assert_eq!(statuses, [Status::Failed, Status::Completed]);
    world.check_agreement();
}
