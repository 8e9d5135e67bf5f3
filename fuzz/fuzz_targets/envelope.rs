//! Any body, under a status and for a provider that its first byte picks: no panic, and a short, one-line message.
#![no_main]

use onceward::fomopay::{self, NewPayment};
use onceward::omnimessage::{self, Message};
use onceward::unplug::{self, NewOrder};
use onceward::{Client, Dialect};
use onceward_fuzz::{answer, answered, check_message, run};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&pick, body)) = input.split_first() else { return };
    let answer = answer([200, 302, 400, 409, 422, 428, 500][usize::from(pick) / 5 % 7], "", body);
    let error = match pick % 5 {
        0 => {
            let client = answered(unplug::Client::builder(), answer).build().unwrap();
            run(client.orders().create(&NewOrder::new("A"))).err()
        }
        1 => {
            let client = answered(fomopay::Client::builder(), answer).build().unwrap();
            run(client.payments().create(&NewPayment::new("@a", 1, "USDG"))).err()
        }
        2 => {
            let client = answered(omnimessage::Client::builder(), answer).build().unwrap();
            let batch = run(client.messages().send_batch(&[Message::text("ch", "+1", "hi")]));
            batch.and_then(|batch| client.messages().resend_rejected(&batch)).err()
        }
        other => {
            let dialect = if other == 3 { Dialect::stripe() } else { Dialect::ietf("fuzz") };
            run(answered(Client::builder(dialect), answer).build().unwrap().post("/a", &())).err()
        }
    };
    error.iter().for_each(check_message);
});
