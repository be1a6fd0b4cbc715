//! `device`.

use envlink_api::{AddDevice, Device as Paired, DeviceCode, Devices, ListDevices, RevokeDevice};
use envlink_client::Client;
use envlink_policy::{Label, Result};
use qrcode::QrCode;
use qrcode::render::unicode::Dense1x2;

use crate::output::{self, Exit, Output};
use crate::table::{table, when};

#[derive(Debug, clap::Subcommand)]
#[command(after_help = "Example:\n  envlink device add pixel")]
pub(crate) enum Device {
    /// Print a single-use QR code and short code for pairing a phone
    #[command(
        after_help = "Example:\n  envlink device add pixel\n\nIt needs `public_url` under [console] in the config."
    )]
    Add {
        /// The device's name in lists and the audit log [default: phone]
        name: Option<Label>,
        /// Also let it start tasks, send commands, proceed from a plan, fetch and apply
        #[arg(long)]
        start: bool,
    },
    /// List the devices
    #[command(after_help = "Example:\n  envlink device list")]
    List,
    /// Revoke a device's access, and disconnect its open pages
    #[command(after_help = "Example:\n  envlink device revoke pixel")]
    Revoke {
        /// The device's name
        name: String,
    },
}

impl Device {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        match self {
            Self::Add { name, start } => {
                let added = client.call(AddDevice { name, may_start: start }).await?;
                if let Some(code) =
                    QrCode::new(added.url.expose()).ok().filter(|_| !output.is_json())
                {
                    output::picture(&code.render::<Dense1x2>().build())?;
                }
                output.result(&added, instructions)
            }
            Self::List => output.result(&client.call(ListDevices {}).await?, list),
            Self::Revoke { name } => output
                .result(&client.call(RevokeDevice { name }).await?, |device| {
                    format!("Revoked the device \"{}\".", device.name)
                }),
        }
    }
}

fn instructions(DeviceCode { device, code, url, expires_at }: &DeviceCode) -> String {
    let origin = url.expose().split('#').next().unwrap_or_default();
    format!(
        "Scan this, or open {origin} and type the code {}\nIt works once, and expires {}.\n\"{}\" may {}.",
        code.expose(),
        when(*expires_at),
        device.name,
        rights(device),
    )
}

fn list(Devices { devices }: &Devices) -> String {
    let rows = devices.iter().map(|device| {
        let status = if device.paired { "paired" } else { "not paired yet" };
        [device.name.to_string(), status.into(), when(device.added_at), rights(device).into()]
    });
    table(["DEVICE", "STATUS", "ADDED", "MAY"], rows, "No devices. `envlink device add` pairs one.")
}

fn rights(device: &Paired) -> &'static str {
    match device.may_start {
        true => "read, answer, approve, send, stop, start tasks and apply",
        false => "read, answer, approve, send to agents and stop",
    }
}
