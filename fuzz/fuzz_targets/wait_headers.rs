//! Any headers about waits and quotas: no panic, never less wait than was asked for, and none past the deadline.
#![no_main]

use std::time::Duration;

use onceward::{Client, Dialect, NextStep, RetryPolicy};
use onceward_fuzz::{answer, answered, check_message, run};
use tokio::time::Instant;

const DEADLINE: Duration = Duration::from_mins(2);

libfuzzer_sys::fuzz_target!(|headers: &str| {
    for status in [200, 429, 503] {
        let answer = answer(status, headers, b"{}");
        let seconds = answer.headers().get_all("retry-after").iter().filter_map(|value| {
            let digits = value.to_str().ok().filter(|text| text.len() < 10 && !text.starts_with('+'))?;
            digits.parse().ok().map(Duration::from_secs)
        });
        let seconds = seconds.max();
        let policy = RetryPolicy::default().attempts(2).deadline(DEADLINE);
        let client =
            answered(Client::builder(Dialect::generic("fuzz")), answer).retry(policy).build().unwrap();
        // The later calls meet what the first has taught the pacer.
        run(async {
            for _ in 0..3 {
                let started = Instant::now();
                let result = client.post("/a", &()).await;
                assert!(started.elapsed() <= DEADLINE);
                let Err(error) = result else { continue };
                check_message(&error);
                let asked = error.problem().unwrap().retry_after();
                assert!(error.attempts() == 0 || asked >= seconds);
                if let NextStep::RetryLater { after } | NextStep::ResumeLater { after } = error.next_step() {
                    assert!(Some(after) >= asked);
                }
            }
        });
    }
});
