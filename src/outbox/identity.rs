//! What makes two writes the same one. These recipes are stored, so they never change.

use crate::dialect::Dialect;
use crate::fingerprint::digest;
use crate::operation::Request;
use crate::operation::path::split_query;

/// Equal for two keyed writes of a queue if the provider would take them for one.
pub(super) fn slot(queue: i64, dialect: &Dialect, request: &Request, per_endpoint: bool) -> Option<[u8; 16]> {
    let (queue, key) = (queue.to_be_bytes(), request.key.as_ref()?);
    let path = if per_endpoint { split_query(&request.path).0 } else { "" };
    let mut parts = vec![&queue[..], path.as_bytes(), key.as_str().as_bytes()];
    parts.extend(dialect.account_selector(&request.headers).into_iter().map(str::as_bytes));
    digest(&parts).first_chunk().copied()
}

/// Equal for two writes with the same method, path and body.
pub(super) fn content(request: &Request) -> [u8; 32] {
    digest(&[request.method.as_str().as_bytes(), request.path.as_bytes(), &request.body])
}
