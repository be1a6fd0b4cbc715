//! What has to hold of the two nodes.

use envlink_lifecycle::{Phase, Status, Thread};
use envlink_policy::Access;

use super::{World, peer};

impl World {
    pub(in crate::model) fn check_ceilings(&self) {
        let running: Vec<_> = self.under_way().into_iter().filter(Thread::may_act).collect();
        assert!(running.len() <= 2, "{running:#?}");
        for thread in running {
            let ceiling = self.ceilings[&thread.title].min(self.access.and_then(Access::mode));
            assert!(Some(thread.facts().modes.runtime) <= ceiling, "{thread:#?}");
        }
    }

    pub(in crate::model) fn check_agreement(&self) {
        let (tasks, threads) = (self.tasks(), self.threads());
        for thread in &threads {
            assert!(matches!(thread.run().phase, Phase::Ended(_)), "{thread:#?}");
            let twins = threads.iter().filter(|other| other.title == thread.title);
            assert_eq!(twins.count(), 1, "a task has one child");
        }
        for task in tasks {
            let (from, id) = (peer(&self.caller).environment_id, task.id.clone());
            let there = self.on(&self.host, move |step| Ok(step.tx.assignments.get(&from, &id)?));
            match there.map(|assignment| assignment.state) {
                // A revocation ends the stream, so the caller may never learn how the task had ended.
                Some(there) if self.access.is_none() && task.status() == Status::Interrupted => {
                    assert!(there.status.is_final(), "{there:#?}");
                }
                Some(there) => {
                    assert!(!task.is_open(), "{task:#?}");
                    assert_eq!(
                        (task.status(), task.child_id()),
                        (there.status, there.child.as_ref().map(|child| &child.thread_id))
                    );
                }
                None => assert!(
                    !task.is_open() && !task.is_accepted() && task.status() != Status::Completed,
                    "{task:#?}"
                ),
            }
        }
    }
}
