//! The command `onceward`. It uses only the crate's public API, so an application can do all that it does.

mod advice;
mod change;
mod control;
mod database;
mod describe;
mod json;
mod list;
mod migrate;
mod probe;
mod prune;
mod select;
mod show;
mod status;
mod table;
mod terminal;

use std::io;
use std::process::ExitCode;

use clap::{Arg, ArgAction, Args, Parser, Subcommand};
use onceward::outbox::{Action, Outbox, Store};

use self::database::{Database, Opened, without_urls};
use self::terminal::{Output, tell};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Shows and mends an outbox, and probes a server's idempotency. Start with `onceward status`.
#[derive(Parser)]
#[command(name = "onceward", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    database: Database,
    /// Prints JSON Lines.
    #[arg(long, global = true, help_heading = "Outbox")]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Operate(Operate),
    Migrate(migrate::Migrate),
    #[command(args = outbox_options_hidden())]
    Probe(probe::Probe),
}

/// Takes the place of the global options in a command that refuses them, so that its help leaves them out.
fn outbox_options_hidden() -> [Arg; 3] {
    let hidden = |id, name| Arg::new(id).long(name).global(true).hide(true);
    let json = hidden("json", "json").action(ArgAction::SetTrue);
    [hidden("database_url", "database"), hidden("schema", "schema"), json]
}

/// The commands that need an outbox whose tables are up to date.
#[derive(Subcommand)]
enum Operate {
    /// Shows how each queue stands, and what needs a person.
    Status(status::Report),
    /// Lists entries, with the cause of each one's trouble.
    List(list::List),
    /// Shows one entry or one queue, with its history and what to do next.
    Show(show::Show),
    /// Sends entries again as they are, or ends their backoff. It cannot cause a duplicate.
    Requeue(change::Change),
    /// Stops pending entries. One that may have run goes to review.
    Cancel(change::Change),
    /// Ends the review of entries, on your word that they ran or did not.
    Resolve(change::Resolve),
    /// Marks rejections and flags as dealt with.
    Dismiss(change::Change),
    /// Drops the bodies, answers and history of old entries. Their keys still guard.
    Prune(prune::Prune),
    /// Stops queues from sending. Enqueueing goes on.
    Pause(control::Control),
    /// Ends a pause, or has a queue that failures paused tried again at once.
    Resume(control::Control),
    /// Sets the rate that all workers of a queue keep to.
    Rate(control::Rate),
    /// Sets which ends of an entry must wait for a worker's hook.
    Hook(control::Hook),
}

/// What every command that changes an outbox takes.
#[derive(Args)]
struct Consent {
    /// Why you do it, for the history. Up to 200 characters are kept.
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Goes ahead without showing what would change and asking.
    #[arg(long, short)]
    yes: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() => {
            without_urls(&error.to_string()).lines().for_each(tell);
            return ExitCode::from(2);
        }
        Err(help) => help.exit(),
    };
    run(arguments).await.unwrap_or_else(|error| {
        // A reader such as `head` has all that it wanted.
        if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            report(&error);
        }
        ExitCode::FAILURE
    })
}

fn report(error: &Failure) {
    format!("onceward: {}", without_urls(&error.to_string())).lines().for_each(tell);
}

async fn run(Arguments { command, database, json }: Arguments) -> Result<ExitCode, Failure> {
    let output = Output { json };
    match command {
        Command::Operate(command) => match database.open().await? {
            Opened::Sqlite(outbox) => command.run(&outbox, output).await,
            Opened::Postgres(outbox) => command.run(&outbox, output).await,
        },
        Command::Migrate(migrate) => migrate.run(&database, output).await.map(|()| ExitCode::SUCCESS),
        Command::Probe(_) if json || database.is_given() => {
            Err("probe takes none of --database, --schema and --json".into())
        }
        Command::Probe(probe) => probe.run().await,
    }
}

impl Operate {
    async fn run(self, outbox: &Outbox<impl Store>, output: Output) -> Result<ExitCode, Failure> {
        match self {
            Self::Status(status) => return status.run(outbox, output).await,
            Self::List(list) => list.run(outbox, output).await,
            Self::Show(show) => show.run(outbox, output).await,
            Self::Requeue(change) => change.run(outbox, Action::Requeue, output).await,
            Self::Cancel(change) => change.run(outbox, Action::Cancel, output).await,
            Self::Resolve(resolve) => resolve.run(outbox, output).await,
            Self::Dismiss(change) => change.run(outbox, Action::Dismiss, output).await,
            Self::Prune(prune) => prune.run(outbox, output).await,
            Self::Pause(control) => control.run(outbox, control::Setting::Pause, output).await,
            Self::Resume(control) => control.run(outbox, control::Setting::Resume, output).await,
            Self::Rate(rate) => rate.run(outbox, output).await,
            Self::Hook(hook) => hook.run(outbox, output).await,
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
