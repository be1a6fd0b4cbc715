//! Pairing the owner's phones with the console, and revoking them.

use std::time::Duration;

use envlink_api::{
    AddDevice, Device, DeviceCode, DeviceToken, Devices, ListDevices, PairDevice, RevokeDevice,
};
use envlink_crypto::{fingerprint, new_secret, random};
use envlink_policy::text::quoted;
use envlink_policy::{Action, Actor, Code, Error, Label};
use envlink_store::DeviceRecord;
use jiff::Timestamp;

use crate::audit::{self, About};
use crate::failure::{Result, refuse};
use crate::txn::Txn;

const CODE_LIFE: Duration = Duration::from_mins(10);
/// How many wrong codes end all that are open. With 40 bits to a code, guessing is hopeless.
const GUESSES: u32 = 5;
/// Without 0, 1, I and O, which are mistaken for each other.
const ALPHABET: &[u8; 32] = b"23456789ABCDEFGHJKLMNPQRSTUVWXYZ";

pub fn add(txn: &mut Txn<'_>, actor: &Actor, request: &AddDevice) -> Result<DeviceCode> {
    let owner = actor.owner("add a device")?;
    let Some(origin) = &txn.settings.public_url else {
        let help = "set `public_url` under [console] in the config, and restart the node";
        return refuse(Error::invalid("this node serves no console for devices").help(help));
    };
    let name = free_name(txn, request.name.as_ref())?;
    let letters =
        random::<8>()?.map(|byte| char::from(ALPHABET[usize::from(byte) % ALPHABET.len()]));
    let plain = String::from_iter(letters);
    let record = DeviceRecord {
        name,
        may_start: request.may_start,
        added_at: txn.now,
        secret_hash: fingerprint(&plain),
        guesses_left: Some(GUESSES),
    };
    txn.db.devices.put(&owner, &record)?;
    let starts = if record.may_start { ", which may start tasks" } else { "" };
    let what = format!("made a code for the device \"{}\"{starts}", record.name);
    audit::record(txn, actor, Action::Invited, About::default(), what)?;
    Ok(DeviceCode {
        code: format!("{}-{}", &plain[..4], &plain[4..]).into(),
        url: format!("{origin}/#key={plain}").into(),
        expires_at: txn.now + CODE_LIFE,
        device: view(record),
    })
}

/// The inner error is a wrong code, which has to be counted.
pub fn pair(
    txn: &mut Txn<'_>,
    actor: &Actor,
    request: &PairDevice,
) -> Result<Result<DeviceToken, Error>> {
    let owner = actor.owner("pair a device")?;
    let typed = request.code.expose().to_uppercase();
    let hash = fingerprint(typed.replace(|c: char| !c.is_alphanumeric(), ""));
    let mut open = txn.db.devices.all()?;
    open.retain(|record| has_open_code(record, txn.now));

    if let Some(record) = open.iter().find(|record| record.secret_hash == hash) {
        let (token, secret_hash) =
            new_secret().map(|token| (token.clone(), fingerprint(token.expose())))?;
        txn.db
            .devices
            .put(&owner, &DeviceRecord { secret_hash, guesses_left: None, ..record.clone() })?;
        let device = Actor::Device { name: record.name.clone(), may_start: record.may_start };
        audit::record(
            txn,
            &device,
            Action::Paired,
            About::default(),
            "paired with the console".into(),
        )?;
        return Ok(Ok(DeviceToken { token }));
    }
    for record in open {
        let guesses_left = record.guesses_left.map(|left| left - 1);
        if guesses_left == Some(0) {
            let what = format!(
                "gave {GUESSES} wrong codes, so the code for \"{}\" no longer works",
                record.name
            );
            let about = About { code: Some(Code::PairingRejected), ..About::default() };
            audit::record_as(txn, "a browser".into(), Action::Refused, about, what)?;
        }
        txn.db.devices.put(&owner, &DeviceRecord { guesses_left, ..record })?;
    }
    Ok(Err(Error::new(Code::PairingRejected, "that code is wrong, has been used or has expired")
        .help("check it, or run `envlink device add` for a new one")))
}

pub fn list(txn: &Txn<'_>, actor: &Actor, _: &ListDevices) -> Result<Devices> {
    actor.owner("list the devices")?;
    Ok(Devices { devices: current(txn)?.into_iter().map(view).collect() })
}

/// Its open pages end with the entry in the audit log, for which they authenticate again.
pub fn revoke(txn: &mut Txn<'_>, actor: &Actor, request: &RevokeDevice) -> Result<Device> {
    actor.owner("revoke a device")?;
    let Some(record) = current(txn)?.into_iter().find(|record| is_named(record, &request.name))
    else {
        let error =
            Error::new(Code::LinkNotFound, format!("there is no device {}", quoted(&request.name)));
        return refuse(error.help("`envlink device list` shows them"));
    };
    txn.db.devices.remove(&record.name)?;
    let what = format!("revoked the device \"{}\"", record.name);
    audit::record(txn, actor, Action::Revoked, About::default(), what).map(|()| view(record))
}

/// The caller, if it is a device.
pub(crate) fn of(txn: &Txn<'_>, actor: &Actor) -> Result<Option<Device>> {
    let Actor::Device { name, .. } = actor else { return Ok(None) };
    Ok(current(txn)?.into_iter().find(|record| record.name == *name).map(view))
}

/// A device that has not paired gives way to a new one that is given its name.
fn free_name(txn: &Txn<'_>, chosen: Option<&Label>) -> Result<Label> {
    let all = current(txn)?;
    let is_free = |name: &Label| {
        !all.iter().any(|own| own.guesses_left.is_none() && is_named(own, name.as_str()))
    };
    let usual = Label::suggest("phone");
    let mut numbered =
        std::iter::once(usual.clone()).chain((2..).map(|number| usual.numbered(number)));
    match chosen {
        Some(name) if !is_free(name) => refuse(
            Error::new(Code::RequestConflict, format!("there is already a device \"{name}\""))
                .help(format!("choose another name, or run `envlink device revoke {name}` first")),
        ),
        Some(name) => Ok(name.clone()),
        None => Ok(numbered
            .find(|name| !all.iter().any(|own| is_named(own, name.as_str())))
            .unwrap_or(usual.clone())),
    }
}

/// Those that have paired, or still can.
fn current(txn: &Txn<'_>) -> Result<Vec<DeviceRecord>> {
    let mut all = txn.db.devices.all()?;
    all.retain(|record| record.guesses_left.is_none() || has_open_code(record, txn.now));
    Ok(all)
}

fn has_open_code(record: &DeviceRecord, now: Timestamp) -> bool {
    record.guesses_left.is_some_and(|left| left > 0) && now < record.added_at + CODE_LIFE
}

fn is_named(record: &DeviceRecord, typed: &str) -> bool {
    record.name.as_str().eq_ignore_ascii_case(typed.trim())
}

fn view(DeviceRecord { name, may_start, added_at, guesses_left, .. }: DeviceRecord) -> Device {
    Device { name, may_start, paired: guesses_left.is_none(), added_at }
}
