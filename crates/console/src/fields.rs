//! The fields of a form or of an address.

use std::str::FromStr;

use envlink_policy::{Error, Result};

#[derive(Debug, Default)]
pub(crate) struct Fields(Vec<(String, String)>);

impl Fields {
    pub(crate) fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    pub(crate) fn without(&self, names: &[&str]) -> Self {
        Self(self.0.iter().filter(|(name, _)| !names.contains(&name.as_str())).cloned().collect())
    }

    /// Every value of a field that is not blank.
    pub(crate) fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let named = self.0.iter().filter(move |(own, _)| own == name);
        named.map(|(_, value)| value.trim()).filter(|value| !value.is_empty())
    }

    pub(crate) fn get<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.all(name).next()
    }

    pub(crate) fn text(&self, name: &str) -> Option<String> {
        self.get(name).map(String::from)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub(crate) fn required(&self, name: &str) -> Result<String> {
        self.text(name).ok_or_else(|| Error::invalid(format!("the {name} is missing")))
    }

    pub(crate) fn parsed<T: FromStr<Err = Error>>(&self, name: &str) -> Result<Option<T>> {
        self.get(name).map(str::parse).transpose()
    }

    pub(crate) fn list<T: FromStr<Err = Error>>(&self, name: &str) -> Result<Vec<T>> {
        self.all(name).map(str::parse).collect()
    }

    /// The words of a field, with commas or spaces between them.
    pub(crate) fn words(&self, name: &str) -> Vec<String> {
        let words = self.all(name).flat_map(|value| value.split([',', ' ']));
        words.filter(|word| !word.is_empty()).map(String::from).collect()
    }
}

/// The address of a view, with those of the fields that have a value.
pub(crate) fn address<'a>(
    path: &str,
    fields: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
) -> String {
    let given = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
    match form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish() {
        query if query.is_empty() => format!("#{path}"),
        query => format!("#{path}?{query}"),
    }
}
