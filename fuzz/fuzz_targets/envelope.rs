//! Any body, under a status and for a provider that its first byte picks: no panic, and a short, one-line message.
#![no_main]

use onceward::fomopay::NewPayment;
use onceward::omnimessage::Message;
use onceward::sandbox::Fault;
use onceward::unplug::NewOrder;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&pick, body)) = input.split_first() else { return };
    let status = [200, 302, 400, 409, 428][usize::from(pick) / 3 % 5];
    onceward_fuzz::answered_by(Fault::raw(status, body), |clients, once| {
        let error = match pick % 3 {
            0 => clients.unplug.orders().create(&NewOrder::new("A")).retry(once).wait().err(),
            1 => {
                clients.fomopay.payments().create(&NewPayment::new("@a", 1, "USDG")).retry(once).wait().err()
            }
            _ => {
                let messages = clients.omni.messages();
                let batch = messages.send_batch(&[Message::text("ch", "+1", "hi")]).retry(once).wait();
                batch.and_then(|batch| messages.resend_rejected(&batch)).err()
            }
        };
        let message = error.map(|error| error.to_string()).unwrap_or_default();
        assert!(message.chars().count() < 1200 && !message.contains(char::is_control), "{message}");
    });
});
