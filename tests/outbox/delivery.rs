//! Which state each kind of result leads to.

use std::time::{Duration, SystemTime};

use onceward::fomopay::{self, NewPayment};
use onceward::omnimessage::{self, Batch, Message};
use onceward::outbox::{Error, Filter, State};
use onceward::sandbox::Fault;
use onceward::unplug::{self, NewOrder, OrderOutcome};
use onceward::{Effect, IdempotencyKey, Outcome};
use serde_json::json;

use crate::support::{
    Rig, TestStore, brisk, doubt_then_wait, drained, refusal, standing, while_working, write,
};

pub async fn an_entry_is_retried_until_done_and_gives_its_typed_outcome<DB: TestStore>() {
    let rig = Rig::<DB>::new([Fault::lose_answer()].into_iter().chain(vec![Fault::status(503); 8])).await;
    let queue = rig.queue(&rig.unplug);
    while_working(queue.worker(), async {
        let ticket = rig
            .enqueue(&queue, rig.unplug.orders().create(&NewOrder::new("A").placed_at(SystemTime::now())))
            .await;
        let outcome = queue.outcome(&ticket).await.unwrap();
        assert!(matches!(outcome, OrderOutcome::Replayed(_)) && outcome.request_id().is_some());
        assert_eq!((outcome.order_id(), outcome.attempts(), outcome.status().as_u16()), ("ord_1", 10, 201));
    })
    .await;
    assert_eq!((rig.counts(), queue.summary().await.unwrap().flagged), ((10, 1), 0));
}

pub async fn the_next_attempts_time_is_stored<DB: TestStore>() {
    for (asked, stored) in [("3600", Duration::from_hours(1)), ("99999999999", Duration::from_hours(24))] {
        let rig = Rig::<DB>::new([Fault::status(429).header("retry-after", asked)]).await;
        let (queue, began) = (rig.fill(&rig.unplug, 1).await, SystemTime::now());
        rig.work_until_requests(&queue, 1).await;
        let entry = queue.list(State::Pending, None, 9).await.unwrap().remove(0);
        assert_eq!(standing(&entry), (State::Pending, "exhausted"));
        assert!((began + stored..began + stored + Duration::from_mins(9)).contains(&entry.due_at().unwrap()));
    }
}

pub async fn a_refusal_is_rejected_unless_it_leaves_doubt<DB: TestStore>() {
    let cases = [
        (vec![Fault::status(429), refusal()], State::Rejected, "rejected", Effect::NotApplied),
        (vec![Fault::problem(500, "bug"), refusal()], State::Rejected, "rejected", Effect::NotApplied),
        (vec![Fault::status(302)], State::Review, "rejected", Effect::Unknown),
        (vec![Fault::problem(422, "idempotency_key_reused")], State::Review, "key_reused", Effect::Unknown),
        (vec![Fault::raw(200, "<p>ok</p>")], State::Review, "unreadable", Effect::Unknown),
    ];
    let rig = Rig::<DB>::new([]).await;
    for (number, (faults, state, name, effect)) in cases.into_iter().enumerate() {
        rig.sandbox.script(faults);
        let entry = rig.deliver(&rig.unplug, write(&rig.unplug, &number.to_string())).await;
        assert_eq!((standing(&entry), entry.error().unwrap().effect()), ((state, name), effect));
        let outcome = entry.outcome::<Outcome>();
        assert!(matches!(
            (state, outcome),
            (State::Rejected, Err(Error::Rejected(_))) | (State::Review, Err(Error::NeedsReview(_)))
        ));
    }
}

pub async fn a_write_in_doubt_picked_up_25_hours_later_is_parked_unless_it_is_safe<DB: TestStore>() {
    let rig = Rig::<DB>::new(vec![doubt_then_wait(); 3]).await;
    let (unplug, fomopay) = (rig.queue(&rig.unplug), rig.queue(&rig.fomopay));
    let plain = rig.enqueue(&unplug, write(&rig.unplug, "k")).await;
    let order = rig
        .enqueue(&unplug, rig.unplug.orders().create(&NewOrder::new("A").placed_at(SystemTime::now())))
        .await;
    let payment = rig.enqueue(&fomopay, write(&rig.fomopay, "k")).await;
    rig.work_until_requests(&unplug, 2).await;
    rig.work_until_requests(&fomopay, 3).await;
    rig.let_hours_pass(25).await;

    assert_eq!(standing(&drained(&unplug, plain.id()).await), (State::Review, "key_expired"));
    assert!(
        unplug.entry(plain.id()).await.unwrap().error().unwrap().problem().unwrap().request_id().is_some()
    );
    assert!(matches!(unplug.outcome(&order).await, Ok(OrderOutcome::AlreadyExists(_))));
    assert_eq!(unplug.entry(order.id()).await.unwrap().flag(), Some(unplug::LATE_ORDER));
    assert_eq!(drained(&fomopay, payment.id()).await.state(), State::Done);
    assert_eq!(rig.counts(), (5, 3));
}

pub async fn a_write_that_never_left_doubt_does_not_age<DB: TestStore>() {
    let rig = Rig::<DB>::new([Fault::throttle(Duration::from_hours(1))]).await;
    let queue = rig.fill(&rig.unplug, 1).await;
    rig.work_until_requests(&queue, 1).await;
    rig.let_hours_pass(9000).await;
    rig.sandbox.script([Fault::lose_answer()]);
    queue.worker().drain().await.unwrap();
    assert_eq!((queue.summary().await.unwrap().done, rig.counts()), (1, (3, 1)));
}

pub async fn doubt_from_before_enqueueing_is_kept<DB: TestStore>() {
    let rig = Rig::<DB>::new([Fault::lose_request(), refusal(), refusal()]).await;
    let failed = write(&rig.unplug, "k").retry(brisk().attempts(1)).await.unwrap_err();
    let queue = rig.queue(&rig.unplug);
    let id = rig.enqueue(&queue, failed.operation().unwrap()).await.id();
    // The lost request may still arrive, so a refusal proves nothing until later.
    rig.work_until_requests(&queue, 2).await;
    let entry = queue.entry(id).await.unwrap();
    assert!(entry.state() == State::Pending && entry.in_doubt_since().is_some());
    rig.let_hours_pass(1).await;
    assert_eq!(drained(&queue, id).await.state(), State::Rejected);

    rig.enqueue(&rig.queue(&rig.unplug), write(&rig.unplug, "old")).await;
    let old = IdempotencyKey::stored("old", SystemTime::now() - Duration::from_hours(25)).unwrap();
    let entry = rig.deliver(&rig.unplug, write(&rig.unplug, "old").key(old)).await;
    assert_eq!((standing(&entry), rig.counts()), ((State::Review, "key_expired"), (3, 0)));
    assert!(entry.in_doubt_since().unwrap().elapsed().unwrap() > Duration::from_hours(24));
}

pub async fn a_keyless_write_in_doubt_goes_to_review<DB: TestStore>() {
    let rig = Rig::<DB>::new([Fault::status(429), Fault::lose_answer()]).await;
    let entry = rig.deliver(&rig.fomopay, rig.fomopay.post("/hooks", &json!({}))).await;
    assert_eq!((standing(&entry), rig.counts()), ((State::Review, "unrepeatable"), (2, 1)));
}

pub async fn done_hides_neither_rejected_items_nor_unconfirmed_payments<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    rig.sandbox.reject_recipient("+2");
    let batch = |to: [&str; 2]| rig.omni.messages().send_batch(&to.map(|to| Message::text("ch", to, "hi")));
    assert_eq!(rig.deliver(&rig.omni, batch(["+1", "+3"])).await.flag(), None);
    let partial = rig.deliver(&rig.omni, batch(["+1", "+2"])).await;
    assert_eq!((partial.state(), partial.flag()), (State::Done, Some(omnimessage::ITEMS_NOT_ACCEPTED)));

    rig.sandbox.accept_recipient("+2");
    let (queue, first) = (rig.queue(&rig.omni), partial.outcome::<Outcome<Batch>>().unwrap());
    rig.deliver(&rig.omni, rig.omni.messages().resend_rejected(&first).unwrap().unwrap()).await;
    assert_eq!(rig.sandbox.messages().len(), 4);
    assert_eq!(queue.list(Filter::Flagged, None, 9).await.unwrap().len(), 1);
    queue.dismiss_flag(partial.id()).await.unwrap();
    assert!(queue.list(Filter::Flagged, None, 9).await.unwrap().is_empty());

    let rows = [NewPayment::new("@a", 1, "USDG")];
    for (status, flag) in [("CONFIRMED", None), ("PENDING", Some(fomopay::NOT_CONFIRMED))] {
        rig.sandbox.set_payment_status(status);
        assert_eq!(rig.deliver(&rig.fomopay, rig.fomopay.payments().create(&rows[0])).await.flag(), flag);
        assert_eq!(rig.deliver(&rig.fomopay, rig.fomopay.payments().bulk(&rows)).await.flag(), flag);
    }
}
