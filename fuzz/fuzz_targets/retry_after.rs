//! Any `Retry-After` and `Date`, on two lines: no panic, and never less wait than was asked for.
#![no_main]

use onceward::NextStep;
use onceward::reqwest::header::HeaderValue;
use onceward::sandbox::Fault;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (wait, date) = text.split_once('\n').unwrap_or((text, ""));
    if HeaderValue::try_from(wait).is_err() || HeaderValue::try_from(date).is_err() {
        return;
    }
    let busy = Fault::problem(409, "request_in_progress").header("retry-after", wait).header("date", date);
    onceward_fuzz::answered_by(busy, |clients, once| {
        let error = clients.unplug.post("/a", &()).retry(once).wait().unwrap_err();
        let asked = error.problem().unwrap().retry_after();
        if let (Ok(seconds), false) = (wait.parse::<u32>(), wait.starts_with('+')) {
            assert_eq!(asked.unwrap().as_secs(), u64::from(seconds));
        }
        if let NextStep::RetryLater { after } = error.next_step() {
            assert!(Some(after) >= asked);
        }
        assert!(!error.to_string().is_empty());
    });
});
