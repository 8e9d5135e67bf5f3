//! The commands that change entries and queues.

use onceward::sandbox::Fault;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::process::Child;

use crate::support::{Place, Rig, TestStore, finish, has, work};
use crate::trouble::HOUR;

/// Starts the command, and waits for its question.
async fn asked(place: &Place, arguments: &str) -> Child {
    let mut child = place.start(arguments);
    while child.stderr.as_mut().unwrap().read_u8().await.unwrap() != b'?' {}
    child
}

pub async fn a_change_is_previewed_and_needs_a_yes<DB: TestStore>() {
    let rig = Rig::<DB>::new().await;
    let queue = rig.refused(12).await;
    for typed in ["", "\n", "no\n"] {
        let ran = rig.answer("requeue --code OVER_LIMIT", typed).await;
        assert_eq!((ran.code, &*ran.out), (1, ""));
        has(&ran.err, &["422 OVER_LIMIT", "and 2 more", "Requeue 12 entries?", "nothing was changed"]);
    }
    rig.fails("requeue --yes", "by id or with filters").await;
    rig.fails("requeue 1 --code OVER_LIMIT --yes", "not both").await;
    assert_eq!(queue.summary().await.unwrap().rejected, 12);

    has(&rig.answer("requeue 1,2 2", "Yes\r\n").await.out, &["Requeued 2 entries: 2 pending"]);
    let changed = rig.json("requeue --state rejected --yes --reason 'limit raised'").await;
    assert_eq!(
        (changed.len(), &changed[0]),
        (10, &json!({ "id": 3, "action": "requeued", "state": "pending" }))
    );
    has(&rig.ok("show 3").await.out, &["Z requeued: limit raised"]);
    rig.wait(30 * HOUR);
    work(queue.worker()).await;
    assert_eq!(rig.sandbox.ledger().len(), 12);
    has(&rig.ok("requeue --state rejected").await.out, &["Nothing was changed"]);
}

pub async fn only_what_was_previewed_is_changed<DB: TestStore>() {
    let rig = Rig::<DB>::new().await;
    let (queue, lost) = (rig.refused(2).await, rig.in_review(false).await);
    let asked = async |arguments: &str| asked(&rig, arguments).await;

    let requeue = asked("requeue --code OVER_LIMIT").await;
    rig.refused(3).await;
    queue.dismiss_flag(2.into()).await.unwrap();
    let ran = finish(requeue, "y\n").await;
    has(&(ran.out + &ran.err), &["Requeued 1 entry", "Left out 1 entry that changed meanwhile"]);
    assert_eq!(rig.ids("--state pending").await, [1]);

    let hooked = rig.fill("hook", 1).await;
    let cancel = asked(&format!("cancel {}", rig.ids("--account hook").await[0])).await;
    work(hooked.worker().on_end(async |_, _| Err("broken".into()))).await;
    assert_eq!((finish(cancel, "y\n").await.code, hooked.summary().await.unwrap().hook_failed), (1, 1));

    let resolve = asked(&format!("resolve {lost} --did-not-run")).await;
    rig.ok(&format!("requeue {lost} --yes")).await;
    rig.wait(30 * HOUR);
    work(rig.queue("review").worker()).await;
    assert_eq!(finish(resolve, "y\n").await.code, 1);
    assert_eq!(rig.ids("--state review").await, [i64::from(lost)]);
}

pub async fn a_filter_does_not_undo_a_decision_about_one_entry<DB: TestStore>() {
    let rig = Rig::<DB>::new().await;
    let queue = rig.refused(2).await;
    let cancelled = rig.enqueue(&queue, rig.write("cancelled")).await;
    let late = rig.enqueue(&queue, rig.write("late").expires_at(rig.now() + HOUR)).await;
    let lost = rig.in_review(false).await;
    work(rig.queue("review").worker()).await;
    for arguments in
        [format!("cancel {cancelled}"), "dismiss 2".into(), format!("resolve {lost} --did-not-run --reject")]
    {
        rig.ok(&format!("{arguments} --yes")).await;
    }

    let ran = rig.ok("requeue --all --yes").await;
    has(&ran.err, &["2 entries: dismissed", "1 entry: cancelled", "1 entry: expired"]);
    assert_eq!(rig.ids("--state pending").await, [1]);
    for (options, id) in [("2", 2), ("--code cancelled", cancelled.into()), ("--state expired", late.into())]
    {
        assert_eq!(rig.json(&format!("requeue {options} --yes")).await[0]["id"], id);
    }

    work(rig.fill("hook", 1).await.worker().on_end(async |_, _| Err("broken".into()))).await;
    has(&rig.ok("cancel --account hook --yes").await.out, &["Nothing was changed"]);
    has(&rig.ok("cancel --state hook-failed --yes").await.out, &["1 done"]);
}

pub async fn nothing_but_a_resolution_by_id_resends_what_may_have_run<DB: TestStore>() {
    let rig = Rig::<DB>::new().await;
    rig.in_review(false).await;
    rig.wait(30 * HOUR);
    let scripts: [&[_]; _] = [
        &["requeue 1"],
        &["requeue --all", "cancel --all", "requeue 1"],
        &["dismiss --all", "prune --older-than 0s"],
    ];
    for script in scripts {
        for arguments in script {
            rig.ok(&format!("{arguments} --yes")).await;
        }
        work(rig.queue("review").worker()).await;
        assert_eq!((rig.ids("--state review").await, rig.sandbox.requests().len()), (vec![1], 1));
    }
    rig.fails("resolve --state review --did-not-run --yes", "--state").await;
    rig.fails("resolve 1 --yes", "--ran|--did-not-run").await;
    rig.fails("resolve 1 --ran --reject --yes", "cannot be used with").await;
    rig.fails("resolve 1 --ran --answer pay_1 --yes", "as JSON").await;
    rig.fails("resolve 1 --did-not-run", "IT WILL RUN TWICE").await;

    rig.ok("resolve 1 --did-not-run --yes").await;
    work(rig.queue("review").worker()).await;
    assert_eq!((rig.ids("--state done").await, rig.runs("lost")), (vec![1], 1));
}

pub async fn a_write_whose_key_may_be_forgotten_is_not_requeued<DB: TestStore>() {
    let rig = Rig::<DB>::new().await;
    rig.wait(30 * HOUR);
    let bank = rig.sandbox.generic();
    let queue = rig.outbox.queue("main", &bank).unwrap();
    rig.enqueue(&queue, bank.post("/payouts", &json!({}))).await;
    let requeue = asked(&rig, "requeue 1").await;
    rig.work_against(&queue, Fault::status(500).after_running()).await;

    assert_eq!(finish(requeue, "y\n").await.code, 1);
    rig.fails("requeue 1 --yes", "may have forgotten its key").await;
    has(&rig.ok("requeue --all --yes").await.err, &["Leaving out 1 entry"]);
    has(&rig.ok("show 1").await.out, &["may have forgotten its key"]);
    work(queue.worker()).await;
    assert_eq!((rig.ids("--state review").await, rig.sandbox.requests().len()), (vec![1], 1));
}

pub async fn a_write_that_ran_is_pending_until_a_worker_marks_it<DB: TestStore>() {
    let rig = Rig::<DB>::new().await;
    rig.in_review(true).await;
    rig.wait(30 * HOUR);
    has(&rig.ok("resolve 1 --ran --yes").await.err, &["pending until a worker has marked it done"]);
    has(&rig.ok("list --state pending").await.out, &["done, once a worker has marked it so"]);
    work(rig.queue("review").worker()).await;
    assert_eq!((rig.ids("--state done").await, rig.runs("lost")), (vec![1], 1));
}

pub async fn pruning_takes_only_what_was_counted<DB: TestStore>() {
    let rig = Rig::<DB>::new().await;
    work(rig.fill("main", 1).await.worker()).await;
    rig.wait(30 * HOUR);
    rig.fails("prune --older-than 6M --yes", "minutes or months").await;

    let prune = asked(&rig, "prune --older-than 0s").await;
    // The command and the database read the time at slightly different moments.
    tokio::time::sleep(HOUR / 3600).await;
    work(rig.fill("main", 2).await.worker()).await;
    has(&finish(prune, "y\n").await.out, &["Pruned 1 entry"]);
}

pub async fn named_entries_are_changed_all_or_none<DB: TestStore>() {
    let rig = Rig::<DB>::new().await;
    work(rig.fill("main", 1).await.worker()).await;
    rig.fill("other", 1).await;
    rig.fails("cancel 2 1 --yes", "entry 1 cannot be cancelled, as it is done").await;
    rig.fails("cancel 2 77 --yes", "no entry 77").await;
    rig.fails("dismiss 2 --yes", "still pending").await;
    rig.fails("resolve 2 --ran --yes", "not in review").await;
    assert_eq!(rig.ids("--state pending").await, [2]);
}

pub async fn a_change_reaches_every_page<DB: TestStore>() {
    let rig = Rig::<DB>::new().await;
    let (queue, other) = (rig.fill("main", 2100).await, rig.fill("other", 1).await);
    has(&rig.ok("cancel --account main --yes").await.out, &["Cancelled 2,100 entries: 2,100 rejected"]);
    assert_eq!((queue.summary().await.unwrap().rejected, other.summary().await.unwrap().pending), (2100, 1));
}

pub async fn pruning_keeps_the_guard_and_is_recorded<DB: TestStore>() {
    let rig = Rig::<DB>::new().await;
    let queue = rig.fill("main", 3).await;
    rig.refused(1).await;
    rig.wait(20 * HOUR);
    work(queue.worker()).await;
    rig.fails("prune --yes", "--older-than 30d").await;
    rig.fails("prune --older-than 1h", "Prune 3 entries?").await;
    has(&rig.ok("prune --older-than 1d --yes").await.out, &["Nothing was pruned"]);
    rig.fails("prune 1 4 --yes", "not all of those").await;
    has(&rig.ok("prune 1 --yes").await.out, &["Pruned 1 entry"]);
    assert_eq!(rig.json("prune --older-than 1h --yes --reason tidying").await[0]["entries"], 2);

    has(&rig.ok("show 1").await.out, &["Its body was pruned"]);
    has(&rig.ok("show unplug/main").await.out, &["pruned: 2 entries; tidying"]);
    assert_eq!(rig.ids("--state rejected").await.len(), 1);
    rig.wait(30 * HOUR);
    work(rig.fill("main", 3).await.worker()).await;
    assert_eq!(rig.sandbox.ledger().len(), 3);
}

pub async fn queues_are_paused_limited_and_hooked<DB: TestStore>() {
    let rig = Rig::<DB>::new().await;
    rig.wait(30 * HOUR);
    let (queue, other) = (rig.fill("main", 3).await, rig.fill("other", 1).await);
    rig.fails("pause --yes", "--queue").await;
    rig.fails("pause --queue unplug/mian --yes", "no queue has that name").await;
    rig.fails("pause --provider unplug", "Change 2 queues?").await;
    rig.ok("pause unplug/main --yes --reason audit").await;
    work(queue.worker()).await;
    rig.work_against(&other, Fault::none()).await;
    assert_eq!((rig.runs("main-0"), rig.runs("other-0")), (0, 1));

    rig.fails("rate fast --all --yes", "such as 10/s").await;
    rig.fails("rate 1/9d --all --yes", "one request a day").await;
    rig.ok("rate 1/h --account main --yes --reason contract").await;
    rig.ok("hook always --all --yes --reason 'new release'").await;
    rig.ok("resume --all --yes").await;
    work(queue.worker()).await;
    assert_eq!((rig.sandbox.ledger().len(), queue.summary().await.unwrap().done), (2, 0));
    let history = [
        "Limited to 1/h",
        "required hook always",
        "paused: audit",
        "contract",
        "always; new release",
        "resumed",
    ];
    has(&rig.ok("show unplug/main").await.out, &history);
    rig.fill("new", 1).await;
    assert_eq!(rig.json("status --account new").await[0]["required_hook"], "always");

    rig.ok("rate none --account main --yes").await;
    rig.ok("hook never --account main --yes").await;
    work(queue.worker()).await;
    assert_eq!(queue.summary().await.unwrap().done, 3);
}
