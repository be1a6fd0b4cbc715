//! How a value is written as JSON. The store has its own trait for it, so that nothing outside this crate
//! can change the format.
//!
//! A record has exactly the fields that `record_types` lists for it, in that order. One that is unknown or missing,
//! even an optional one, makes the record unreadable.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use envlink_policy::{Ceiling, Ceilings, Secret};
use jiff::Timestamp;
use rusqlite::Row;
use rusqlite::types::{ToSql, ToSqlOutput};
use serde::de::{Error, MapAccess};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::sql::{text, unreadable};

pub(crate) trait Record: Sized {
    /// The fields that are stored elsewhere: in columns, or in another table.
    type Rest;

    fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error>;
    fn read<'de, D: Deserializer<'de>>(from: D, rest: Self::Rest) -> Result<Self, D::Error>;
}

/// A value in its stored form.
pub(crate) struct Json<T>(pub(crate) T);

impl<T: Record> Serialize for Json<&T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0.write(to)
    }
}

impl<'de, T: Record<Rest: Default>> Deserialize<'de> for Json<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        T::read(from, Default::default()).map(Self)
    }
}

impl<T: Record> ToSql for Json<&T> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        encode(self.0).map(Into::into)
    }
}

pub(crate) fn encode(value: &impl Record) -> rusqlite::Result<String> {
    // Room for nearly every record, which then needs no second allocation.
    let mut text = Vec::with_capacity(1_000);
    serde_json::to_writer(&mut text, &Json(value))
        .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
    String::from_utf8(text).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

pub(crate) fn decode<T: Record>(row: &Row<'_>, column: usize, rest: T::Rest) -> crate::Result<T> {
    let mut json = serde_json::Deserializer::from_str(text(row, column)?);
    let value = T::read(&mut json, rest).and_then(|value| json.end().map(|()| value));
    value.map_err(unreadable)
}

/// Fails unless the next field is `expected`. `None` is the end of the record.
pub(crate) fn expect<'de, M: MapAccess<'de>>(
    map: &mut M,
    expected: Option<&'static str>,
) -> Result<(), M::Error> {
    match (map.next_key::<&str>()?, expected) {
        (found, _) if found == expected => Ok(()),
        (Some(found), _) => Err(Error::custom(format!("unexpected field `{found}`"))),
        (None, missing) => Err(Error::missing_field(missing.unwrap_or_default())),
    }
}

pub(crate) fn field<'de, M: MapAccess<'de>, T: Record<Rest: Default>>(
    map: &mut M,
    name: &'static str,
) -> Result<T, M::Error> {
    expect(map, Some(name))?;
    map.next_value().map(|Json(value)| value)
}

/// Types that are stored as another, which serde knows. The brackets have the type's parameters.
macro_rules! stored_as {
    ($([$($inner:ident),*] $type:ty => $stored:ty: |$value:ident, $to:ident| $write:expr, $read:expr;)+) => {$(
        impl<$($inner: Record<Rest: Default>),*> Record for $type {
            type Rest = ();

            fn write<S: Serializer>(&self, $to: S) -> Result<S::Ok, S::Error> {
                let $value = self;
                $write
            }

            fn read<'de, D: Deserializer<'de>>(from: D, (): ()) -> Result<Self, D::Error> {
                let read: fn($stored) -> Result<Self, D::Error> = $read;
                read(Deserialize::deserialize(from)?)
            }
        }
    )+};
}
pub(crate) use stored_as;

macro_rules! as_they_are {
    ($($type:ty),+) => { stored_as!($([] $type => Self: |value, to| value.serialize(to), Ok;)+); };
}

as_they_are!(bool, i32, u16, u32, u64, usize, NonZeroU32, String, PathBuf, BTreeSet<String>, BTreeMap<String, bool>, VecDeque<u64>);

stored_as! {
    [T] Option<T> => Option<Json<T>>:
        |value, to| value.as_ref().map(Json).serialize(to), |value| Ok(value.map(|json| json.0));
    [T] Box<T> => Json<T>: |value, to| T::write(value, to), |json| Ok(Box::new(json.0));
    [T] Vec<T> => Vec<Json<T>>:
        |list, to| to.collect_seq(list.iter().map(Json)), |list| Ok(list.into_iter().map(|json| json.0).collect());
    [A, B] (A, B) => (Json<A>, Json<B>):
        |pair, to| (Json(&pair.0), Json(&pair.1)).serialize(to), |(a, b)| Ok((a.0, b.0));
    [] Ceilings => Json<Vec<Ceiling>>: |all, to| Vec::from(all.clone()).write(to), |json| Ok(json.0.into());
    [] Secret => String: |secret, to| to.serialize_str(secret.expose()), |text| Ok(text.into());
    [] Timestamp => (i64, i32):
        |time, to| (time.as_second(), time.subsec_nanosecond()).serialize(to),
        |(seconds, nanos)| Self::new(seconds, nanos).map_err(Error::custom);
    [] Duration => (u64, u32):
        |length, to| (length.as_secs(), length.subsec_nanos()).serialize(to),
        |(seconds, nanos)| Ok(Self::from_secs(seconds).saturating_add(Self::from_nanos(nanos.into())));
}
