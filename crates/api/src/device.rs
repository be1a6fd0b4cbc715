//! The owner's phones, and notifications.

use envlink_policy::{Error, Label, Secret, words};
use jiff::Timestamp;

messages! {
    AddDevice = v1::AddDeviceRequest { name: Option<Label>, may_start: bool }
    PairDevice = v1::PairDeviceRequest { code: Secret }
    DeviceToken = v1::DeviceToken { token: Secret }
    ListDevices = v1::ListDevicesRequest {}
    RevokeDevice = v1::RevokeDeviceRequest { name: String }
    TestNotifications = v1::TestNotificationsRequest {}
}

answers! {
    Device = v1::Device { name: Label, may_start: bool, paired: bool, added_at: Timestamp }
    Devices = v1::Devices { devices: Vec<Device> }

    DeviceCode = v1::DeviceCode {
        #[serde(flatten)]
        device: Device,
        code: Secret,
        url: Secret,
        expires_at: Timestamp,
    }

    NotificationResults = v1::NotificationResults { channels: Vec<NotificationResult> }
    NotificationResult = v1::NotificationResult { channel: Channel, error: Option<Error> }
}

words! {
    /// A way to notify the owner, by its key in the config.
    Channel, "a channel" {
        Command = "command",
        Ntfy = "ntfy",
        Desktop = "desktop",
    }
}
