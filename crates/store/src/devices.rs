//! The owner's phones.

use envlink_policy::{Label, OwnerPermit};
use jiff::Timestamp;

use crate::Result;
use crate::record::{Json, decode};
use crate::sql::{Sql, parsed};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeviceRecord {
    pub name: Label,
    pub may_start: bool,
    pub added_at: Timestamp,
    /// The hash of its code until that is used, and then the hash of its token.
    pub secret_hash: String,
    /// How many more wrong guesses are allowed before its code stops working. `None` once the code is used.
    pub guesses_left: Option<u32>,
}

pub struct Devices<'a>(pub(crate) &'a Sql);

impl Devices<'_> {
    pub fn all(&self) -> Result<Vec<DeviceRecord>> {
        let sql = "SELECT name, record FROM devices ORDER BY name";
        self.0.rows(sql, (), |row| decode(row, 1, (parsed(row, 0)?,)))
    }

    pub fn put(&self, _owner: &OwnerPermit, device: &DeviceRecord) -> Result<()> {
        let sql = "REPLACE INTO devices (name, record) VALUES (?, ?)";
        self.0.write(sql, (device.name.as_str(), Json(device)))
    }

    pub fn remove(&self, name: &Label) -> Result<()> {
        self.0.write("DELETE FROM devices WHERE name = ?", [name.as_str()])
    }
}
