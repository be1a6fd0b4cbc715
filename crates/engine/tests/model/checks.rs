//! What has to be true of the machines.

use envlink_lifecycle::{Phase, Status, Thread};
use envlink_policy::Access;

use crate::link::Link;
use crate::machine::SLOTS;
use crate::world::World;

pub(crate) fn ceilings(world: &World) {
    for Link { host, access, .. } in &world.links {
        let threads = &host.store.tx().threads;
        let active =
            threads.active().unwrap().into_iter().map(|id| threads.get(&id).unwrap().unwrap());
        let running = Vec::from_iter(active.filter(Thread::may_act));
        assert!(running.len() <= SLOTS as usize, "{running:#?}");
        for thread in running {
            let ceiling = world.ceilings[&thread.title].min(access.and_then(Access::mode));
            assert!(Some(thread.facts().modes.runtime) <= ceiling, "{thread:#?}");
        }
    }
}

pub(crate) fn agreement(world: &mut World) {
    for (command, waiter) in &mut world.waiting {
        assert!(waiter.try_recv().unwrap().is_some(), "the caller of {command} is never answered");
    }
    let threads = Vec::from_iter(world.links.iter().flat_map(|link| link.host.threads()));
    for thread in &threads {
        assert!(matches!(thread.run().phase, Phase::Ended(_)), "{thread:#?}");
        let twins = threads.iter().filter(|other| other.title == thread.title);
        assert_eq!(twins.count(), 1, "a task has one child, on all machines together");
    }
    let caller = &world.caller;
    for task in caller.tasks() {
        assert!(!task.is_open(), "{task:#?}");
        assert_eq!(caller.store.tx().placements.get(&task.id).unwrap(), None);
        let assignment = |link: &Link| {
            link.host.store.tx().assignments.get(&caller.peer.environment_id, &task.id)
        };
        let Some((link, there)) =
            world.links.iter().find_map(|link| Some((link, assignment(link).unwrap()?.state)))
        else {
            assert!(!task.is_accepted() && task.status() != Status::Completed, "{task:#?}");
            continue;
        };
        assert_eq!(task.link.as_ref(), Some(&link.host.peer), "it ran where its caller says");
        // Without its link, the caller may never learn how the task had ended.
        if link.record(caller).is_none() && task.status() == Status::Interrupted {
            assert!(there.status.is_final(), "{there:#?}");
        } else {
            let child = there.child.as_ref().map(|child| &child.thread_id);
            assert_eq!((task.status(), task.child_id()), (there.status, child));
        }
    }
}
