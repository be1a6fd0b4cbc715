//! Bringing a task's server to its caller's loopback.

use envlink_policy::TaskId;

messages! {
    ForwardPort = v1::ForwardPortRequest { task: String, port: u16, local_port: u16 }
    OpenPort = v1::open_connection_request::Open { task_id: TaskId, port: u16, only_asks: bool }
    #[derive(Default)]
    PortBytes = v1::PortBytes { bytes: Vec<u8> }
}

answers! {
    Forwarding = v1::Forwarding { address: String, note: Option<String> }
}
