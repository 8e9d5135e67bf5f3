//! Getting writes into the outbox.

use std::task::Poll;

use onceward::outbox::{Error, State};
use onceward::unplug::NewOrder;
use onceward::{IdempotencyKey, Method};
use serde_json::json;

use crate::support::{Rig, TestStore, write};

pub async fn an_entry_commits_or_rolls_back_with_the_callers_row<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let queue = rig.queue(&rig.unplug);
    rig.sql("CREATE TABLE mine (n BIGINT)").await;
    for commit in [false, true] {
        let mut transaction = rig.outbox.begin().await.unwrap();
        DB::sql(&mut transaction, "INSERT INTO mine VALUES (1)").await.unwrap();
        let ticket = queue.enqueue(&mut transaction, write(&rig.unplug, "k")).await.unwrap();
        if commit { transaction.commit().await } else { transaction.rollback().await }.unwrap();
        assert_eq!(queue.entry(ticket.id()).await.is_ok(), commit);
        assert_eq!(rig.sql("SELECT count(*) FROM mine").await, [i64::from(commit)]);
    }
}

pub async fn the_same_key_gives_the_existing_entry_however_much_later<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let first = rig.deliver(&rig.unplug, write(&rig.unplug, "k")).await;
    rig.let_hours_pass(9000).await;
    rig.unplug.rotate_secret("another").unwrap();

    let queue = rig.queue(&rig.unplug);
    let again = rig.enqueue(&queue, write(&rig.unplug, "k")).await;
    assert_eq!((again.id(), again.is_new()), (first.id(), false));
    queue.worker().drain().await.unwrap();
    assert_eq!(rig.counts(), (1, 1));
    assert_eq!(queue.find(write(&rig.unplug, "k")).await.unwrap().unwrap().state(), State::Done);
    assert!(queue.find(write(&rig.unplug, "other")).await.unwrap().is_none());
}

pub async fn another_body_is_a_conflict_that_leaves_the_transaction_usable<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let (queue, mut transaction) = (rig.queue(&rig.omni), rig.outbox.begin().await.unwrap());
    let first = queue.enqueue(&mut transaction, write(&rig.omni, "k")).await.unwrap();
    let changed = |path| rig.omni.post(path, &json!({})).key(IdempotencyKey::new("k").unwrap());
    for path in ["/payments", "/contacts"] {
        let conflict = queue.enqueue(&mut transaction, changed(path)).await;
        assert!(matches!(conflict, Err(Error::Conflict { existing, .. }) if existing == first.id()));
    }
    let all_or_none =
        queue.enqueue_all(&mut transaction, [write(&rig.omni, "a"), changed("/payments")]).await;
    assert!(matches!(all_or_none, Err(Error::Conflict { .. })));

    let tickets =
        queue.enqueue_all(&mut transaction, ["b", "k", "b"].map(|key| write(&rig.omni, key))).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(tickets.iter().map(|ticket| ticket.is_new()).collect::<Vec<_>>(), [true, false, false]);
    assert_eq!((tickets[0].id(), queue.summary().await.unwrap().pending), (tickets[2].id(), 2));
}

pub async fn providers_accounts_members_and_endpoints_do_not_mix<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let member = rig.unplug.as_member("m_1", "token").unwrap();
    let (main, second) = (rig.queue(&rig.unplug), rig.outbox.queue("second", &rig.unplug).unwrap());
    let other_endpoint = rig.unplug.post("/members", &json!({})).key(IdempotencyKey::new("k").unwrap());
    let tickets = [
        rig.enqueue(&main, write(&rig.unplug, "k")).await,
        rig.enqueue(&main, other_endpoint).await,
        rig.enqueue(&second, write(&rig.unplug, "k")).await,
        rig.enqueue(&rig.queue(&member), write(&member, "k")).await,
        rig.enqueue(&rig.queue(&rig.omni), write(&rig.omni, "k")).await,
    ];
    assert!(tickets.iter().all(|ticket| ticket.is_new()));

    main.worker().drain().await.unwrap();
    assert_eq!(rig.counts(), (2, 2));
    assert!(matches!(main.entry(tickets[2].id()).await, Err(Error::NotFound(_))));
    let waiting = rig.outbox.pending_queues().await.unwrap();
    let mut waiting: Vec<_> =
        waiting.iter().map(|name| (&*name.provider, &*name.account, name.member.as_deref())).collect();
    waiting.sort_unstable();
    assert_eq!(
        waiting,
        [("omnimessage", "main", None), ("unplug", "main", Some("m_1")), ("unplug", "second", None)]
    );
    rig.queue(&member).worker().drain().await.unwrap();
    assert_eq!(rig.sandbox.requests()[2].header("authorization"), Some("Bearer token"));
}

pub async fn what_cannot_be_queued_is_refused_with_the_cause<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let queue = rig.queue(&rig.unplug);
    let cases = [
        (rig.unplug.member_tokens().create(&json!({})).freeze(), "returns a secret"),
        (rig.unplug.orders().create(&NewOrder::new("A")).freeze(), "placed_at"),
        (rig.unplug.get("/a").freeze(), "only writes"),
        (write(&rig.omni, "k").freeze(), "another provider"),
        (write(&rig.unplug.as_member("m_1", "t").unwrap(), "k").freeze(), "or member"),
    ];
    for (operation, cause) in cases {
        let refusal = rig.try_enqueue(&queue, operation.unwrap()).await.unwrap_err();
        assert!(matches!(refusal, Error::Invalid(_)) && refusal.to_string().contains(cause), "{refusal}");
    }
    let hasty =
        rig.try_enqueue(&queue, write(&rig.unplug, "k").deadline(crate::support::MS)).await.unwrap_err();
    assert!(hasty.to_string().contains("expires_at"), "{hasty}");
    for name in ["", "main\n", onceward::sandbox::Sandbox::SECRET] {
        assert!(rig.outbox.queue(name, &rig.unplug).is_err());
    }
}

pub async fn a_body_comes_back_byte_for_byte<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    for body in [&b"{ \"z\": 1.10, \"z\": \"\\u0000\", \"a\": \"\xff\0\" }"[..], b""] {
        let entry = rig.deliver(&rig.unplug, rig.unplug.request_bytes(Method::POST, "/a?b=c", body)).await;
        let sent = rig.sandbox.requests().pop().unwrap();
        assert_eq!((&sent.body[..], sent.path.as_str(), entry.operation().body()), (body, "/a?b=c", body));
    }
}

pub async fn racing_enqueues_of_one_key_make_one_entry<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let queue = rig.queue(&rig.unplug);
    let tickets =
        futures_util::future::join_all((0..8).map(|_| rig.enqueue(&queue, write(&rig.unplug, "k")))).await;
    assert_eq!(tickets.iter().filter(|ticket| ticket.is_new()).count(), 1);
    assert!(tickets.iter().all(|ticket| ticket.id() == tickets[0].id()));
}

pub async fn lists_of_the_same_keys_in_opposite_orders_both_commit<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let queue = rig.queue(&rig.unplug);
    for round in 0..4 {
        let writes = || (0..400).map(|number| write(&rig.unplug, &format!("{round}-{number}")));
        let (up, down) =
            tokio::join!(rig.enqueue_all(&queue, writes()), rig.enqueue_all(&queue, writes().rev()));
        assert!(
            up.iter()
                .zip(down.iter().rev())
                .all(|(up, down)| up.id() == down.id() && up.is_new() != down.is_new())
        );
    }
}

pub async fn cancelling_enqueue_all_at_any_point_keeps_the_callers_work<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let queue = rig.queue(&rig.unplug);
    rig.sql("CREATE TABLE mine (n BIGINT)").await;
    let mut committed = 0;
    for polls in 1.. {
        let mut transaction = rig.outbox.begin().await.unwrap();
        DB::sql(&mut transaction, "INSERT INTO mine VALUES (1)").await.unwrap();
        let writes = ["a", "b"].map(|key| write(&rig.unplug, &format!("{polls}{key}")));
        let (mut enqueueing, mut left) = (Box::pin(queue.enqueue_all(&mut transaction, writes)), polls);
        let finished = std::future::poll_fn(move |context| {
            left -= 1;
            match enqueueing.as_mut().poll(context) {
                Poll::Pending if left > 0 => Poll::Pending,
                polled => Poll::Ready(polled.is_ready()),
            }
        });
        let finished = finished.await;
        committed += i64::from(transaction.commit().await.is_ok());
        assert_eq!(rig.sql("SELECT count(*) FROM mine").await, [committed], "after {polls} polls");
        assert_eq!(queue.summary().await.unwrap().pending % 2, 0, "all or none");
        if finished {
            break;
        }
    }
}
