//! Names that last as long as the process.

use std::collections::BTreeSet;
use std::sync::Mutex;

use crate::sync::lock;

/// Keeps one copy of each dialect's name and path template, so that events and metrics can borrow them for good.
pub(super) fn intern(text: &str) -> &'static str {
    static KNOWN: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut known = lock(&KNOWN);
    known.get(text).copied().unwrap_or_else(|| {
        let kept = &*String::from(text).leak();
        known.insert(kept);
        kept
    })
}
