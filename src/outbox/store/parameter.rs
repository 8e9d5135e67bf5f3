//! Values on their way into a statement, and out of a row.

use sqlx::{ColumnIndex, Decode, Row};

/// A value to bind to a [`Statement`](crate::outbox::Statement). `None` is a null of that type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter<'a> {
    /// A `bigint`, or SQLite's `INTEGER`.
    Integer(Option<i64>),
    /// A `text`.
    Text(Option<&'a str>),
    /// A `bytea`, or SQLite's `BLOB`.
    Bytes(Option<&'a [u8]>),
}

impl From<i64> for Parameter<'_> {
    fn from(value: i64) -> Self {
        Self::Integer(Some(value))
    }
}

impl From<Option<i64>> for Parameter<'_> {
    fn from(value: Option<i64>) -> Self {
        Self::Integer(value)
    }
}

impl From<bool> for Parameter<'_> {
    fn from(value: bool) -> Self {
        i64::from(value).into()
    }
}

impl<'a> From<&'a Option<String>> for Parameter<'a> {
    fn from(value: &'a Option<String>) -> Self {
        Self::Text(value.as_deref())
    }
}

impl<'a> From<&'a str> for Parameter<'a> {
    fn from(value: &'a str) -> Self {
        Self::Text(Some(value))
    }
}

impl<'a> From<&'a [u8]> for Parameter<'a> {
    fn from(value: &'a [u8]) -> Self {
        Self::Bytes(Some(value))
    }
}

pub trait Columns {
    fn int(&self, column: usize) -> Result<Option<i64>, sqlx::Error>;
    fn text(&self, column: usize) -> Result<Option<&str>, sqlx::Error>;
    fn blob(&self, column: usize) -> Result<Option<Vec<u8>>, sqlx::Error>;

    /// A column that is never null.
    fn number(&self, column: usize) -> Result<i64, sqlx::Error> {
        self.int(column).map(Option::unwrap_or_default)
    }

    fn string(&self, column: usize) -> Result<Option<String>, sqlx::Error> {
        Ok(self.text(column)?.map(str::to_owned))
    }
}

impl<R: Row> Columns for R
where
    usize: ColumnIndex<R>,
    for<'r> i64: Decode<'r, R::Database>,
    for<'r> &'r str: Decode<'r, R::Database>,
    for<'r> Vec<u8>: Decode<'r, R::Database>,
{
    fn int(&self, column: usize) -> Result<Option<i64>, sqlx::Error> {
        self.try_get_unchecked(column)
    }

    fn text(&self, column: usize) -> Result<Option<&str>, sqlx::Error> {
        self.try_get_unchecked(column)
    }

    fn blob(&self, column: usize) -> Result<Option<Vec<u8>>, sqlx::Error> {
        self.try_get_unchecked(column)
    }
}
