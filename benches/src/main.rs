//! The command line.

use onceward_benches::Result;
use onceward_benches::queues::{Setup, measure};
use onceward_benches::sections::{
    application, blocking, healthy, memory, middleware, outbox, pressure, scale, shapes, strain,
};
use onceward_benches::server;
use serde::de::DeserializeOwned;
use tokio::runtime::{Builder, Runtime};

const SECTIONS: [&str; 10] = [
    "healthy",
    "blocking",
    "middleware",
    "memory",
    "pressure",
    "outbox",
    "shapes",
    "application",
    "strain",
    "scale",
];

const USAGE: &str = "\
benches/run [all | healthy | blocking | middleware | memory | pressure | outbox | shapes | application | strain | scale]

One contender alone, to profile it:
benches/run calls CONTENDER BODY COUNT
    CONTENDER: typed, raw, frozen, stored, reqwest-retry, backon, plain, tuned; a peer may end in -default
    BODY: small, large, batch, unsorted
benches/run waits CONTENDER BODY COUNT
    CONTENDER: typed, backon, backon-default
benches/run layered CONTENDER BODY COUNT
    CONTENDER: layer, layer-timed-twice, reqwest-retry, reqwest-retry-same-work, tower, tower-retry
benches/run shape STORE SHAPE
    SHAPE: groups, accounts, hooked, blocked, scheduled, failing, busy-application
benches/run drain STORE LIBRARY COUNT CONCURRENCY [BATCH]
    STORE: sqlite, postgres
    LIBRARY: onceward, apalis, graphile
    BATCH: how many jobs a peer fetches at once; without it, the peer's defaults";

fn main() -> Result {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    run(&arguments.iter().map(String::as_str).collect::<Vec<_>>())
}

fn run(arguments: &[&str]) -> Result {
    match *arguments {
        [] | ["all"] => SECTIONS.into_iter().try_for_each(|section| run(&[section])),
        ["healthy"] => healthy::run(),
        ["blocking"] => blocking::run(),
        ["middleware"] => middleware::run(),
        ["memory"] => one_thread(memory::run()),
        ["pressure"] => all_cores(pressure::run()),
        ["outbox"] => all_cores(outbox::run()),
        ["shapes"] => all_cores(shapes::run()),
        ["shape", store, shape] => all_cores(shapes::alone(parse(store)?, parse(shape)?)),
        ["application"] => all_cores(application::run()),
        ["strain"] => all_cores(strain::run()),
        ["scale"] => all_cores(scale::run()),
        ["calls", contender, body, count] => {
            one_thread(healthy::alone(parse(contender)?, parse(body)?, parse(count)?))
        }
        ["waits", contender, body, count] => blocking::alone(parse(contender)?, parse(body)?, parse(count)?),
        ["layered", contender, body, count] => {
            one_thread(middleware::alone(parse(contender)?, parse(body)?, parse(count)?))
        }
        ["drain", store, library, count, concurrency, ref batch @ ..] => {
            let batch = batch.first().copied().map(parse).transpose()?;
            let setup = Setup { library: parse(library)?, concurrency: parse(concurrency)?, batch };
            all_cores(outbox::alone(parse(store)?, setup, parse(count)?))
        }
        // The parts that sections run in processes of their own.
        ["server", conditions] => one_thread(server::serve(parse(conditions)?)),
        ["worker", job] => all_cores(measure::worker(parse(job)?)),
        ["victim", urls] => all_cores(strain::victim(parse(urls)?)),
        ["idler", trial] => all_cores(measure::idler(parse(trial)?)),
        ["help"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => Err("unknown arguments; try `benches/run help`".into()),
    }
}

/// Reads JSON, or a bare word as a JSON string.
fn parse<T: DeserializeOwned>(argument: &str) -> Result<T> {
    Ok(serde_json::from_str(argument).or_else(|_| serde_json::from_value(argument.into()))?)
}

fn one_thread(work: impl Future<Output = Result>) -> Result {
    Builder::new_current_thread().enable_all().build()?.block_on(work)
}

fn all_cores(work: impl Future<Output = Result>) -> Result {
    Runtime::new()?.block_on(work)
}
