//! A moment, taken from whatever type a database row holds.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::{DateTime, Datelike, NaiveDateTime, SecondsFormat, TimeZone, Utc};
use serde::{Serialize, Serializer};

use crate::invalid::Invalid;
use crate::text::excerpt;

/// How far another machine's clock may run ahead of ours.
const CLOCK_SKEW: Duration = Duration::from_hours(1);

/// A moment in time. You rarely name this type: pass anything that converts into it.
///
/// | From | Read as |
/// |---|---|
/// | `SystemTime`, chrono's `DateTime` | itself |
/// | `i64` | Unix seconds |
/// | text | Unix seconds, RFC 3339, or SQL's `2027-01-04 12:00:00`, in UTC unless it has an offset |
/// | chrono's `NaiveDateTime` | UTC |
/// | `time::OffsetDateTime`, `time::PrimitiveDateTime` (feature `time`) | itself; UTC |
/// | `jiff::Timestamp` (feature `jiff`) | itself |
///
/// A value that cannot be read is reported where it is used. In a body it is written as RFC 3339 in
/// whole seconds, so that a database that rounds fractions does not change the bytes.
#[derive(Clone, Debug)]
pub struct Timestamp(Result<DateTime<Utc>, Invalid>);

impl Timestamp {
    pub(crate) fn read(self) -> Result<SystemTime, Invalid> {
        self.0.map(SystemTime::from)
    }

    /// Reads the time from which `what` has been in use. One that is far ahead would hide its real age.
    pub(crate) fn read_past(self, what: &str) -> Result<SystemTime, Invalid> {
        let (since, now) = (self.read()?, SystemTime::now());
        match since.duration_since(now) {
            Ok(ahead) if ahead > CLOCK_SKEW => Err(Invalid::Time(format!(
                "{what} is said to be in use from {} minutes in the future; check the time zone and the unit",
                ahead.as_secs() / 60
            ))),
            _ => Ok(since.min(now)),
        }
    }

    fn out_of_range() -> Self {
        Self(Err(Invalid::Time("it is not between the years 1970 and 9999".into())))
    }
}

impl From<i64> for Timestamp {
    fn from(seconds: i64) -> Self {
        let moment =
            DateTime::from_timestamp(seconds, 0).filter(|moment| (1970..=9999).contains(&moment.year()));
        Self(moment.ok_or_else(|| {
            Invalid::Time(format!(
                "{seconds} is not a time in Unix seconds; if it counts milliseconds, divide it by 1000"
            ))
        }))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(moment: SystemTime) -> Self {
        let seconds =
            moment.duration_since(UNIX_EPOCH).ok().and_then(|since| i64::try_from(since.as_secs()).ok());
        // Checked first, since chrono panics on a time that it cannot hold.
        match Self::from(seconds.unwrap_or(-1)).0 {
            Ok(_) => Self(Ok(moment.into())),
            Err(_) => Self::out_of_range(),
        }
    }
}

impl<Zone: TimeZone> From<DateTime<Zone>> for Timestamp {
    fn from(moment: DateTime<Zone>) -> Self {
        SystemTime::from(moment).into()
    }
}

impl From<NaiveDateTime> for Timestamp {
    fn from(moment: NaiveDateTime) -> Self {
        moment.and_utc().into()
    }
}

impl From<&str> for Timestamp {
    fn from(text: &str) -> Self {
        if let Ok(seconds) = text.trim().parse::<i64>() {
            return seconds.into();
        }
        // chrono prints the zone as ` UTC`, and time prints it with seconds.
        let upper = text.trim().to_ascii_uppercase();
        let zoned = upper
            .strip_suffix(":00")
            .filter(|rest| rest.matches(':').count() == 3 && rest.contains(" +") | rest.contains(" -"));
        let spaced = zoned
            .unwrap_or(upper.trim_end_matches(" UTC"))
            .replacen('T', " ", 1)
            .replace(" +", "+")
            .replace(" -", "-");
        let with_offset = DateTime::parse_from_str(&spaced, "%F %T%.f%#z").map(Self::from);
        with_offset
            .or_else(|_| NaiveDateTime::parse_from_str(&spaced, "%F %T%.f").map(Self::from))
            .unwrap_or_else(|_| {
                Self(Err(Invalid::Time(format!(
                    "\"{}\" is not a time like 2027-01-04T12:00:00Z",
                    excerpt(text)
                ))))
            })
    }
}

impl From<&String> for Timestamp {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<String> for Timestamp {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

#[cfg(feature = "time")]
impl From<time::OffsetDateTime> for Timestamp {
    fn from(moment: time::OffsetDateTime) -> Self {
        SystemTime::from(moment).into()
    }
}

#[cfg(feature = "time")]
impl From<time::PrimitiveDateTime> for Timestamp {
    fn from(moment: time::PrimitiveDateTime) -> Self {
        moment.assume_utc().into()
    }
}

#[cfg(feature = "jiff")]
impl From<jiff::Timestamp> for Timestamp {
    fn from(moment: jiff::Timestamp) -> Self {
        SystemTime::try_from(moment).map_or_else(|_| Self::out_of_range(), Self::from)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let moment = self.0.as_ref().map_err(serde::ser::Error::custom)?;
        serializer.serialize_str(&moment.to_rfc3339_opts(SecondsFormat::Secs, true))
    }
}
