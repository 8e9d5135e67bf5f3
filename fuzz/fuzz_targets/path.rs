//! Any path or parameter: what is accepted stays below the base URL, and survives being stored.
#![no_main]

use std::sync::LazyLock;

use onceward::{Operation, Path, unplug};
use onceward_fuzz::{answer, answered, check_storage};

static CLIENT: LazyLock<unplug::Client> =
    LazyLock::new(|| answered(unplug::Client::builder(), answer(200, "", b"{}")).build().unwrap());

fn segments(operation: &Operation) -> usize {
    check_storage(operation);
    let url = url::Url::parse(&format!("http://127.0.0.1/gw/v1{}", operation.path())).unwrap();
    assert!(url.path().starts_with("/gw/v1/") && url.fragment().is_none());
    let segments = url.path().matches('/').count() - 2;
    assert_eq!(segments, operation.path().split('?').next().unwrap().matches('/').count());
    segments
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(operation) = CLIENT.post(text, &()).freeze() {
        segments(&operation);
    }
    if let Ok(operation) = CLIENT.post(Path::new("/a/{id}/b").param(text), &()).freeze() {
        assert_eq!(segments(&operation), 3);
    }
});
