//! Spares PostgreSQL from planning a worker's statements again and again behind a pooler.
//!
//! A pooler lends each transaction any of its connections, so the driver cannot know what is prepared there. But a
//! transaction can ask, and use SQL's own `PREPARE` and `EXECUTE`.

use super::parameter::Parameter;
use crate::fingerprint::fingerprint;

/// Fails where a pooler refuses these commands.
pub(super) const PROBE: &str = "PREPARE oncewardprobe AS SELECT 1; DEALLOCATE oncewardprobe";
/// What [`Plans::new`] takes.
pub(super) const LIST: &str = "(SELECT string_agg(name, ' ') FROM pg_prepared_statements WHERE from_sql)";

/// With more values than this, planning is a small part of the work.
const MOST_VALUES: usize = 256;
/// The most statements that we leave on one of the pooler's connections.
const MOST_PLANS: usize = 64;
/// The columns that hold only text which we have made up.
const OWN_TEXT: [&str; 2] = ["lane", "flow"];

/// The statements that a transaction's connection has prepared.
pub(super) struct Plans(Vec<String>);

impl Plans {
    pub fn new(listed: &str) -> Self {
        Self(listed.split(' ').filter(|name| name.starts_with("onceward")).map(Into::into).collect())
    }

    /// A script that runs `sql` with these `cells`, or with an array of them for each of its `columns`.
    /// `None` if they must be bound instead.
    pub fn script(&mut self, sql: &str, cells: &[Parameter<'_>], columns: Option<&[&str]>) -> Option<String> {
        let named =
            |(at, cell): (usize, _)| literal(cell, columns.map(|columns| columns[at % columns.len()]));
        let literals = (cells.len() <= MOST_VALUES).then(|| cells.iter().enumerate().map(named))?;
        let (kinds, literals): (Vec<_>, Vec<_>) = literals.collect::<Option<_>>()?;
        let column = |at: usize, width| literals[at..].iter().step_by(width).cloned().collect::<Vec<_>>();
        let array = |at, width| {
            (format!("{}[]", kinds[at]), format!("ARRAY[{}]::{}[]", column(at, width).join(","), kinds[at]))
        };
        let (types, values): (Vec<_>, Vec<_>) = match columns.map(<[_]>::len) {
            Some(width) => (0..width).map(|at| array(at, width)).unzip(),
            None => kinds.iter().map(|kind| kind.to_string()).zip(literals.clone()).unzip(),
        };
        let [types, values] = [types, values]
            .map(|list| if list.is_empty() { String::new() } else { format!("({})", list.join(",")) });

        let name = format!("onceward{:016x}", fingerprint(&[sql, &types]));
        let execute = format!("EXECUTE {name}{values}");
        if self.0.contains(&name) {
            return Some(execute);
        }
        (self.0.len() < MOST_PLANS).then(|| {
            self.0.push(name.clone());
            format!("PREPARE {name}{types} AS {sql}; {execute}")
        })
    }
}

/// A value's type and its SQL, if it is a number or text of our own. `EXECUTE` binds nothing, and the server shows
/// and logs a statement's text, so nothing that a user or a provider wrote may pass.
fn literal(cell: &Parameter<'_>, column: Option<&str>) -> Option<(&'static str, String)> {
    let is_ours = |text: &str| match column {
        Some(column) => OWN_TEXT.contains(&column) && !text.contains(['\'', '\\']),
        None => serde_json::from_str::<Vec<i64>>(text).is_ok(),
    };
    match *cell {
        Parameter::Integer(number) => {
            Some(("bigint", number.map_or("NULL".into(), |number| number.to_string())))
        }
        Parameter::Text(None) => Some(("text", "NULL".into())),
        Parameter::Text(Some(text)) => is_ours(text).then(|| ("text", format!("'{text}'"))),
        Parameter::Bytes(_) => None,
    }
}
