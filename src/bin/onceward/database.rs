//! Finds and opens the outbox, and keeps the database's password out of every message.

use std::env;
use std::time::Duration;

use onceward::outbox::{self, Options, Outbox, PgOutbox, SqliteOutbox};
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;

use crate::Failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

// The environment is read by hand, so that help never prints it and `probe` is not troubled by it.
#[derive(clap::Args)]
pub struct Database {
    /// A postgres:// or sqlite:// URL. Default: $DATABASE_URL.
    #[arg(long = "database", value_name = "URL", global = true, help_heading = "Outbox")]
    database_url: Option<String>,
    /// The PostgreSQL schema that holds the tables. Default: $ONCEWARD_SCHEMA.
    #[arg(long, value_name = "NAME", global = true, help_heading = "Outbox")]
    schema: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kind {
    #[value(alias = "postgresql")]
    Postgres,
    Sqlite,
}

/// A URL that makes sense.
pub struct Location {
    kind: Kind,
    url: String,
    /// Where it leads, fit to be shown.
    pub name: String,
    /// It names an SQLite file that is not there.
    pub is_missing: bool,
}

pub enum Opened {
    Postgres(PgOutbox),
    Sqlite(SqliteOutbox),
}

impl Database {
    pub fn is_given(&self) -> bool {
        self.database_url.is_some() || self.schema.is_some()
    }

    fn schema(&self) -> Option<String> {
        self.schema.clone().or_else(|| variable("ONCEWARD_SCHEMA"))
    }

    pub fn options(&self) -> Options {
        self.schema().map_or_default(|schema| Options::new().schema(&schema))
    }

    pub fn locate(&self) -> Result<Location, Failure> {
        let url = self.database_url.clone().or_else(|| variable("DATABASE_URL"));
        let url = url.ok_or("name the database with --database URL, or set DATABASE_URL")?;
        let (scheme, rest) = url.trim().split_once(':').unwrap_or_default();
        let url = format!("{}:{rest}", scheme.to_ascii_lowercase());
        match &*scheme.to_ascii_lowercase() {
            "postgres" | "postgresql" if rest.starts_with("//") => postgres(url, self.schema()),
            "sqlite" => sqlite(url),
            _ => {
                Err("the database's URL must start with postgres:// or sqlite://, as in sqlite://shop.db"
                    .into())
            }
        }
    }

    /// Opens an outbox that is there and up to date, and creates nothing.
    pub async fn open(&self) -> Result<Opened, Failure> {
        let location = self.locate()?;
        location.verify(self.options()).await.map_err(|error| location.explain(error))
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn postgres(url: String, schema: Option<String>) -> Result<Location, Failure> {
    const MALFORMED: &str = "the database's URL is malformed; it is written postgres://USER:PASSWORD@HOST:PORT/DATABASE, \
        and any / ? # or @ in the password is percent-encoded";
    // Such a password would otherwise be taken for a host or a database, and be sent and shown as one.
    let parsed = url::Url::parse(&url).map_err(|_| MALFORMED)?;
    let is_cut = |part: &str| part.contains('@');
    let names_are_cut = parsed.query_pairs().any(|(name, _)| is_cut(&name));
    let query_is_cut =
        parsed.path().is_empty() && parsed.username().is_empty() && parsed.query().is_some_and(is_cut);
    if is_cut(parsed.path()) || parsed.fragment().is_some() || names_are_cut || query_is_cut {
        return Err(MALFORMED.into());
    }
    let options: PgConnectOptions =
        url.parse().map_err(|error| format!("the database's URL is malformed: {error}"))?;
    let host = options.get_socket().map_or(options.get_host().into(), |folder| folder.to_string_lossy());
    let database = options.get_database().unwrap_or(options.get_username());
    let schema = schema.map_or_default(|schema| format!("the schema {schema} of "));
    let name = format!("{schema}the database {database} at {host}:{}", options.get_port());
    Ok(Location { kind: Kind::Postgres, url, name, is_missing: false })
}

fn sqlite(url: String) -> Result<Location, Failure> {
    let options: SqliteConnectOptions =
        url.parse().map_err(|error| format!("the database's URL is malformed: {error}"))?;
    let file = std::path::absolute(options.get_filename()).map_err(|_| "the database's URL names no file")?;
    Ok(Location {
        kind: Kind::Sqlite,
        url,
        name: format!("the file {}", file.display()),
        is_missing: !file.exists(),
    })
}

impl Location {
    pub async fn verify(&self, options: Options) -> Result<Opened, outbox::Error> {
        if self.is_missing {
            return Err(outbox::Error::OlderFormat(0));
        }
        let late = || sqlx::Error::Io(std::io::ErrorKind::TimedOut.into()).into();
        let opened = tokio::time::timeout(CONNECT_TIMEOUT, self.connect(&options.verify_only())).await;
        opened.unwrap_or_else(|_| Err(late()))
    }

    pub async fn connect(&self, options: &Options) -> Result<Opened, outbox::Error> {
        Ok(match self.kind {
            Kind::Postgres => Opened::Postgres(Outbox::connect_with(&self.url, options).await?),
            Kind::Sqlite => Opened::Sqlite(Outbox::connect_with(&self.url, options).await?),
        })
    }

    pub fn explain(&self, error: outbox::Error) -> Failure {
        let name = &self.name;
        let check = match self.kind {
            Kind::Postgres => "Check the URL and --schema.",
            Kind::Sqlite => "Check the URL.",
        };
        let lack = if self.is_missing { "does not exist" } else { "has no outbox" };
        match error {
            outbox::Error::OlderFormat(0) => {
                format!("{name} {lack}.\n{check} To make a new outbox there, run `onceward migrate --create`.")
            }
            outbox::Error::OlderFormat(format) => {
                format!("the outbox in {name} is in format {format}, which is out of date.\nRun `onceward migrate`.")
            }
            error => format!("cannot use {name}: {error}"),
        }
        .into()
    }
}

/// Hides any argument that may hold a password, since a message about a misplaced argument quotes it.
pub fn without_urls(message: &str) -> String {
    let has_password = |text: &&str| {
        let has_user = text.split_once(':').is_some_and(|(_, rest)| rest.contains('@'));
        has_user || text.to_ascii_lowercase().contains("password=")
    };
    let arguments: Vec<_> = env::args_os().map(|argument| argument.to_string_lossy().into_owned()).collect();
    let values = arguments.iter().map(|argument| match argument.split_once('=') {
        Some((option, value)) if option.starts_with('-') => value,
        _ => argument,
    });
    values.filter(has_password).fold(message.to_owned(), |message, url| message.replace(url, "<URL>"))
}
