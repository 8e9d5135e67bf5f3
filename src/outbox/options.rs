//! How an outbox is opened.

use std::fmt;

use super::store::driver::Store;
use super::store::migrate::scripts;
use super::time::Clock;
use crate::invalid::Invalid;

/// Where the outbox's tables are, and who makes them.
///
/// ```
/// let options = onceward::outbox::Options::new().schema("jobs").verify_only();
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Options {
    schema: Option<String>,
    pub(super) verify_only: bool,
    pub(super) clock: Option<Clock>,
}

impl Options {
    /// The tables are in the connection's default schema, and are created or upgraded when the outbox is opened.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps the tables in this PostgreSQL schema. Its name has up to 63 letters, digits and underscores, and as in
    /// SQL, letter case does not matter.
    pub fn schema(self, name: &str) -> Self {
        Self { schema: Some(name.trim().to_ascii_lowercase()), ..self }
    }

    /// Creates and changes nothing, not even a missing SQLite file. Opening fails unless the tables are up to date.
    pub fn verify_only(self) -> Self {
        Self { verify_only: true, ..self }
    }

    /// Reads the time from a test's clock, in place of the database's and the system's.
    #[cfg(feature = "sandbox")]
    pub fn clock(self, now: impl Fn() -> std::time::SystemTime + Send + Sync + 'static) -> Self {
        Self { clock: Some(std::sync::Arc::new(now)), ..self }
    }

    /// The SQL that brings the tables to format 1, then to format 2, and so on, for your own migration tool.
    ///
    /// Run each script once, in a transaction. A schema must exist already.
    ///
    /// # Errors
    ///
    /// If the schema's name is malformed, or the database has no schemas.
    pub fn migrations<DB: Store>(&self) -> Result<Vec<String>, Invalid> {
        Ok(scripts::<DB>(self.checked_schema::<DB>()?))
    }

    pub(super) fn checked_schema<DB: Store>(&self) -> Result<Option<&str>, Invalid> {
        let is_plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        match self.schema.as_deref() {
            Some(_) if !DB::HAS_SCHEMAS => Err(Invalid::Setting(format!("{} has no schemas", DB::NAME))),
            Some(name) if !(1..=63).contains(&name.len()) || !is_plain(name) => Err(Invalid::Setting(
                "a schema's name must be 1 to 63 letters, digits and underscores".into(),
            )),
            schema => Ok(schema),
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { schema, verify_only, .. } = self;
        f.debug_struct("Options")
            .field("schema", schema)
            .field("verify_only", verify_only)
            .finish_non_exhaustive()
    }
}
