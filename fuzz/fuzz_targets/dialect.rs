//! Any path template, path, pointer, value and answer, on five lines: no panic, and a rule on a field matches
//! when a whole parse of the answer says that it should.
#![no_main]

use onceward::{Client, Dialect, Endpoint, Error, Meaning, When};
use onceward_fuzz::{answer, answered, run};
use serde_json::Value;

fn at<'a>(value: &'a Value, steps: &[&str]) -> Vec<&'a Value> {
    let [step, rest @ ..] = steps else { return vec![value] };
    let children = match value {
        Value::Array(items) if *step == "*" => items.iter().collect(),
        Value::Array(items) => Vec::from_iter(step.parse().ok().and_then(|index: usize| items.get(index))),
        _ => Vec::from_iter(value.pointer(&format!("/{step}"))),
    };
    children.into_iter().flat_map(|child| at(child, rest)).collect()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let [template, path, pointer, wanted, body] = text.splitn(5, '\n').collect::<Vec<_>>()[..] else {
        return;
    };
    let endpoint =
        Endpoint::post(template).keyed().rule(When::code(wanted).and_only_fields(["a"]), Meaning::Refused);
    let build = |dialect| answered(Client::builder(dialect), answer(400, "", body.as_bytes())).build();
    if let Ok(client) = build(Dialect::generic("fuzz").resource(template).code_at(pointer).endpoint(endpoint))
    {
        assert!(run(client.post(path, &())).is_err());
    }

    let rule = When::status(400).and_field(pointer, wanted);
    let Ok(client) = build(Dialect::generic("fuzz").rule(rule, Meaning::KeyReused)) else { return };
    let matched = matches!(run(client.post("/a", &())), Err(Error::KeyReused(_)));
    let Ok(answer) = serde_json::from_str::<Value>(body) else { return };
    let found = at(&answer, &pointer.split('/').skip(1).collect::<Vec<_>>());
    // A number is compared as it is written, which a whole parse forgets.
    if !found.iter().any(|value| value.is_number()) {
        let is_wanted =
            |value: &&Value| *value == wanted || wanted.parse().is_ok_and(|flag: bool| *value == flag);
        assert_eq!(matched, found.iter().any(is_wanted));
    }
});
