//! Many accounts, one worker, and a quota that all workers share.

use std::time::{Duration, SystemTime};

use onceward::outbox::{Error, Options, Outbox, State, Worker};
use onceward::sandbox::Fault;
use onceward::{Client, fomopay};

use crate::support::{MS, Rig, TestStore, until, while_working, write};

fn tenant(base: &fomopay::Client, name: &str) -> fomopay::Client {
    base.for_account(name, format!("secret-{name}")).unwrap()
}

async fn fill<DB: TestStore>(rig: &Rig<DB>, name: &str, count: usize) {
    let client = tenant(&rig.fomopay, name);
    let writes = (0..count).map(|number| write(&client, &format!("{name}-{number}")));
    rig.enqueue_all(&rig.outbox.queue(name, &client).unwrap(), writes).await;
}

fn for_all<DB: TestStore>(outbox: &Outbox<DB>, base: &fomopay::Client) -> Worker<DB> {
    let base = base.clone();
    outbox.worker(async move |queue| match &*queue.account {
        "unknown" => Ok(None),
        "failing" => Err("the vault is down".into()),
        "panicking" => panic!("on purpose"),
        "mixed-up" => Ok(Some(tenant(&base, "another").into())),
        name => Ok(Some(Client::from(tenant(&base, name)))),
    })
}

pub async fn one_worker_on_one_connection_serves_each_account_with_its_own_secret<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    for number in 0..150 {
        fill(&rig, &format!("t{number}"), 2).await;
    }
    for_all(&Outbox::new(DB::small_pool(&rig.url).await).await.unwrap(), &rig.fomopay).drain().await.unwrap();
    assert_eq!(rig.counts(), (300, 300));
    for request in rig.sandbox.requests() {
        let (name, _) = request.key.as_ref().unwrap().split_once('-').unwrap();
        assert_eq!(request.header("authorization"), Some(&*format!("Bearer secret-{name}")));
    }
}

pub async fn one_tenants_write_is_refused_by_anothers_queue<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let (first, second) = (tenant(&rig.fomopay, "first"), tenant(&rig.fomopay, "second"));
    let queue = rig.outbox.queue("first", &first).unwrap();
    assert!(matches!(rig.try_enqueue(&queue, write(&second, "k")).await, Err(Error::Invalid(_))));
    assert!(matches!(queue.send(write(&rig.fomopay, "k")).await, Err(Error::Invalid(_))));
    assert!(rig.outbox.queue("first", &second).is_err());
}

pub async fn an_account_with_no_client_holds_up_no_other<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    for name in ["unknown", "failing", "panicking", "mixed-up", "good"] {
        fill(&rig, name, 1).await;
    }
    assert!(matches!(for_all(&rig.outbox, &rig.fomopay).drain().await, Err(Error::Callback(_))));
    assert_eq!((rig.ran(), rig.outbox.count(State::Pending).await.unwrap()), (vec!["good-0".into()], 4));
}

pub async fn a_busy_account_does_not_keep_a_small_one_waiting<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    fill(&rig, "busy", 1000).await;
    fill(&rig, "small", 3).await;
    for_all(&rig.outbox, &rig.fomopay).concurrency(8).drain().await.unwrap();
    assert!(rig.ran().iter().rposition(|key| key.starts_with("small")) < Some(300));
}

pub async fn an_account_whose_calls_hang_leaves_slots_for_the_others<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    rig.fail_bad_writes(Fault::delay_answer(600_000 * MS));
    fill(&rig, "bad", 100).await;
    let work = async {
        until(async || rig.counts().0 >= 4).await;
        fill(&rig, "good", 100).await;
        until(async || rig.outbox.count(State::Done).await.unwrap() == 100).await;
    };
    tokio::select! {
        ended = for_all(&rig.outbox, &rig.fomopay).concurrency(8).run() => panic!("{ended:?}"),
        () = work => {}
    }
    while_working(for_all(&rig.outbox, &rig.fomopay), async {}).await;
}

pub async fn all_workers_together_keep_to_a_stated_rate<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let now = std::sync::Arc::new(std::sync::Mutex::new(SystemTime::now()));
    let clock = now.clone();
    let outbox = Outbox::<DB>::connect_with(&rig.url, &Options::new().clock(move || *clock.lock().unwrap()))
        .await
        .unwrap();
    rig.fill(&rig.omni, 100).await;
    let queue = outbox.queue("main", &rig.omni).unwrap();
    assert!(outbox.limit_rate(queue.name(), Some((0, MS))).await.is_err());
    outbox.limit_rate(queue.name(), Some((60, Duration::from_mins(1)))).await.unwrap();

    let mut workers: Vec<_> = (0..4).map(|_| queue.worker().stepped().unwrap()).collect();
    *now.lock().unwrap() += Duration::from_hours(1);
    for _ in 0..40 {
        for worker in &mut workers {
            while worker.commit().await.unwrap() | worker.send().await {}
        }
        *now.lock().unwrap() += 250 * MS;
    }
    assert_eq!(rig.counts(), (10, 10));
}
