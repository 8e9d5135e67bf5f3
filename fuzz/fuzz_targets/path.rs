//! Any path or parameter: what is accepted stays below the base URL, and survives being stored.
#![no_main]

use onceward::{Operation, Path};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let client = onceward_fuzz::offline();
    let segments = |operation: &Operation| {
        let stored: Operation = serde_json::from_str(&serde_json::to_string(operation).unwrap()).unwrap();
        assert_eq!(stored.path(), operation.path());
        let url = url::Url::parse(&format!("http://127.0.0.1/gw/v1{}", operation.path())).unwrap();
        assert!(url.path().starts_with("/gw/v1/") && url.fragment().is_none());
        let segments = url.path().matches('/').count() - 2;
        assert_eq!(segments, operation.path().split('?').next().unwrap().matches('/').count());
        segments
    };
    if let Ok(operation) = client.post(text, &()).freeze() {
        segments(&operation);
    }
    if let Ok(operation) = client.post(Path::new("/a/{id}/b").param(text), &()).freeze() {
        assert_eq!(segments(&operation), 3);
    }
});
