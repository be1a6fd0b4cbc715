//! The conversions from protobuf, for the messages that a peer can send.

use std::fmt::Debug;

use envlink_api::*;
use envlink_lifecycle::{PeerCommand, Work};
use envlink_policy::text::is_hidden;
use envlink_policy::{Access, Claims, Error, Grant, LinkRef};
use envlink_proto::v1;
use prost::Message;

use crate::accepted;

const WINDOW: v1::WindowSize = v1::WindowSize { rows: 24, columns: 65_535 };

/// The first byte chooses a message. If it is even, the rest is that message. If it is odd, the rest is
/// edits to a valid one, which reach checks that random bytes would not.
pub(crate) fn wire(input: &[u8]) -> bool {
    let Some((choice, rest)) = input.split_first() else { return false };
    let input = Input { bytes: rest, is_edits: choice % 2 == 1 };
    match choice / 2 % 28 {
        0 | 1 => input.read(command()).map(|command| use_command(&command)).is_some(),
        2 | 3 => input.read::<_, EventBatch>(news()).is_some(),
        4 => input.read(error()).map(relay).is_some(),
        5 => input.read::<_, Claims>(claims()).is_some(),
        6 => input.read::<_, Grant>(grant()).is_some(),
        7 => input.read::<_, Subscribe>(v1::SubscribeRequest::default()).is_some(),
        8 => input.read::<_, Answers>(v1::Answers::default()).is_some(),
        9 => input.read::<_, Upload>(upload()).is_some(),
        10 => input.read::<_, OfferCode>(offer()).is_some(),
        11 | 12 => input.read(start(exec())).map(|command| use_command(&command)).is_some(),
        13 => input.read::<_, DeliverWithCode>(with_code()).is_some(),
        14 => input.read::<_, CodeOffered>(v1::CodeOffered::default()).is_some(),
        15 => input.read::<_, ImportCode>(import()).is_some(),
        16 => input.read::<_, CodeImported>(imported()).is_some(),
        17 => input.read::<_, FetchChanges>(fetch()).is_some(),
        18 => input.read::<_, ChangesPiece>(changes()).is_some(),
        19 => input.read::<_, ConfirmChanges>(confirm()).is_some(),
        20 => input.read::<_, ListFiles>(list_files()).is_some(),
        21 => input.read::<_, TaskFiles>(v1::TaskFiles::default()).is_some(),
        22 => input.read::<_, ReadFiles>(read_files()).is_some(),
        23 => input.read::<_, FilePiece>(v1::FilePiece::default()).is_some(),
        24 => input.read::<_, OpenPort>(open_port()).is_some(),
        25 => input.read::<_, WriteInput>(write_input()).is_some(),
        26 => input.read::<_, InputWritten>(input_written()).is_some(),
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

fn grant() -> v1::Grant {
    let allow_hosts = vec!["*.example.com".into(), "[fd00::1]:22".into()];
    v1::Grant {
        allow_ports: vec![3000],
        allow_commands: vec!["cargo test".into()],
        sandbox: Some(v1::Sandbox { allow_hosts, memory_mib: Some(512), ..Default::default() }),
        ..Grant::new(Access::Auto).encode()
    }
}

fn task() -> String {
    "task".into()
}

fn commit() -> String {
    "c".repeat(40)
}

fn file() -> v1::Attachment {
    v1::Attachment { id: "file".into(), name: "a/../b.txt".into(), size: 9, sha256: "0".repeat(64) }
}

fn brief() -> v1::Brief {
    v1::Brief {
        message: "make the tests pass".into(),
        title: Some("tests".into()),
        asked: Some(v1::Asked { runtime: Some(v1::RuntimeMode::Auto.into()), interaction: None }),
        attachments: vec![file()],
        ..Default::default()
    }
}

fn exec() -> v1::Brief {
    let exec = v1::Exec {
        is_exact: true,
        variables: vec![v1::Variable { name: "CI".into(), value: "1".into() }],
        takes_input: true,
        terminal: Some(v1::Terminal { term: "xterm".into(), size: Some(WINDOW) }),
        awaits_fetch: true,
    };
    let timeout = Some(prost_types::Duration { seconds: 60, nanos: 5 });
    v1::Brief { provider: Some("shell".into()), exec: Some(exec), timeout, ..brief() }
}

fn command() -> v1::Order {
    start(brief())
}

fn start(brief: v1::Brief) -> v1::Order {
    let start = v1::order::Start { task_id: task(), brief: Some(brief) };
    let (work, needs) = (Some(v1::order::Work::Delegate(start)), vec!["attachments".into()]);
    v1::Order { id: "order".into(), claims: Some(claims()), work, needs }
}

fn with_code() -> v1::DeliverWithCodeRequest {
    let update = Some(v1::CodeUpdate { since: commit(), bundle: vec![1] });
    v1::DeliverWithCodeRequest { order: Some(command()), update }
}

fn sync() -> v1::SyncCode {
    v1::SyncCode { task_id: task(), context: commit() }
}

fn imported() -> v1::CodeImported {
    let left_out = Some(v1::Listing { paths: vec!["a".into()], count: 2 });
    v1::CodeImported {
        missing: vec![commit()],
        pointers: left_out.clone(),
        left_out,
        ..Default::default()
    }
}

fn error() -> v1::Error {
    Error::denied("that is not allowed").help("ask for less").encode()
}

fn news() -> v1::News {
    let at = Some(prost_types::Timestamp { seconds: 1_800_000_000, nanos: 5 });
    let field = v1::Field { choices: vec!["yes".into()], ..Default::default() };
    let question = v1::Question {
        environment_id: "1".repeat(64),
        label: "box".into(),
        thread_id: "child".into(),
        position: 4,
        form: Some(v1::Form { message: "go on?".into(), fields: vec![field], needs_person: true }),
        opened_at: at,
    };
    let description = v1::Description {
        system: "linux".into(),
        architecture: "x86_64".into(),
        tags: vec!["gpu".into()],
        ..Default::default()
    };
    let state = v1::TaskState {
        revision: 3,
        status: v1::Status::Failed.into(),
        error: Some(error()),
        last_activity_at: at,
        usage: Some(v1::Usage { cost_micros: Some(1), ..Default::default() }),
        pending_question: Some(question),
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
        description: Some(description),
        load: Some(v1::Load { running: 1, ..Default::default() }),
        events: vec![v1::Event { cursor: 7, task_id: "task".into(), state: Some(state), report }],
        ..Default::default()
    }
}

fn upload() -> v1::UploadRequest {
    v1::UploadRequest { attachment: Some(file()), ..Default::default() }
}

fn offer() -> v1::OfferCodeRequest {
    v1::OfferCodeRequest { brief: Some(brief()), sync: Some(sync()), ..Default::default() }
}

fn import() -> v1::ImportCodeRequest {
    v1::ImportCodeRequest { brief: Some(brief()), pack: Some(file()), sync: Some(sync()) }
}

fn fetch() -> v1::FetchChangesRequest {
    v1::FetchChangesRequest { task_id: task(), ..Default::default() }
}

fn changes() -> v1::ChangesPiece {
    v1::ChangesPiece { commit: commit(), ..Default::default() }
}

fn confirm() -> v1::ConfirmChangesRequest {
    v1::ConfirmChangesRequest { task_id: task(), commit: commit(), ..Default::default() }
}

fn list_files() -> v1::ListFilesRequest {
    v1::ListFilesRequest { task_id: task(), patterns: vec!["*.o".into()] }
}

fn read_files() -> v1::ReadFilesRequest {
    v1::ReadFilesRequest { task_id: task(), files: Vec::new() }
}

fn open_port() -> v1::open_connection_request::Open {
    v1::open_connection_request::Open { task_id: task(), port: 65_535, only_asks: true }
}

fn write_input() -> v1::WriteInputRequest {
    v1::WriteInputRequest { size: Some(WINDOW), ..Default::default() }
}

fn input_written() -> v1::InputWritten {
    v1::InputWritten { state: v1::InputState::Open.into(), received: 1 }
}
