//! What a call costs from a thread that has no runtime.

use std::thread;
use std::time::Instant;

use crate::body::{Body, Size};
use crate::conditions::Conditions;
use crate::contenders::blocking::Contender::{self, *};
use crate::contenders::blocking::Sender;
use crate::report::{median, row, table, whole};
use crate::server::Server;
use crate::{Result, instructions};

const CONTENDERS: [Contender; 3] = [Typed, Backon, BackonDefault];
const ROUNDS: usize = 15;

/// The body, the number of threads, and the calls that each of them makes in a round.
const LOADS: [(Size, usize, usize); 4] =
    [(Size::Small, 1, 500), (Size::Small, 8, 200), (Size::Batch, 1, 20), (Size::Batch, 8, 10)];

pub fn run() -> Result {
    let title = "Instructions per blocking call";
    instructions::compare(title, "waits", &CONTENDERS, &[Backon, BackonDefault], Contender::name)?;

    let server = Server::start(Conditions::Fair)?;
    let senders = CONTENDERS.iter().map(|contender| contender.connect(&server.url));
    let senders = senders.collect::<Result<Vec<_>>>()?;
    table(
        "Blocking calls a second",
        1,
        &[&["Body", "Threads"][..], &CONTENDERS.map(Contender::name)].concat(),
    );
    for (size, threads, calls) in LOADS {
        let (body, mut rates) = (Body::new(size), CONTENDERS.map(|_| Vec::new()));
        // Turn about, so that whatever else the machine does falls on all alike.
        for _ in 0..ROUNDS {
            for (sender, rates) in senders.iter().zip(&mut rates) {
                rates.push(rate(sender, &body, threads, calls)?);
            }
        }
        row(&[&[size.name().into(), threads.to_string()][..], &rates.map(|rates| whole(median(&rates)))]
            .concat());
    }
    Ok(())
}

/// Makes healthy calls one at a time, which is what callgrind counts.
pub fn alone(contender: Contender, size: Size, calls: usize) -> Result {
    let server = Server::start(Conditions::Fair)?;
    rate(&contender.connect(&server.url)?, &Body::new(size), 1, calls).map(drop)
}

fn rate(send: &Sender, body: &Body, threads: usize, calls: usize) -> Result<f64> {
    let started = Instant::now();
    thread::scope(|scope| {
        let threads: Vec<_> =
            (0..threads).map(|_| scope.spawn(|| (0..calls).try_for_each(|_| send(body)))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| "a call panicked")?)
    })?;
    Ok((threads * calls) as f64 / started.elapsed().as_secs_f64())
}
