//! `--outbox`: stores all the input, delivers it, and prints what was recorded.

use std::io::IsTerminal;
use std::time::Duration;

use futures_util::TryStreamExt;
use onceward::outbox::{EntryId, Error, NewEntry, Outbox, Queue, State, Store};
use onceward::{Client, Operation};

use crate::report::{Printer, Report};
use crate::{Failure, Options, input};

/// Lines stored under one commit.
const BATCH: usize = 1000;

pub async fn deliver(url: &str, client: &Client, options: &Options) -> Result<(), Failure> {
    match url.split_once(':').map(|(scheme, _)| scheme) {
        #[cfg(feature = "sqlite")]
        Some("sqlite") => run(onceward::outbox::SqliteOutbox::connect(url).await?, client, options).await,
        #[cfg(feature = "postgres")]
        Some("postgres" | "postgresql") => {
            create_if_missing(url).await?;
            run(onceward::outbox::PgOutbox::connect(url).await?, client, options).await
        }
        _ => Err("--outbox takes a sqlite: or postgres: URL, in a build with that feature".into()),
    }
}

async fn run<DB: Store>(outbox: Outbox<DB>, client: &Client, options: &Options) -> Result<(), Failure> {
    let queue = outbox.queue(&options.account, client)?;
    let mut lines = Vec::new();
    let mut batches = std::pin::pin!(input::lines().try_chunks(BATCH));
    while let Some(batch) = batches.try_next().await? {
        let stored = store(&outbox, &queue, batch.iter().map(|line| line.entry(client)).collect()).await?;
        lines.extend(batch.iter().map(|line| line.number).zip(stored));
    }

    let mut worker = queue.worker().concurrency(options.concurrency.get());
    if let Some(ms) = options.lease_ms {
        worker = worker.lease(Duration::from_millis(ms));
    }
    tokio::select! {
        drained = worker.drain() => drained?,
        () = show_progress(&queue), if std::io::stderr().is_terminal() => {}
    }

    let mut printer = Printer::default();
    for (line, stored) in lines {
        let report = match stored {
            Ok(id) => recorded(&queue, client, id).await?,
            Err(report) => *report,
        };
        printer.print(line, &report)?;
    }
    Ok(())
}

async fn store<DB: Store>(
    outbox: &Outbox<DB>,
    queue: &Queue<DB>,
    entries: Vec<Result<NewEntry<Operation>, Failure>>,
) -> Result<Vec<Result<EntryId, Box<Report>>>, Error> {
    let mut transaction = outbox.begin().await?;
    // All at once if that works. Otherwise one by one, so that each bad line gets its own result.
    let mut tickets = match queue.enqueue_all(&mut transaction, entries.iter().flatten().cloned()).await {
        Ok(tickets) => tickets.into_iter(),
        Err(Error::Conflict { .. } | Error::Invalid(_)) => Vec::new().into_iter(),
        Err(error) => return Err(error),
    };
    let mut stored = Vec::new();
    for entry in entries {
        let ticket = match entry {
            Ok(entry) => match tickets.next() {
                Some(ticket) => Ok(ticket),
                None => queue.enqueue(&mut transaction, entry).await,
            },
            Err(why) => {
                stored.push(Err(Report::unusable(why).into()));
                continue;
            }
        };
        stored.push(match ticket {
            Ok(ticket) => Ok(ticket.id()),
            Err(Error::Invalid(why)) => Err(Report::invalid(why).into()),
            Err(ref conflict @ Error::Conflict { ref key, .. }) => {
                let mut report = Report::invalid(conflict);
                (report.error, report.effect, report.key) =
                    (Some("key_reused"), Some("unknown"), Some(key.clone()));
                Err(report.into())
            }
            Err(error) => return Err(error),
        });
    }
    transaction.commit().await?;
    Ok(stored)
}

async fn recorded<DB: Store>(queue: &Queue<DB>, client: &Client, id: EntryId) -> Result<Report, Error> {
    let entry = queue.entry(id).await?;
    let mut report = match entry.outcome() {
        Ok(outcome) => Report::of_call(client, &Ok(outcome)),
        Err(Error::Rejected(error) | Error::Unreadable(error)) => Report::of_call(client, &Err(error)),
        Err(Error::NeedsReview(error)) => {
            let mut report = Report::of_call(client, &Err(error));
            report.error = Some("needs_review");
            report
        }
        Err(why @ (Error::Cancelled(_) | Error::Expired(..) | Error::Damaged(..))) => {
            Report::stopped(why, entry.state() == State::Review)
        }
        Err(Error::WrongState(..)) => {
            let why = entry
                .waits_for()
                .map_or("its hook".into(), |first| format!("entry {first}, which needs review"));
            let mut report = Report::stopped(format!("entry {id} is stored, and waits for {why}"), true);
            report.effect = Some(if entry.in_doubt_since().is_some() { "unknown" } else { "not_applied" });
            report
        }
        Err(pruned @ Error::Pruned(_)) => Report::done_earlier(pruned),
        Err(error) => return Err(error),
    };
    report.message = report.message.or(entry.flag().map(|flag| format!("done, but flagged: {flag}")));
    Ok(report)
}

async fn show_progress<DB: Store>(queue: &Queue<DB>) {
    loop {
        if let Ok(summary) = queue.summary().await {
            eprint!("\r\x1b[K{} pending, {} done", summary.pending, summary.done);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

#[cfg(feature = "postgres")]
async fn create_if_missing(url: &str) -> Result<(), sqlx::Error> {
    use sqlx::{AssertSqlSafe, ConnectOptions, postgres::PgConnectOptions};

    let has_code = |error: &sqlx::Error, codes: &[&str]| {
        error.as_database_error().and_then(|error| error.code()).is_some_and(|code| codes.contains(&&*code))
    };
    let options: PgConnectOptions = url.parse()?;
    let missing = options.connect().await.is_err_and(|error| has_code(&error, &["3D000"]));
    let Some(name) = options.get_database().filter(|_| missing) else { return Ok(()) };
    let create = AssertSqlSafe(format!("CREATE DATABASE \"{}\"", name.replace('"', "\"\"")));
    match sqlx::raw_sql(create).execute(&mut options.clone().database("postgres").connect().await?).await {
        // Another run got there first.
        Err(error) if has_code(&error, &["42P04", "23505"]) => Ok(()),
        created => created.map(drop),
    }
}
