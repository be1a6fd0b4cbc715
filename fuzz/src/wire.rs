//! The conversions from protobuf, for the messages that a peer can send.

use std::fmt::Debug;

use envlink_api::*;
use envlink_lifecycle::{PeerCommand, Work};
use envlink_policy::text::is_hidden;
use envlink_policy::{Access, Claims, Error, Grant, LinkRef};
use envlink_proto::v1;
use prost::Message;

use crate::accepted;

/// The first byte chooses a message. If it is even, the rest is that message. If it is odd, the rest is
/// edits to a valid one, which reach checks that random bytes would not.
pub fn wire(input: &[u8]) -> bool {
    let Some((choice, rest)) = input.split_first() else { return false };
    let input = Input { bytes: rest, is_edits: choice % 2 == 1 };
    match choice / 2 % 12 {
        0 | 1 => input.read(command()).map(|command| use_command(&command)).is_some(),
        2 | 3 => input.read::<_, EventBatch>(news()).is_some(),
        4 => input.read(error()).map(relay).is_some(),
        5 => input.read::<_, Claims>(claims()).is_some(),
        6 => input.read::<v1::Grant, Grant>(Grant::new(Access::Auto).encode()).is_some(),
        7 => input.read::<_, Subscribe>(v1::SubscribeRequest::default()).is_some(),
        8 => input.read::<_, Answers>(v1::Answers::default()).is_some(),
        9 => input.read::<_, Upload>(v1::UploadRequest::default()).is_some(),
        10 => input.read::<_, OfferCode>(v1::OfferCodeRequest::default()).is_some(),
        _ => input.read::<_, Transcript>(v1::Transcript::default()).is_some(),
    }
}

struct Input<'a> {
    bytes: &'a [u8],
    is_edits: bool,
}

impl Input<'_> {
    /// A message that is accepted must mean the same after it is encoded again.
    fn read<W: Message + Default, T: Wire<W> + Clone + PartialEq + Debug>(
        &self,
        sound: W,
    ) -> Option<T> {
        let mut bytes = if self.is_edits { sound.encode_to_vec() } else { self.bytes.to_vec() };
        if self.is_edits && !bytes.is_empty() {
            for [high, low, value] in self.bytes.as_chunks().0 {
                let place = usize::from(u16::from_be_bytes([*high, *low])) % bytes.len();
                bytes[place] = *value;
            }
        }
        let value = accepted(T::decode(W::decode(bytes.as_slice()).ok()?))?;
        assert_eq!(T::decode(value.clone().encode()).as_ref(), Ok(&value));
        Some(value)
    }
}

/// What a node does with a command before it has judged it.
fn use_command(command: &PeerCommand) {
    if let Work::Start { spec, .. } = &command.work
        && accepted(spec.check()).is_some()
    {
        assert!(!spec.title().contains(is_hidden));
        for attachment in &spec.attachments {
            let name = attachment.file_name(1);
            assert_eq!(std::path::Path::new(&name).components().count(), 1, "{name}");
        }
    }
}

fn relay(error: Error) {
    let label = envlink_policy::Label::suggest("box");
    let link = LinkRef { environment_id: [2; 32].into(), label, access: Access::Auto };
    let text = link.relayed(error).to_string();
    assert!(text.contains("\"box\"") && !text.contains(is_hidden), "{text:?}");
}

fn claims() -> v1::Claims {
    let (source, mode) = (v1::Source::ParentThread.into(), v1::RuntimeMode::Auto.into());
    v1::Claims {
        ceilings: vec![v1::Ceiling { source, mode }],
        thread_id: Some("parent".into()),
        depth: 1,
        path: vec![v1::PeerRef { environment_id: "1".repeat(64), label: "laptop".into() }],
        ..Claims::default().encode()
    }
}

fn command() -> v1::Order {
    let file = v1::Attachment {
        id: "file".into(),
        name: "a/../b.txt".into(),
        size: 9,
        sha256: "0".repeat(64),
    };
    let spec = v1::Brief {
        message: "make the tests pass".into(),
        title: Some("tests".into()),
        asked: Some(v1::Asked { runtime: Some(v1::RuntimeMode::Auto.into()), interaction: None }),
        attachments: vec![file],
        ..Default::default()
    };
    let start = v1::order::Start { task_id: "task".into(), brief: Some(spec) };
    let (work, needs) = (Some(v1::order::Work::Delegate(start)), vec!["attachments".into()]);
    v1::Order { id: "order".into(), claims: Some(claims()), work, needs }
}

fn error() -> v1::Error {
    Error::denied("that is not allowed").help("ask for less").encode()
}

fn news() -> v1::News {
    let at = Some(prost_types::Timestamp { seconds: 1_800_000_000, nanos: 5 });
    let state = v1::TaskState {
        revision: 3,
        status: v1::Status::Failed.into(),
        error: Some(error()),
        last_activity_at: at,
        ..Default::default()
    };
    let report = Some(v1::Report { text: "half way".into(), at, number: 1 });
    let grant = Grant::new(Access::Auto).encode();
    v1::News {
        terms: Some(v1::Terms {
            knows_sandboxes: true,
            grant,
            max_runtime_mode: None,
            known_as: "laptop".into(),
        }),
        events: vec![v1::Event { cursor: 7, task_id: "task".into(), state: Some(state), report }],
        ..Default::default()
    }
}
