//! The two kinds of message on an `OpenConnection` stream.

use envlink_policy::Result;
use envlink_proto::v1::OpenConnectionRequest;
use envlink_proto::v1::open_connection_request::Request;

use super::wire::{Wire, malformed};
use crate::{OpenPort, PortBytes};

impl Wire<OpenConnectionRequest> for OpenPort {
    fn encode(self) -> OpenConnectionRequest {
        OpenConnectionRequest { request: Some(Request::Open(self.encode())) }
    }

    fn decode(wire: OpenConnectionRequest) -> Result<Self> {
        match wire.request {
            Some(Request::Open(open)) => Wire::decode(open),
            _ => Err(malformed("port")),
        }
    }
}

impl Wire<OpenConnectionRequest> for PortBytes {
    fn encode(self) -> OpenConnectionRequest {
        OpenConnectionRequest { request: Some(Request::Bytes(self.encode())) }
    }

    fn decode(wire: OpenConnectionRequest) -> Result<Self> {
        match wire.request {
            Some(Request::Bytes(bytes)) => Wire::decode(bytes),
            _ => Err(malformed("piece")),
        }
    }
}
