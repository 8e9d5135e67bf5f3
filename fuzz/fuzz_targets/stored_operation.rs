//! Any stored operation: no panic, and whatever opens is written back the same for ever after.
#![no_main]

use onceward::Operation;

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let Ok(operation) = serde_json::from_slice::<Operation>(json) else { return };
    let written = serde_json::to_string(&operation).unwrap();
    let reopened: Operation = serde_json::from_str(&written).unwrap();
    assert_eq!(serde_json::to_string(&reopened).unwrap(), written);
    assert!(!format!("{operation:?} {}", onceward_fuzz::offline().returns_secret(&operation)).is_empty());
});
