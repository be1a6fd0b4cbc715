//! The code generated from `envlink/v1/*.proto`.
//!
//! The protos are a stable interface. This crate is internal to envlink and has no stable API.

#[allow(clippy::all, clippy::allow_attributes_without_reason, reason = "generated code")]
pub mod v1 {
    tonic::include_proto!("envlink.v1");
}

/// The protos as an encoded `FileDescriptorSet`.
pub const DESCRIPTOR: &[u8] = tonic::include_file_descriptor_set!("descriptor");
