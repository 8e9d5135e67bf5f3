//! What is sent again, and what is said of a write that fails.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use onceward::Effect::{Applied, NotApplied, Unknown};
use onceward::http::Request;
use onceward::middleware::Outcome;
use onceward::sandbox::{Fault, Provider};
use onceward::{Cause, Operation, Pacing, Step};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use tokio::net::TcpSocket;

use crate::support::{BODY, Http, Kind, Rig, SECRET, brisk, for_both, generic, stream};

for_both! {
    async fn a_write_whose_answer_is_lost_runs_once(kind: Kind) {
        for fault in [Fault::lose_answer(), Fault::cut_answer(), Fault::status(502).after_running()] {
            let rig = Rig::unpromised(kind, [fault]);
            let ending = rig.write().await;
            assert_eq!((ending.summary(), rig.counts()), ((Some(201), Applied, "none"), (2, 1)));
            assert!(matches!((ending.report().outcome(), ending.report().attempts()), (Outcome::Replayed, 2)));
            assert_eq!(rig.sent("idempotency-key"), [ending.report().key().unwrap().as_str(); 2]);
            assert!(ending.text().contains(r#""points":5"#));
        }
    }

    async fn an_attempt_that_takes_too_long_is_retried(kind: Kind) {
        let rig = Rig::new(kind, [Fault::delay_answer(Duration::from_hours(1))]);
        let ending = rig.send(rig.post().extension(brisk().attempt_timeout(Duration::from_millis(500)))).await;
        assert_eq!((ending.status(), rig.counts().1), (Some(201), 1));
    }

    async fn a_500_is_handed_back_in_doubt(kind: Kind) {
        let rig = Rig::new(kind, [Fault::status(500)]);
        assert_eq!((rig.write().await.summary(), rig.counts()), ((Some(500), Unknown, "reconcile"), (1, 0)));
    }

    async fn a_write_with_no_key_is_repeated_only_if_it_is_known_not_to_have_run(kind: Kind) {
        let rig = Rig::new(kind, [Fault::status(429), Fault::lose_answer()]);
        let ending = rig.send(rig.request("PATCH", "/shipments/1")).await;
        assert_eq!((ending.summary(), rig.counts()), ((None, Unknown, "reconcile"), (2, 1)));
        assert_eq!(rig.sent("idempotency-key"), ["", ""]);

        let rig = Rig::unpromised(kind, [Fault::status(429)]);
        assert_eq!(rig.send(rig.request("PATCH", "/shipments/1")).await.summary(), (Some(429), Unknown, "reconcile"));
    }

    async fn a_read_is_retried(kind: Kind) {
        for method in ["GET", "HEAD"] {
            let rig = Rig::unpromised(kind, [Fault::lose_answer(), Fault::status(500), Fault::raw(200, "")]);
            assert_eq!(rig.http.send(rig.request(method, "/shipments?after=1"), "").await.status(), Some(200));
            let last = &rig.sandbox.requests()[2];
            assert_eq!((last.method.as_str(), &*last.path, &last.key), (method, "/shipments?after=1", &None));
        }
    }

    async fn only_a_client_that_sends_once_can_show_that_a_write_did_not_run(kind: Kind) {
        assert_eq!(Rig::new(kind, [Fault::status(400)]).write().await.summary(), (Some(400), NotApplied, "fix"));
        let unpromised = Rig::unpromised(kind, [Fault::status(400)]).write().await;
        assert_eq!(unpromised.summary(), (Some(400), Unknown, "reconcile"));
        assert!(unpromised.error().to_string().contains("client_sends_once"), "{}", unpromised.error());

        // Bound, so that nothing else takes the port, but not listening.
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        let layer = generic().base_url(&url).build_layer().unwrap();
        for (layer, effect, step) in [(layer.clone().client_sends_once(), NotApplied, "retry"), (layer, Unknown, "resume")] {
            let ending = Http { kind, layer, follows_redirects: false }.send(Request::post(&url), BODY).await;
            assert_eq!(ending.summary(), (None, effect, step));
            assert_eq!(ending.error().problem().unwrap().cause(), Some(Cause::Connect));
        }
    }

    async fn a_stream_is_sent_once_and_cannot_be_resumed(kind: Kind) {
        let rig = Rig::new(kind, [Fault::none(), Fault::status(429), Fault::lose_answer()]);
        assert_eq!(rig.http.send(rig.post(), stream()).await.summary(), (Some(201), Applied, "none"));
        assert_eq!(rig.http.send(rig.post(), stream()).await.summary(), (Some(429), NotApplied, "retry"));
        let lost = rig.http.send(rig.post(), stream()).await;
        assert_eq!(lost.summary(), (None, Unknown, "reconcile"));
        assert!(rig.sandbox.requests().iter().all(|request| request.key.is_some() && request.body == BODY));

        let (client, operation) = (generic().base_url(&rig.url).secret(SECRET).build().unwrap(), lost.error().operation());
        assert_eq!(client.resume(operation.unwrap()).await.unwrap_err().name(), "wrong_scope");
        rig.http.send(rig.post().extension(operation.unwrap().clone()), stream()).await.assert_invalid("in memory");
        assert_eq!(rig.counts(), (3, 2));
    }

    async fn a_saved_operation_is_resumed_by_the_same_request_or_by_a_client(kind: Kind) {
        let rig = Rig::new(kind, [Fault::lose_answer()]);
        let lost = rig.send(rig.post().extension(brisk().attempts(1))).await;
        assert_eq!(lost.summary(), (None, Unknown, "resume"));
        let saved = serde_json::to_string(lost.error().operation().unwrap()).unwrap();
        assert!(!saved.contains(SECRET));
        let operation = || serde_json::from_str::<Operation>(&saved).unwrap();

        rig.http.send(rig.post().extension(operation()), "{}").await.assert_invalid("differs in its body");
        rig.send(rig.request("POST", "/other").extension(operation())).await.assert_invalid("differs in its path");
        let other_key = rig.send(rig.post().header("idempotency-key", "other").extension(operation())).await;
        other_key.assert_invalid("two keys");
        assert_eq!(other_key.summary(), (None, Unknown, "fix"));
        assert!(matches!(rig.send(rig.post().extension(operation())).await.report().outcome(), Outcome::Replayed));
        generic().base_url(&rig.url).secret(SECRET).build().unwrap().resume(&operation()).await.unwrap();
        assert_eq!(rig.counts(), (3, 1));
    }

    async fn calls_share_pacing_within_an_account(kind: Kind) {
        let builder = generic().pacing(Pacing::Quota { requests: 1, per: Duration::from_hours(1) });
        let rig = Rig::with(kind, builder, Provider::Generic, []);
        assert_eq!(rig.write().await.status(), Some(201));
        let held = rig.send(rig.post().extension(brisk().deadline(Duration::from_millis(50)))).await;
        assert_eq!(held.summary(), (None, NotApplied, "retry"));
        assert_eq!(held.error().problem().unwrap().cause(), Some(Cause::Held));
        let other = rig.bare("POST", "/shipments").header("authorization", "Bearer other");
        assert_eq!((rig.send(other).await.status(), rig.counts()), (Some(201), (2, 2)));
    }

    async fn an_observer_sees_the_wait_that_the_server_asks_for(kind: Kind) {
        let (seen, asked) = (Arc::new(Mutex::new(Vec::new())), Duration::from_millis(30));
        let record = seen.clone();
        let builder = generic().observe(move |event| match event.step {
            Step::Wait { duration, .. } if duration >= asked => record.lock().unwrap().push("wait"),
            Step::Finished { outcome, .. } => record.lock().unwrap().push(outcome),
            _ => {}
        });
        Rig::with(kind, builder, Provider::Generic, [Fault::throttle(asked)]).write().await;
        assert_eq!(*seen.lock().unwrap(), ["wait", "created"]);
    }

    async fn under_any_faults_a_caller_who_follows_the_advice_writes_at_most_once(kind: Kind) {
        let faults = [
            Fault::none(),
            Fault::lose_request(),
            Fault::lose_answer(),
            Fault::cut_answer(),
            Fault::status(400),
            Fault::status(429),
            Fault::status(503),
            Fault::status(500).after_running(),
            Fault::status(504).after_running(),
        ];
        let rig = Rig::with(kind, generic().retry(brisk().attempts(2)).pacing(Pacing::Off), Provider::Generic, []);
        let mut dice = SmallRng::seed_from_u64(7);
        rig.sandbox.fault_with(move |_| faults.choose(&mut dice).cloned());
        for number in 0..100 {
            let (body, mut request) = (format!(r#"{{"number":{number}}}"#), rig.post());
            loop {
                let ending = rig.http.send(request, body.clone()).await;
                let runs = rig.sandbox.ledger().iter().filter(|write| write.body == body).count();
                let (_, effect, step) = ending.summary();
                assert!(matches!((effect, runs), (Applied, 1) | (NotApplied, 0) | (Unknown, 0 | 1)), "{runs}: {ending:?}");
                request = match step {
                    "retry" | "fix" => rig.post(),
                    "resume" => rig.post().extension(ending.error().operation().unwrap().clone()),
                    _ => break,
                };
            }
        }
    }
}
