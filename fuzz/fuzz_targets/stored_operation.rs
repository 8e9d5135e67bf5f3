//! Any stored operation: no panic in opening or resuming it, and whatever opens can be stored again.
#![no_main]

use onceward::{Client, Operation, unplug};
use onceward_fuzz::{answer, answered, check_storage, run};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let opened = serde_json::from_slice::<Operation>(bytes).ok().or_else(|| postcard::from_bytes(bytes).ok());
    let Some(operation) = opened else { return };
    check_storage(&operation);
    let client = answered(unplug::Client::builder(), answer(503, "", b"")).account("main").build().unwrap();
    let error = run(Client::resume(&client, &operation)).unwrap_err();
    assert!(!format!("{error} {error:?} {:?}", error.next_step()).is_empty());
});
