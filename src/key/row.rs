//! Keys in sqlx queries and rows.

use chrono::DateTime;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::{ColumnIndex, Database, Decode, Encode, Row, Type, TypeInfo, ValueRef};
use uuid::Uuid;

use super::IdempotencyKey;
use crate::timestamp::Timestamp;

/// PostgreSQL counts time from the year 2000.
const POSTGRES_EPOCH_MICROS: i64 = 946_684_800_000_000;

impl IdempotencyKey {
    /// Reads a [`stored`](Self::stored) key and its age from two columns of a row.
    ///
    /// The key's column holds text or a UUID. The time's holds a timestamp, text or Unix seconds.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(pool: sqlx::SqlitePool) -> Result<(), sqlx::Error> {
    /// let row = sqlx::query("SELECT key, created_at FROM refunds WHERE id = 7").fetch_one(&pool).await?;
    /// let key = onceward::IdempotencyKey::from_row(&row, "key", "created_at")?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If a column is missing, null or of another type, or if `stored` refuses the values.
    pub fn from_row<R>(row: &R, key_column: &str, since_column: &str) -> Result<Self, sqlx::Error>
    where
        R: Row,
        for<'a> &'a str: ColumnIndex<R>,
        for<'r> i64: Decode<'r, R::Database>,
        for<'r> String: Decode<'r, R::Database>,
        for<'r> Vec<u8>: Decode<'r, R::Database>,
    {
        let unreadable = |column: &str, source: BoxDynError| sqlx::Error::ColumnDecode {
            index: column.to_owned(),
            source,
        };
        let type_of = |column: &str| match row.try_get_raw(column)? {
            value if value.is_null() => Err(unreadable(column, "it is null".into())),
            value => Ok(value.type_info().name().to_owned()),
        };
        let wrong_type =
            |column, name| unreadable(column, format!("its type, {name}, is not supported").into());

        let text: String = match type_of(key_column)?.as_str() {
            "UUID" | "BLOB" => Uuid::from_slice(&row.try_get_unchecked::<Vec<u8>, _>(key_column)?)
                .map_err(|error| unreadable(key_column, error.into()))?
                .to_string(),
            "TEXT" | "VARCHAR" | "CHAR" => row.try_get_unchecked(key_column)?,
            other => return Err(wrong_type(key_column, other.to_owned())),
        };
        let since = match type_of(since_column)?.as_str() {
            "TIMESTAMPTZ" | "TIMESTAMP" => {
                let micros =
                    row.try_get_unchecked::<i64, _>(since_column)?.saturating_add(POSTGRES_EPOCH_MICROS);
                let moment = DateTime::from_timestamp_micros(micros);
                Timestamp::from(moment.ok_or_else(|| unreadable(since_column, "it is out of range".into()))?)
            }
            "INTEGER" | "INT4" | "INT8" => row.try_get_unchecked::<i64, _>(since_column)?.into(),
            "TEXT" | "VARCHAR" => row.try_get_unchecked::<String, _>(since_column)?.into(),
            other => return Err(wrong_type(since_column, other.to_owned())),
        };
        let key = Self::new(text).map_err(|error| unreadable(key_column, error.into()))?;
        key.in_use_since(since).map_err(|error| unreadable(since_column, error.into()))
    }
}

impl<DB: Database> Type<DB> for IdempotencyKey
where
    String: Type<DB>,
{
    fn type_info() -> DB::TypeInfo {
        String::type_info()
    }

    fn compatible(other: &DB::TypeInfo) -> bool {
        String::compatible(other)
    }
}

/// A key binds as text. It has no `Decode`, since one column cannot give its age too.
///
/// Except on SQLite, binding fails for a UUID that is not in lower case with four hyphens, since a `uuid`
/// column would give it back as another key. For a text column, bind [`as_str`](IdempotencyKey::as_str).
impl<'q, DB: Database> Encode<'q, DB> for IdempotencyKey
where
    String: Encode<'q, DB>,
{
    fn encode_by_ref(&self, buffer: &mut DB::ArgumentBuffer) -> Result<IsNull, BoxDynError> {
        if DB::NAME != "SQLite" && would_be_respelt(self.as_str()) {
            return Err(format!(
                "a uuid column would not give the key {self} back as it is, and the write would run again; \
                bind `key.as_str()` to a text column, or make new keys in lower case with hyphens"
            )
            .into());
        }
        self.as_str().to_owned().encode(buffer)
    }
}

/// Whether a database would take the text for a UUID, and print that another way.
fn would_be_respelt(text: &str) -> bool {
    let digits = text.strip_circumfix("{", "}").unwrap_or(text).replace('-', "");
    Uuid::try_parse(&digits).is_ok_and(|uuid| uuid.to_string() != text)
}
