//! What two nodes agree on when a link opens, and what becomes of the parts that one cannot read.

use envlink_lifecycle::Feature;
use jiff::Timestamp;

/// The versions of the peer protocol that this node speaks. A version is added only for a change that
/// an older node must not overlook. Anything else is a [`Feature`], or a field that can be ignored.
const OLDEST: u32 = 1;
const NEWEST: u32 = 1;

messages! {
    Greeting = v1::Greeting {
        oldest_protocol: u32,
        newest_protocol: u32,
        features: Vec<String>,
        restored_at: Option<Timestamp>,
    }
}

impl Greeting {
    pub fn new(restored_at: Option<Timestamp>) -> Self {
        let features = Feature::ALL.iter().map(Feature::to_string).collect();
        Self { oldest_protocol: OLDEST, newest_protocol: NEWEST, features, restored_at }
    }

    /// The features that both ends have. `None` if the node that sent this has no version in common
    /// with this one.
    pub fn agree(&self) -> Option<Vec<Feature>> {
        let features = self.features.iter().filter_map(|name| name.parse().ok());
        (self.newest_protocol.min(NEWEST) >= self.oldest_protocol.max(OLDEST))
            .then(|| features.collect())
    }
}

/// One of several things in a message. If it is unknown, it is never acted on, and the others still are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Part<T> {
    Known(T),
    Unknown,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_nodes_with_a_version_in_common_agree_on_the_features_that_both_have() {
        let from = |oldest_protocol, newest_protocol| Greeting {
            oldest_protocol,
            newest_protocol,
            features: vec!["telepathy".into(), "code-bundles".into()],
            restored_at: None,
        };
        assert_eq!(from(OLDEST, NEWEST + 5).agree(), Some(vec![Feature::Code]));
        assert_eq!(from(NEWEST + 1, NEWEST + 5).agree(), None);
        assert_eq!(from(0, OLDEST - 1).agree(), None);
    }
}
