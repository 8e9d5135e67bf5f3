//! Any JSON: its body holds the same value in one spelling, and its form holds the same fields.
#![no_main]

use std::sync::LazyLock;

use onceward::{Client, Dialect, KeyPlace, Method};
use onceward_fuzz::{check_storage, client};
use serde_json::Value;

static JSON: LazyLock<Client> = LazyLock::new(|| client(Dialect::generic("json")));
static KEYED: LazyLock<Client> =
    LazyLock::new(|| client(Dialect::generic("keyed").key_in(KeyPlace::Field("k"))));
static FORMS: LazyLock<Client> = LazyLock::new(|| client(Dialect::stripe()));

/// Every value that is not null, under its name in a form.
fn leaves<'a>(name: String, value: &'a Value, found: &mut Vec<(String, &'a Value)>) {
    let inner = |step: &str| if name.is_empty() { step.to_owned() } else { format!("{name}[{step}]") };
    match value {
        Value::Null => {}
        Value::Object(fields) => fields.iter().for_each(|(step, value)| leaves(inner(step), value, found)),
        Value::Array(items) => {
            (0..).zip(items).for_each(|(at, item)| leaves(inner(&at.to_string()), item, found))
        }
        _ => found.push((name, value)),
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [_, keyed, raw_form] = [&JSON, &KEYED, &FORMS]
        .map(|client| client.request_bytes(Method::POST, "/a", bytes.to_vec()).freeze());
    raw_form.iter().for_each(check_storage);
    let Ok(value) = serde_json::from_slice::<Value>(bytes) else { return };

    let body = JSON.post("/a", &value).freeze().unwrap();
    assert_eq!(serde_json::from_slice::<Value>(body.body()).unwrap(), value);

    if let Ok(keyed) = keyed {
        let mut expected = value.clone();
        expected["k"] = keyed.key().unwrap().as_str().into();
        assert_eq!(serde_json::from_slice::<Value>(keyed.body()).unwrap(), expected);
    }

    let Ok(form) = FORMS.post("/a", &value).freeze() else { return };
    let (sent, mut expected) = (Vec::from_iter(url::form_urlencoded::parse(form.body())), Vec::new());
    leaves(String::new(), &value, &mut expected);
    assert_eq!(sent.len(), expected.len());
    for ((name, text), (expected_name, value)) in sent.into_iter().zip(expected) {
        assert_eq!(name, expected_name);
        match value {
            Value::String(string) => assert_eq!(text, *string),
            Value::Number(number) => assert!(text.parse().ok() == number.as_f64() && !text.contains('e')),
            other => assert_eq!(text, other.to_string()),
        }
    }
});
