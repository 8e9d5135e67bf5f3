//! `onceward migrate`.

use std::time::Instant;

use onceward::outbox::Error;
use serde_json::json;

use crate::Failure;
use crate::database::{Database, Kind};
use crate::describe::span;
use crate::terminal::{Output, Progress, confirm, explain};

/// Upgrades or creates the outbox's tables, or prints the SQL that does.
#[derive(clap::Args)]
pub struct Migrate {
    /// Makes a new outbox if the database has none.
    #[arg(long)]
    create: bool,
    /// Goes ahead without asking.
    #[arg(long, short)]
    yes: bool,
    /// Prints the scripts for your own migration tool, and connects to nothing.
    #[arg(long, value_name = "STORE", ignore_case = true, conflicts_with_all = ["create", "yes"])]
    sql: Option<Kind>,
    /// With --sql, only the script that leads to this format from the one before.
    #[arg(long, value_name = "NUMBER", requires = "sql")]
    format: Option<usize>,
}

impl Migrate {
    pub async fn run(self, database: &Database, output: Output) -> Result<(), Failure> {
        let options = database.options();
        let scripts = match self.sql {
            Some(Kind::Sqlite) => options.migrations::<sqlx::Sqlite>()?,
            _ => options.migrations::<sqlx::Postgres>()?,
        };
        if self.sql.is_some() {
            return self.export(&scripts, output);
        }

        let (location, latest) = (database.locate()?, scripts.len());
        let name = &location.name;
        let (action, question) = match location.verify(options.clone()).await {
            Ok(_) => {
                return Ok(output.result(
                    &format!("The outbox in {name} is up to date."),
                    [json!({ "action": "none" })],
                )?);
            }
            Err(Error::OlderFormat(0)) if self.create => {
                ("created", format!("A new outbox will be made in {name}."))
            }
            Err(Error::OlderFormat(format @ 1..)) => (
                "upgraded",
                format!(
                    "The outbox in {name} will go from format {format} to {latest}, in one transaction that locks its tables. \
                    There is no way back, and programs of format 1 can no longer enqueue or deliver."
                ),
            ),
            Err(error) => return Err(location.explain(error)),
        };
        if !self.yes {
            explain(&question);
            confirm("Go ahead?")?;
        }
        let started = Instant::now();
        let how_far = async || format!("Migrating for {}", span(started.elapsed()));
        Progress::start()
            .during(location.connect(&options), how_far)
            .await
            .map_err(|error| location.explain(error))?;
        let sentence = format!("The outbox in {name} was {action}, and is in format {latest}.");
        Ok(output.result(&sentence, [json!({ "action": action, "format": latest })])?)
    }

    fn export(&self, scripts: &[String], output: Output) -> Result<(), Failure> {
        if self.format.is_some_and(|format| !(1..=scripts.len()).contains(&format)) {
            return Err(format!("the formats go from 1 to {}", scripts.len()).into());
        }
        for (sql, format) in
            scripts.iter().zip(1..).filter(|(_, format)| self.format.is_none_or(|only| only == *format))
        {
            if output.json {
                output.records([json!({ "format": format, "sql": sql })])?;
            } else {
                let heading =
                    format!("-- Brings the outbox to format {format}. Run it once, in a transaction.");
                output.lines([&*heading].into_iter().chain(sql.lines()).chain([""]))?;
            }
        }
        Ok(())
    }
}
