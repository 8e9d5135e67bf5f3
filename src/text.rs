//! Text from outside.

/// The start of outside text, made safe for one line of a log.
pub(crate) fn excerpt(text: &str) -> String {
    const LONGEST: usize = 200;
    let mut chars = text.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    let start: String = chars.by_ref().take(LONGEST).collect();
    if chars.next().is_some() { start + "…" } else { start }
}

/// Why text cannot serve as a name that is stored and compared, if it cannot.
pub(crate) fn fault_in_name(name: &str) -> Option<&'static str> {
    if name.is_empty() || name.len() > 255 {
        Some("must have 1 to 255 bytes")
    } else if name.contains(char::is_control) || name.trim() != name {
        Some("has a control character or a space at an end, and so would name something else")
    } else {
        None
    }
}
