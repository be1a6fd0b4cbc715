//! Converting to and from protobuf.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use envlink_policy::{
    AllowedCommand, AllowedHost, ApprovalId, AttachmentId, CommandId, EnvironmentId, Error, Label,
    ObjectId, ProjectName, ProviderId, Result, Secret, Tag, TaskId, ThreadId,
};
use jiff::Timestamp;

/// A type whose form on the wire is `W`. Whatever comes from the wire is checked.
pub trait Wire<W>: Sized {
    fn encode(self) -> W;
    fn decode(wire: W) -> Result<Self>;
}

pub(crate) fn malformed(what: &str) -> Error {
    Error::invalid(format!("the message has a missing or unknown {what}"))
}

macro_rules! conversions {
    ($($($type:ty),+ => $wire:ty: $encode:expr, $decode:expr;)+) => {$($(
        impl Wire<$wire> for $type {
            fn encode(self) -> $wire {
                let encode: fn(Self) -> $wire = $encode;
                encode(self)
            }

            fn decode(wire: $wire) -> Result<Self> {
                let decode: fn($wire) -> Result<Self> = $decode;
                decode(wire)
            }
        }
    )+)+};
}

conversions! {
    bool => bool: |same| same, Ok;
    f64 => f64: |same| same, Ok;
    i32 => i32: |same| same, Ok;
    u16 => u32: u32::from, |number| number.try_into().map_err(|_| malformed("port or size"));
    u32 => u32: |same| same, Ok;
    u64 => u64: |same| same, Ok;
    String => String: |same| same, Ok;
    Vec<u8> => Vec<u8>: |same| same, Ok;
    NonZeroU32 => u32: NonZeroU32::get, |count| NonZeroU32::new(count).ok_or_else(|| malformed("count"));
    PathBuf => String: |path| path.to_string_lossy().into_owned(), |text| Ok(text.into());
    AllowedCommand, AllowedHost => String: String::from, TryInto::try_into;
    crate::Channel => String: |channel| channel.to_string(), |text| text.parse();
Secret => String: |secret| secret.expose().to_owned(), |text| Ok(text.into());
    ApprovalId, AttachmentId, EnvironmentId, Label, ObjectId, CommandId, ProjectName, ProviderId, Tag, TaskId, ThreadId => String:
        |name| name.to_string(), TryInto::try_into;
    Timestamp => prost_types::Timestamp:
        |time| prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() },
        |time| Timestamp::new(time.seconds, time.nanos).map_err(|_| malformed("time"));
    Duration => prost_types::Duration:
        |span| span.try_into().unwrap_or(prost_types::Duration { seconds: i64::MAX, nanos: 0 }),
        |span| span.try_into().map_err(|_| malformed("duration"));
}

required!(Timestamp = prost_types::Timestamp);
required!(Duration = prost_types::Duration);

impl<W, T: Wire<W>> Wire<Option<W>> for Option<T> {
    fn encode(self) -> Option<W> {
        self.map(T::encode)
    }

    fn decode(wire: Option<W>) -> Result<Self> {
        wire.map(T::decode).transpose()
    }
}

impl<W, T: Wire<W>> Wire<W> for Box<T> {
    fn encode(self) -> W {
        (*self).encode()
    }

    fn decode(wire: W) -> Result<Self> {
        T::decode(wire).map(Self::new)
    }
}

impl<W, T: Wire<W>> Wire<Vec<W>> for Vec<T> {
    fn encode(self) -> Vec<W> {
        self.into_iter().map(T::encode).collect()
    }

    fn decode(wire: Vec<W>) -> Result<Self> {
        wire.into_iter().map(T::decode).collect()
    }
}
