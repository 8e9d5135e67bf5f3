//! Many calls at once against a provider that throttles, goes down or loses answers.

use std::time::Instant;

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::Result;
use crate::body::{Body, Message};
use crate::chart::{self, Bar, Panel};
use crate::conditions::Conditions;
use crate::contenders::peers::Retries::{self, Ample, Usual};
use crate::contenders::{Contender, drive};
use crate::report::{row, table, whole};
use crate::server::{Meter, Server};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/performance.svg");

const FIELD: [(Contender, Retries); 7] = [
    (Contender::Typed, Usual),
    (Contender::ReqwestRetry, Usual),
    (Contender::ReqwestRetry, Ample),
    (Contender::Backon, Usual),
    (Contender::Backon, Ample),
    (Contender::Plain, Usual),
    (Contender::Plain, Ample),
];

struct Load {
    name: &'static str,
    conditions: Conditions,
    calls: usize,
    concurrency: usize,
    /// How many contenders run at once, each against a server of its own.
    abreast: usize,
}

const LOADS: [Load; 3] = [
    Load {
        name: "200 requests/s allowed",
        conditions: Conditions::Limited,
        calls: 3_000,
        concurrency: 500,
        abreast: 4,
    },
    Load {
        name: "Down for 10 s",
        conditions: Conditions::Outage,
        calls: 3_000,
        concurrency: 200,
        abreast: 4,
    },
    // This one is busy throughout, so contenders would compete for the processor.
    Load {
        name: "5 % of answers lost",
        conditions: Conditions::Lossy,
        calls: 6_000,
        concurrency: 100,
        abreast: 1,
    },
];

struct Figures {
    contender: Contender,
    retries: Retries,
    finished: usize,
    /// Requests beyond one for each finished call.
    wasted: f64,
    duplicates: usize,
    seconds: f64,
}

pub async fn run() -> Result {
    let mut panels = Vec::new();
    for load in &LOADS {
        let runs = stream::iter(FIELD).map(|(contender, retries)| load.measure(contender, retries));
        let field: Vec<_> = runs.buffered(load.abreast).try_collect().await?;
        load.print(&field);
        panels.push([
            load.panel("seconds", &field, |figures| (figures.seconds, format!("{:.1}", figures.seconds))),
            load.panel("wasted requests", &field, |figures| (figures.wasted, whole(figures.wasted))),
        ]);
    }
    let title =
        "Finishing every call: onceward on its defaults, the peers with 100 retries. Shorter is better.";
    Ok(std::fs::write(CHART, chart::draw(title, &panels))?)
}

impl Load {
    async fn measure(&self, contender: Contender, retries: Retries) -> Result<Figures> {
        let server = Server::start(self.conditions)?;
        let (sender, meter) = (contender.connect(&server.url, retries)?, Meter::new(&server.url)?);
        let bodies = (0..self.calls).map(Message::numbered).map(Body::one).collect();
        let (calls, concurrency) = (self.calls, self.concurrency);
        // A task of its own, so that its clock does not run while another contender is set up.
        let timed = tokio::spawn(async move {
            let started = Instant::now();
            (drive(sender, bodies, calls, concurrency).await, started.elapsed().as_secs_f64())
        });
        let (finished, seconds) = timed.await?;
        let tally = meter.now().await?;
        let wasted = (tally.requests - finished) as f64;
        Ok(Figures { contender, retries, finished, wasted, duplicates: tally.duplicates, seconds })
    }

    fn print(&self, field: &[Figures]) {
        let title =
            format!("{}: {} calls, {} at a time", self.name, whole(self.calls as f64), self.concurrency);
        table(&title, 1, &["Client", "Finished", "Wasted requests", "Duplicates", "Seconds"]);
        for figures in field {
            // Rounded down, so that 100 % means every call.
            let share = (figures.finished * 1_000 / self.calls) as f64 / 10.0;
            row(&[
                figures.contender.name().to_owned()
                    + if figures.retries == Ample { ", 100 retries" } else { "" },
                format!("{share} %"),
                whole(figures.wasted),
                figures.duplicates.to_string(),
                format!("{:.1}", figures.seconds),
            ]);
        }
    }

    /// Leaves out the peers' usual settings, on which giving up would pass for speed.
    fn panel(&self, unit: &str, field: &[Figures], figure: fn(&Figures) -> (f64, String)) -> Panel {
        let bars = field.iter().filter_map(|figures| {
            let ((value, label), ours) = (figure(figures), figures.contender == Contender::Typed);
            (ours || figures.retries == Ample).then(|| Bar {
                name: figures.contender.name(),
                value,
                label,
                ours,
            })
        });
        Panel { title: format!("{}: {unit}", self.name), bars: bars.collect() }
    }
}
