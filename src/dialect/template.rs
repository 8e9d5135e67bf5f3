//! Path templates, such as `/orders/{id}/refunds`.

use percent_encoding::percent_decode_str;

/// Whether a template is well formed.
pub(super) fn is_valid(template: &str) -> bool {
    let misspelt = |segment: &str| {
        let (before, after) = around_parameter(segment).unwrap_or((segment, ""));
        segment.starts_with([':', '<'])
            || segment.contains(['*', '?'])
            || [before, after].concat().contains(['{', '}'])
    };
    template.starts_with('/') && !template.split('/').any(misspelt)
}

/// Puts templates that match fewer paths first: literal paths, then those with more around their parameters.
pub(super) fn breadth(template: &str) -> (usize, usize) {
    let bare = segments(template).filter(|segment| around_parameter(segment) == Some(("", "")));
    (template.matches('{').count(), bare.count())
}

/// If `path` fits the template, give or take letter case, escapes and a last slash, spells it as that does.
///
/// The provider might route the other spellings here too, or keep their keys apart, or both.
pub(super) fn spell(template: &str, path: &str) -> Option<String> {
    let count = segments(template).count();
    // A colon in the last segment starts the name of another action, as in `/jobs/7:cancel`.
    let colons = |path| segments(path).last().map_or(0, |last| last.matches(':').count());
    let mut spelt = (segments(path).count() == count && colons(path) == colons(template))
        .then_some(())
        .and_then(|()| spell_start(template, path))?;
    spelt.extend(template.ends_with('/').then_some('/'));
    Some(spelt)
}

/// As [`spell`], for as much of the path as the template has.
pub(super) fn spell_start(template: &str, path: &str) -> Option<String> {
    let (mut given, mut spelt) = (segments(path), String::new());
    for listed in segments(template) {
        let given = given.next()?;
        match around_parameter(listed) {
            Some((before, after)) => {
                let value = given.get(before.len()..given.len().checked_sub(after.len())?)?;
                let fits = given[..before.len()].eq_ignore_ascii_case(before)
                    && given[before.len() + value.len()..].eq_ignore_ascii_case(after);
                (fits && !value.is_empty()).then(|| spelt.extend(["/", before, value, after]))?;
            }
            None => {
                let decoded = percent_decode_str(given).map(|byte| byte.to_ascii_lowercase());
                decoded
                    .eq(listed.bytes().map(|byte| byte.to_ascii_lowercase()))
                    .then(|| spelt.extend(["/", listed]))?;
            }
        }
    }
    Some(spelt)
}

/// The text before and after a segment's `{name}`, if it has one.
fn around_parameter(segment: &str) -> Option<(&str, &str)> {
    let (before, rest) = segment.split_once('{')?;
    Some((before, rest.split_once('}')?.1))
}

fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|segment| !segment.is_empty())
}
