//! What has to be true of the two machines.

use envlink_lifecycle::{Phase, Status, Thread};
use envlink_policy::Access;

use crate::machine::SLOTS;
use crate::world::World;

pub(crate) fn ceilings(world: &World) {
    let threads = &world.host.store.tx().threads;
    let active = threads.active().unwrap().into_iter().map(|id| threads.get(&id).unwrap().unwrap());
    let running = Vec::from_iter(active.filter(Thread::may_act));
    assert!(running.len() <= SLOTS as usize, "{running:#?}");
    for thread in running {
        let ceiling = world.ceilings[&thread.title].min(world.access.and_then(Access::mode));
        assert!(Some(thread.facts().modes.runtime) <= ceiling, "{thread:#?}");
    }
}

pub(crate) fn agreement(world: &mut World) {
    for (command, waiter) in &mut world.waiting {
        assert!(waiter.try_recv().unwrap().is_some(), "the caller of {command} is never answered");
    }
    let (tasks, threads) = (world.caller.tasks(), world.host.threads());
    for thread in &threads {
        assert!(matches!(thread.run().phase, Phase::Ended(_)), "{thread:#?}");
        let twins = threads.iter().filter(|other| other.title == thread.title);
        assert_eq!(twins.count(), 1, "a task has one child");
    }
    for task in tasks {
        let there =
            world.host.store.tx().assignments.get(&world.caller.peer.environment_id, &task.id);
        match there.unwrap().map(|assignment| assignment.state) {
            // A revocation ends the stream, so the caller may never learn how the task had ended.
            Some(there) if world.access.is_none() && task.status() == Status::Interrupted => {
                assert!(there.status.is_final(), "{there:#?}");
            }
            Some(there) => {
                let child = there.child.as_ref().map(|child| &child.thread_id);
                assert!(!task.is_open(), "{task:#?}");
                assert_eq!((task.status(), task.child_id()), (there.status, child));
            }
            None => {
                let has_run = task.is_accepted() || task.status() == Status::Completed;
                assert!(!task.is_open() && !has_run, "{task:#?}");
            }
        }
    }
}
