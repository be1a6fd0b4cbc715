//! What holds for every input of the resolver.

use envlink_policy::*;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::fixtures::offer;

#[derive(Debug, Clone)]
struct Case {
    asked: Option<RuntimeMode>,
    ceilings: Vec<Ceiling>,
    default: Option<Preference>,
    offered: Vec<RuntimeMode>,
}

impl Case {
    fn mode(&self) -> Option<RuntimeMode> {
        let asked = Asked { runtime: self.asked, interaction: None };
        let (ceilings, offer) = (self.ceilings.clone().into(), offer(&self.offered));
        let resolution = resolve(asked, &ceilings, InteractionMode::Default, self.default, &offer);
        resolution.ok().map(|resolution| resolution.modes.runtime)
    }
}

fn mode() -> impl Strategy<Value = RuntimeMode> {
    select(RuntimeMode::ALL)
}

fn ceiling() -> impl Strategy<Value = Ceiling> {
    (mode(), select(Source::ALL)).prop_map(|(mode, source)| Ceiling { mode, source })
}

prop_compose! {
    /// Every caller has a ceiling but the owner, who has a preference instead.
    fn case()(
        asked in option::of(mode()),
        ceilings in prop::collection::vec(ceiling(), 0..5),
        project in option::of(mode()),
        offered in subsequence(RuntimeMode::ALL, 0..=4),
    ) -> Case {
        let owner = ceilings.is_empty().then_some(Preference::Supervised);
        Case { asked, ceilings, default: project.map(Preference::Project).or(owner), offered }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(5_000))]

    #[test]
    fn a_mode_is_never_above_a_ceiling(case in case()) {
        prop_assert!(case.ceilings.iter().all(|ceiling| case.mode() <= Some(ceiling.mode)));
    }

    #[test]
    fn a_mode_is_never_one_that_the_provider_lacks(case in case()) {
        prop_assert!(case.mode().is_none_or(|mode| case.offered.contains(&mode)));
    }

    #[test]
    fn adding_a_ceiling_never_widens(case in case(), extra in ceiling()) {
        let mut narrower = case.clone();
        narrower.ceilings.push(extra);
        // A refusal is `None`, which is narrower than any mode.
        prop_assert!(narrower.mode() <= case.mode());
    }

    #[test]
    fn a_named_mode_is_granted_as_asked_whenever_it_can_be(case in case(), mode in mode()) {
        let allowed = case.offered.contains(&mode)
            && case.ceilings.iter().all(|ceiling| mode <= ceiling.mode);
        prop_assert_eq!(Case { asked: Some(mode), ..case }.mode(), allowed.then_some(mode));
    }
}
