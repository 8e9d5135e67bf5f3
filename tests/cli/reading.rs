//! `status`, `list` and `show`.

use onceward::http::HeaderMap;
use onceward::sandbox::{Fault, Provider, Sandbox};
use onceward::{Client, Credential, unplug};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{Rig, TestStore, has, work};
use crate::trouble::{ALERTS, HOUR};

pub async fn status_names_each_trouble<DB: TestStore>() {
    let rig = Rig::<DB>::troubled().await;
    let all = rig.json("status").await;
    // Their workers have gone too, which is the next test's subject.
    let alerts = |queue: &Value| {
        let is_its_own = |alert: &&Value| match queue["account"].as_str().unwrap() {
            "idle" => true,
            _ => *alert != "no_worker",
        };
        json!([
            queue["account"],
            queue["alerts"].as_array().unwrap().iter().filter(is_its_own).collect::<Vec<_>>()
        ])
    };
    assert_eq!(all.iter().map(alerts).collect::<Value>(), json!(ALERTS));
    let review = &rig.json("status --account review").await[0];
    assert_eq!(
        json!([review["pending"], review["blocked"], review["review"], review["done"]]),
        json!([2, 2, 1, 0])
    );
    assert_eq!((review["oldest_pending_seconds"].as_f64().unwrap() / 3600.0).round(), 5.0);

    let checked = rig.run("status --check").await;
    assert_eq!(checked.code, 3);
    assert!(!checked.out.contains("healthy") && checked.out.lines().all(|line| line.chars().count() <= 100));
    let wanted = [
        "audit until Monday",
        "pending: 402 VAULT_SHORT",
        "unplug/idle 2 0 0 0 4h not seen no_worker",
        "in 16 of 17 queues",
    ];
    has(&checked.out, &wanted);
    has(&rig.ok("status --check unplug/healthy").await.out, &["Nothing needs a person"]);
    rig.fails("status --check --account helthy", "no queue has that name").await;
}

pub async fn trouble_that_may_pass_has_its_grace<DB: TestStore>() {
    let rig = Rig::<DB>::new().await;
    has(&rig.ok("status --check").await.out, &["Nothing has been enqueued"]);
    rig.wait(29 * HOUR);
    rig.work_against(&rig.fill("outage", 20).await, Fault::status(503)).await;
    rig.fill("idle", 1).await;
    // None of these is ever trouble: an entry for next week, a cancelled one, and a backlog that keeps to its rate.
    let calm = rig.queue("calm");
    rig.enqueue(&calm, rig.write("later").not_before(rig.now() + 200 * HOUR)).await;
    calm.cancel(rig.enqueue(&calm, rig.write("unwanted")).await).await.unwrap();
    let slow = rig.fill("slow", 5).await;
    rig.outbox.limit_rate(slow.name(), Some((1, 3 * HOUR))).await.unwrap();
    work(slow.worker()).await;

    rig.ok("status --check --grace 2h").await;
    has(&rig.ok("status --grace 2h").await.out, &["outage Paused for 60m", "Limited to 8/d"]);
    let checked = rig.run("status --check --json").await;
    let alerts: Value =
        checked.records().iter().map(|queue| json!([queue["account"], queue["alerts"]])).collect();
    assert_eq!(
        (checked.code, alerts),
        (3, json!([["idle", ["no_worker"]], ["outage", ["outage", "no_worker"]]]))
    );
}

pub async fn a_dead_workers_claims_count_as_unserved<DB: TestStore>() {
    let rig = Rig::<DB>::new().await;
    let mut worker = rig.fill("main", 1).await.worker().stepped().unwrap();
    while worker.commit().await.unwrap() {}
    let entry = &rig.json("list").await[0];
    assert_eq!(json!([entry["attempts"], entry["due_at"]]), json!([1, null]));
    assert_eq!(rig.json("status").await[0]["alerts"], json!(["no_worker"]));
    has(&rig.ok("cancel 1 --yes").await.out, &["Cancelled 1 entry: 1 review"]);
}

pub async fn list_finds_entries_by_each_filter<DB: TestStore>() {
    let rig = Rig::<DB>::troubled().await;
    let finds = [
        ("--state review", "lost damaged-0"),
        ("--state BLOCKED", "behind-1 behind-2"),
        ("--state stuck", "poison"),
        ("--state expired", "late"),
        ("--state hook-failed", "hook-0"),
        ("--state flagged", "hook-0 flagged"),
        ("--state needs_confirmation", "confirm"),
        ("--state undismissed --provider unplug", "refused-0 refused-1 refused-2 late"),
        ("--state failing --code 500", "poison failing-0"),
        ("--state done --account healthy", "healthy-0 healthy-1 healthy-2"),
        ("--code over_limit", "refused-0 refused-1 refused-2"),
        ("--code key_expired", "lost"),
        ("--provider fomopay", "confirm flagged"),
        ("--queue unplug/idle", "idle-0 idle-1"),
        ("--tag payroll", "behind-1 behind-2"),
        ("--key poison", "poison"),
        ("--reference invoice-9", "late"),
        ("--group wallet-7", "lost behind-1 behind-2"),
        ("--older-than 1d", "lost"),
        ("--newer-than 24H --group wallet-7", "behind-1 behind-2"),
        ("--tag payroll --state done", ""),
    ];
    for (options, keys) in finds {
        let found = rig.json(&format!("list {options}")).await;
        let found: Vec<_> = found.iter().map(|entry| entry["key"].as_str().unwrap()).collect();
        assert_eq!(found.join(" "), keys, "{options}");
    }
    let causes = [
        "waits for entry 1",
        "422 OVER_LIMIT",
        "stuck, 500",
        "damaged: its method",
        "hook failed",
        "not tried yet",
        "404: <h1>No such site",
    ];
    has(&rig.ok("list --limit all").await.out, &causes);
    rig.fails("list --older-than 30", "a number and a unit").await;
    rig.fails("list --state lost", "pending, done, rejected, review").await;
}

pub async fn list_goes_on_from_page_to_page<DB: TestStore>() {
    let rig = Rig::<DB>::new().await;
    rig.fill("main", 2000).await;
    let all = rig.ids("--limit all").await;
    assert_eq!(all, Vec::from_iter(1..=2000));
    has(&rig.ok("list").await.err, &["--after 50"]);
    assert_eq!(rig.ids("--after 50 --limit 1200").await, all[50..1250]);
    assert_eq!(rig.ok("list --after 1950").await.err, "");

    // Entries that lie far apart are found by another way than those that lie close.
    for table in ["writes", "entries"] {
        DB::sql(&rig, &format!("UPDATE onceward_{table} SET id = id * 1000000 WHERE id > 1997")).await;
    }
    rig.outbox.pause(rig.queue("other").name(), None).await.unwrap();
    for options in ["", "--account main", "--provider unplug --state pending", "--newer-than 9d"] {
        let found = rig.ids(&format!("{options} --after 1996 --limit 3")).await;
        assert_eq!(found, [1997, 1_998_000_000, 1_999_000_000], "{options}");
    }
}

pub async fn show_gives_the_request_the_answer_and_the_next_step<DB: TestStore>() {
    let rig = Rig::<DB>::troubled().await;
    let shows: [(_, &[_]); _] = [
        (
            "lost",
            &[
                "dropped",
                "key_expired",
                "in doubt since",
                "onceward resolve 1 --did-not-run",
                "holds up 2 entries",
            ],
        ),
        ("behind-1", &["tags payroll", "onceward show 1"]),
        (
            "refused-0",
            &[
                "POST /payments",
                r#""memo":"refused-0""#,
                "422 Unprocessable Entity",
                "OVER_LIMIT",
                "onceward requeue",
            ],
        ),
        ("funds-0", &["Top up the account", "onceward resume --queue unplug/funds"]),
        ("paused-0", &["audit until Monday"]),
        ("idle-0", &["No worker"]),
        ("poison", &["keeps failing while others succeed", "onceward cancel"]),
        ("late", &["Its time ran out", "reference invoice-9"]),
        ("damaged-0", &["its method is damaged", "backup"]),
        ("hook-0", &["no such table: payouts", "is not sent again"]),
        ("confirm", &["428", "requeue_with"]),
        ("flagged", &["onceward dismiss"]),
        ("healthy-0", &["nothing to do"]),
    ];
    for (key, parts) in shows {
        has(&rig.ok(&format!("show {}", rig.ids(&format!("--key {key}")).await[0])).await.out, parts);
    }
    let lost = &rig.json("show 1").await[0];
    assert_eq!(serde_json::from_str::<Value>(lost["body"].as_str().unwrap()).unwrap()["memo"], "lost");
    assert_eq!(json!([lost["history"][0]["event"], lost["answer"]]), json!(["dropped", null]));
    has(&rig.ok("show unplug/paused").await.out, &["paused: audit until Monday"]);
    rig.fails("show 9999", "no entry 9999").await;
    rig.fails("show lost", "list --key").await;
}

pub async fn outside_text_neither_steers_the_terminal_nor_overflows_it<DB: TestStore>() {
    let rig = Rig::<DB>::new().await;
    let wild = format!("\x1b[2J\x07\r\n\u{9b}31m\u{7f}\u{202e}{}", "残高不足".repeat(40));
    let envelope = json!({ "code": wild, "message": wild }).to_string();
    let account = "an account's name, at length ".repeat(2) + "終";
    for (key, fault) in
        [("a", Fault::problem(422, &wild)), ("b", Fault::raw(422, envelope)), ("c", Fault::raw(500, &wild))]
    {
        let queue = rig.queue(&account);
        rig.enqueue(&queue, rig.write(key)).await;
        rig.work_against(&queue, fault).await;
    }
    rig.fill("other", 1).await;
    for arguments in ["status", "list", "show 1", "show 2", "show 3", "requeue --all", "pause --all"] {
        for form in ["", "--json"] {
            let ran = rig.run(&format!("{arguments} {form}")).await;
            let text = ran.out + &ran.err;
            assert!(text.contains("an account's"), "{text}");
            assert!(!text.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'), "{text:?}");
            let columns =
                |line: &str| line.chars().map(|c| if c > '\u{3000}' { 2 } else { 1 }).sum::<usize>();
            let mut laid_out =
                text.lines().filter(|line| !line.starts_with('{') && !line.contains("  onceward "));
            assert!(laid_out.all(|line| columns(line) <= 100), "{text}");
        }
    }
    assert_eq!(rig.json("show 3").await[0]["answer"], wild);
    has(&rig.ok("status").await.out, &[r"--queue 'unplug/an account'\''s name"]);
}

pub async fn watch_shows_changes<DB: TestStore>() {
    let rig = Rig::<DB>::new().await;
    let queue = rig.fill("main", 2).await;
    let mut watch = rig.start("status --watch 10ms --json");
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut done = async || {
        serde_json::from_str::<Value>(&lines.next_line().await.unwrap().unwrap()).unwrap()["done"].take()
    };
    assert_eq!(done().await, 0);
    work(queue.worker()).await;
    tokio::time::timeout(HOUR / 60, async { while done().await != 2 {} }).await.unwrap();

    drop(lines);
    assert_eq!(crate::support::finish(watch, "").await.err, "", "a closed pipe ends it quietly");
}

pub async fn a_connection_that_may_only_read_can_look<DB: TestStore>() {
    let rig = Rig::<DB>::new().await;
    rig.refused(1).await;
    // This leaves a note, which a reader that could write would deal with first.
    rig.fill("refused", 1).await;
    let mut url = url::Url::parse(&rig.url).unwrap();
    url.query_pairs_mut().extend_pairs([DB::READ_ONLY]);
    for arguments in ["status", "list", "show 1"] {
        has(&rig.ok(&format!("{arguments} --database '{url}'")).await.out, &["OVER_LIMIT"]);
    }
    rig.fails(&format!("dismiss 1 --yes --database '{url}'"), "read").await;
    assert_eq!(DB::sql(&rig, "SELECT entry FROM onceward_repeats").await, 1);
}

pub async fn a_failing_signer_is_not_blamed_on_the_provider<DB: TestStore>() {
    let rig = Rig::<DB>::new().await;
    rig.fill("main", 20).await;
    let secret = Credential::new(Sandbox::SECRET).sign_with(|_| Err::<HeaderMap, _>("the vault is sealed"));
    let builder = Client::builder(unplug::dialect()).secret(secret);
    let client = rig.sandbox.client(builder, Provider::Unplug);
    work(rig.outbox.queue("main", &client).unwrap().worker()).await;

    has(&rig.ok("status").await.out, &["outage", "signer or token endpoint fails"]);
    has(&rig.ok("list --code credential").await.out, &["the vault is sealed"]);
}
