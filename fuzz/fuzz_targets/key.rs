//! Any key, time, account and header, on five lines: what is accepted is kept, and survives being stored.
#![no_main]

use onceward::{Client, Dialect, IdempotencyKey, KeyPlace};
use onceward_fuzz::{answer, answered, check_storage, run};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let [key, since, account, name, value] = text.splitn(5, '\n').collect::<Vec<_>>()[..] else { return };
    let Ok(stored) = IdempotencyKey::stored(key, since).or_else(|_| IdempotencyKey::new(key)) else { return };
    let dialect = Dialect::generic("fuzz").key_in(KeyPlace::QuotedHeader("key")).account_header("tenant");
    let Ok(client) = answered(Client::builder(dialect), answer(200, "", b"{}")).account(account).build()
    else {
        return;
    };
    let Ok(operation) = client.post("/a", &()).key(stored).header(name, value).freeze() else { return };
    assert_eq!(operation.key().unwrap().as_str(), key);
    check_storage(&operation);
    // PostgreSQL's `jsonb` cannot hold a NUL.
    let json = serde_json::to_value(&operation).unwrap();
    assert!(
        json.as_object()
            .unwrap()
            .values()
            .filter_map(|field| field.as_str())
            .all(|text| !text.contains('\0'))
    );
    if let Err(error) = run(client.resume(&operation)) {
        assert_eq!(error.attempts(), 0, "{error}");
    }
});
