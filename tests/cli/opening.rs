//! Finding the database, and `migrate`.

use std::net::TcpListener;

use crate::support::{Ran, TestStore, command, finish, has};

async fn run(arguments: &str, url: Option<&str>) -> Ran {
    finish(command(arguments).envs(url.map(|url| ("DATABASE_URL", url))).spawn().unwrap(), "").await
}

#[tokio::test]
async fn a_wrong_url_is_explained_and_creates_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("shop.db").display().to_string();
    has(&run("status", None).await.err, &["--database URL, or set DATABASE_URL"]);
    let urls = [
        (format!("sqlite://{file}"), "shop.db does not exist"),
        (format!(" SQLite:{file}?mode=rwc\n"), "shop.db does not exist"),
        (format!("sqlite://{file}?colour=red"), "malformed"),
        (file, "must start with postgres:// or sqlite://"),
    ];
    for (url, why) in urls {
        for arguments in
            ["status --check", "migrate --yes", "requeue --all --yes", "migrate --create --schema jobs --yes"]
        {
            let ran = run(arguments, Some(&url)).await;
            assert_eq!(ran.code, 1);
            has(&ran.err, &[if arguments.contains("--schema") { "onceward:" } else { why }]);
        }
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn no_message_holds_the_password() {
    // A server of our own, which hangs up on everyone.
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    std::thread::spawn(move || server.incoming().for_each(drop));
    let urls = [
        (format!("postgres://app:hunter2@{address}/shop"), "cannot use the database shop at 127.0.0.1"),
        (format!("postgres://{address}/shop?user=app&password=hunter2"), "cannot use the database shop"),
        (format!("postgres://app:hunter2@{address}/shop?sslmode=maybe"), "malformed"),
        (format!("postgres://app:hunter2/x@{address}/shop"), "percent-encoded"),
        (format!("postgres://{address}/hunter2@{address}/shop"), "percent-encoded"),
        (format!("postgres://{address}#hunter2@{address}/shop"), "percent-encoded"),
        (format!("postgres://{address}?hunter2@{address}/shop"), "percent-encoded"),
        (format!("mysql://app:hunter2@{address}/shop"), "must start with"),
        ("host=127.0.0.1 password=hunter2".to_owned(), "must start with"),
    ];
    for (url, why) in urls {
        has(&run("status", Some(&url)).await.err, &[why]);
        let misplaced = [
            "status '{}'",
            "'{}' status",
            "show '{}'",
            "requeue '{}'",
            "list '--state={}'",
            "migrate --sql '{}'",
        ];
        for arguments in ["status", "--help", "list --database '{}'"].iter().chain(&misplaced) {
            let ran = run(&arguments.replace("{}", &url), Some(&url)).await;
            assert!(!format!("{ran:?}").contains("hunter2"), "{ran:?}");
        }
    }
}

#[tokio::test]
async fn scripts_are_exported_without_a_database() {
    let scripts = run("migrate --sql postgres --schema jobs --json", None).await.records();
    has(scripts[1]["sql"].as_str().unwrap(), &[r#"CREATE TABLE "jobs".onceward_writes"#]);
    has(&run("migrate --sql sqlite --schema jobs", None).await.err, &["has no schemas"]);
    has(&run("migrate --sql sqlite --format 9", None).await.err, &["from 1 to 2"]);
}

pub async fn a_database_with_no_outbox_is_left_as_it_was<DB: TestStore>() {
    let place = DB::fresh().await;
    for arguments in
        ["status", "list", "show 1", "pause --all --yes", "prune --older-than 1d --yes", "migrate --yes"]
    {
        place.fails(arguments, "has no outbox").await;
    }
    place.fails("migrate --create", "nothing was changed").await;
    assert_eq!(DB::sql(&place, DB::TABLES).await, 0);
}

pub async fn migrate_creates_and_upgrades<DB: TestStore>() {
    let new = DB::fresh().await;
    has(&new.ok("migrate --create --yes").await.out, &["was created"]);
    has(&new.ok("migrate").await.out, &["is up to date"]);
    new.ok("status --check").await;

    let old = DB::fresh().await;
    DB::sql(&old, DB::FORMAT_1).await;
    old.fails("status", "in format 1, which is out of date").await;
    old.fails("migrate", "from format 1 to 2").await;
    has(&old.answer("migrate", "y\n").await.out, &["was upgraded"]);
    assert_eq!(old.ids("").await.len(), DB::sql(&old, "SELECT id FROM onceward_writes").await);
    assert!(!old.json("status").await.is_empty());
}

pub async fn the_exported_scripts_make_a_working_outbox<DB: TestStore>() {
    let place = DB::fresh().await;
    for format in [1, 2] {
        place.fails("status", "onceward migrate").await;
        DB::sql(&place, &place.ok(&format!("migrate --sql {} --format {format}", DB::WORD)).await.out).await;
    }
    place.ok("status --check").await;
}

#[tokio::test]
async fn the_probe_neither_offers_nor_takes_the_outboxs_options() {
    let help = finish(command("probe --help").spawn().unwrap(), "").await.out;
    let sandbox = onceward::sandbox::Sandbox::start().unwrap();
    let url = sandbox.url(onceward::sandbox::Provider::Generic);
    for option in ["--database sqlite://shop.db", "--schema jobs", "--json"] {
        assert!(!help.contains(option.split(' ').next().unwrap()), "{help}");
        let ran = finish(command(&format!("probe {url} --body {{}} {option}")).spawn().unwrap(), "").await;
        has(&ran.err, &["probe takes none of"]);
    }
}
