//! Declaring types together with their protobuf forms.
//!
//! A type and its message have fields of the same names, and the macros here convert field by field.
//! They name every field on both sides, so a field added to one and not the other does not compile.

/// Converts structs that are declared elsewhere.
#[cfg(feature = "grpc")]
macro_rules! fields {
    ($($type:ty = $wire:ty { $($field:ident),* $(,)? })+) => {$(
        impl $crate::Wire<$wire> for $type {
            fn encode(self) -> $wire {
                type Message = $wire;
                Message { $($field: $crate::Wire::encode(self.$field)),* }
            }

            fn decode(_wire: $wire) -> envlink_policy::Result<Self> {
                Ok(Self { $($field: $crate::Wire::decode(_wire.$field)?),* })
            }
        }

        required!($type = $wire);
    )+};
}

/// Protobuf cannot require a field that is a message, so this does.
#[cfg(feature = "grpc")]
macro_rules! required {
    ($type:ty = $wire:ty) => {
        impl $crate::Wire<Option<$wire>> for $type {
            fn encode(self) -> Option<$wire> {
                Some($crate::Wire::<$wire>::encode(self))
            }

            fn decode(wire: Option<$wire>) -> envlink_policy::Result<Self> {
                $crate::Wire::<$wire>::decode(
                    wire.ok_or_else(|| $crate::grpc::wire::malformed("field"))?,
                )
            }
        }
    };
}

/// Declares structs together with their conversions.
macro_rules! messages {
    ($($(#[$meta:meta])* $name:ident = $wire:ty {
        $($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)?
    })*) => {$(
        #[derive(Debug, Clone, PartialEq)]
        $(#[$meta])*
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type),*
        }

        #[cfg(feature = "grpc")]
        const _: () = {
            use envlink_proto::v1;
            fields!($name = $wire { $($field),* });
        };
    )*};
}

/// As `messages!`, for those that are also given out as JSON.
macro_rules! answers {
    ($($(#[$meta:meta])* $name:ident = $wire:ty { $($body:tt)* })*) => {
        messages! {$(
            #[derive(serde::Serialize)]
            #[serde(rename_all = "camelCase")]
            $(#[$meta])*
            $name = $wire { $($body)* }
        )*}
    };
}

/// Converts enums whose variants have the same names on both sides. Zero and unknown values fail, unless
/// `| Variant` says what they become, which is only for a value that is shown and decides nothing. A
/// variant that is named only there is sent on as zero.
#[cfg(feature = "grpc")]
macro_rules! enums {
    ($($name:ident { $($variant:ident),+ $(,)? } $(| $other:ident)?)+) => {$(
        #[allow(unreachable_patterns, reason = "some arms serve only enums with, or without, a fallback")]
        impl $crate::Wire<i32> for $name {
            fn encode(self) -> i32 {
                match self {
                    $(Self::$variant => envlink_proto::v1::$name::$variant.into(),)+
                    $(Self::$other => 0,)?
                }
            }

            fn decode(wire: i32) -> envlink_policy::Result<Self> {
                match wire.try_into() {
                    $(Ok(envlink_proto::v1::$name::$variant) => Ok(Self::$variant),)+
                    $(_ => Ok(Self::$other),)?
                    _ => Err($crate::grpc::wire::malformed(stringify!($name))),
                }
            }
        }
    )+};
}
