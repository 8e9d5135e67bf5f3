//! Many calls at once against a provider that throttles, fails or goes down.

mod neighbours;
mod provider;
mod run;
mod settings;
mod shapes;

use self::Bound::{Lost, LostOfPlain, Seconds, Slower, Wasted};
use self::provider::Doomed;
use self::run::{Figures, Sender, measure};
use self::shapes::{Shape, Stated};

/// How much longer than the plain loop a job may take, where that loop finishes it.
const SLOWER: f64 = 1.2;
/// The same, where some calls always fail.
const SLOWER_BESIDE_DOOMED: f64 = 1.5;
/// Where the plain loop loses more than this share of the calls, its time is no yardstick.
const FINISHED: f64 = 0.001;
/// Under overload, the share of the calls that may be lost beyond the plain loop's, by not being sent late…
const UNSENT: f64 = 0.04;
/// …and the share that may run and yet be reported as failed.
const CUT_OFF: f64 = 0.006;
/// The share of the requests that may be wasted under a stated quota.
const WASTED_IF_STATED: f64 = 0.01;
/// The calls that a run may lose by bad luck, on average. A single run may lose none.
const BAD_LUCK: f64 = 0.25;
/// Luck decides a small job, so it is repeated until it has made about this many calls.
const SAMPLE: usize = 2000;

/// Bounds that are a shape's own.
#[derive(Clone, Copy)]
enum Bound {
    Lost(f64),
    Wasted(f64),
    Seconds(f64),
    /// The time, as a multiple of the plain loop's.
    Slower(f64),
    /// The share of the plain loop's losses.
    LostOfPlain(f64),
}

/// Goals beyond those of every shape.
const GOALS: &[(&str, Bound)] = &[
    ("bucket 200/s", Wasted(800.0)),
    ("bucket 200/s", Seconds(16.5)),
    ("bucket 200/s, no Retry-After", Wasted(800.0)),
    ("bucket 200/s, no Retry-After", Seconds(16.5)),
    ("200/s, client stalls 300 ms", Wasted(1100.0)),
    ("200/s, both stall 100 ms", Wasted(950.0)),
    ("down for 10 s", Wasted(300.0)),
    ("down for 10 s", Seconds(11.5)),
    ("500 to all for 10 s", Wasted(300.0)),
    ("500 to all for 10 s", Seconds(11.5)),
    ("5 % dropped at random", Wasted(400.0)),
    ("5 % dropped at random", Seconds(2.2)),
];

/// The shapes that fall short, with what they are held to instead.
const MISSES: &[(&str, Bound)] = &[
    // An outage that outlasts the hold costs calls, though no more than it costs the plain loop.
    ("down for 5 s, 50 workers", LostOfPlain(0.3)),
    ("down for 10 s, few workers", LostOfPlain(1.0)),
    ("down for 25 s, 400 workers", LostOfPlain(0.01)),
    ("down for 60 s", LostOfPlain(1.0)),
    ("down for 60 s, few workers", LostOfPlain(1.0)),
    ("down for 1 s in every 1.3", LostOfPlain(0.5)),
    ("500 to all for 60 s", LostOfPlain(1.0)),
    ("500 to all for 60 s, few workers", LostOfPlain(1.0)),
    // Until one of them gives up, this gets the same answers as "down for 10 s", in which none may.
    ("200 calls in a row always 503", Slower(4.0)),
    // And this gets those of "fixed 600 in 60 s, no Retry-After".
    ("40 calls in a row always 429, no Retry-After", Slower(17.0)),
    // On a shared quota, 429s that others cause look random, and more of them are put up with.
    ("200/s, a greedy neighbour", Lost(1.0)),
    // A probe at the end of a window is told to wait for longer than the rest of the job takes.
    ("fixed 200 in 1 s, short job", Slower(1.5)),
    ("sliding 200 in 1 s, short job", Slower(1.5)),
    // A sliding window keeps the opening burst's shape, so its end is met at speed each time.
    ("sliding 200 in 1 s", Lost(1.0)),
    ("sliding 500 in 10 s", Wasted(600.0)),
    // The first burst leaves before any header has come.
    ("headers: fixed 200 in 1 s, 500 workers", Wasted(300.0)),
];

fn setting(name: &str, default: u32) -> u32 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Also prints the shape's row of the table, which takes the mean of `SEEDS` runs from `FIRST_SEED` on.
fn compare(shape: &Shape) -> [Figures; 2] {
    let (first, runs) = (setting("FIRST_SEED", 0), setting("SEEDS", 1).max((SAMPLE / shape.calls) as u32));
    let figures = [Sender::Plain, Sender::Onceward].map(|sender| measure(shape, sender, first..first + runs));
    let [plain, ours] = figures.map(|of| {
        let ran = if of.ran > 0.0 { format!(" ({:.1} ran)", of.ran) } else { String::new() };
        format!("{:.1}{ran} | {:.0} | {:.1}", of.lost, of.wasted, of.seconds)
    });
    println!("| {} | {} | {} | {plain} | {ours} |", shape.name, shape.calls, shape.workers);
    figures
}

fn check(shapes: Vec<Shape>) {
    let mut faults = Vec::new();
    for shape in shapes {
        let [plain, ours] = compare(&shape);
        let (calls, random) = (shape.calls as f64, shape.conditions.random);
        // Under random faults a few calls are unlucky six times, and the unluckiest sets the time.
        let unlucky = (3.0 * calls * random.powi(5)).ceil().max(BAD_LUCK);
        let time = |figures: Figures| if random > 0.0 { figures.bulk_seconds } else { figures.seconds };
        let slower = if shape.conditions.doomed == Doomed::Nobody { SLOWER } else { SLOWER_BESIDE_DOOMED };

        let (mut lost, ran) =
            if shape.overloaded { (plain.lost + UNSENT * calls, CUT_OFF * calls) } else { (unlucky, 0.0) };
        let mut wasted =
            if shape.stated == Stated::Nowhere { 1.1 * plain.wasted } else { WASTED_IF_STATED * calls };
        let mut seconds = if plain.lost <= FINISHED * calls { slower * time(plain) } else { f64::INFINITY };
        for (_, bound) in GOALS.iter().chain(MISSES).filter(|(name, _)| *name == shape.name) {
            match *bound {
                Lost(most) => lost = most,
                LostOfPlain(share) => lost = share * plain.lost,
                Slower(times) => seconds = times * time(plain),
                Wasted(most) => wasted = most,
                Seconds(most) => seconds = seconds.min(most),
            }
        }
        if time(ours) > seconds || ours.lost > lost || ours.ran > ran || ours.wasted > wasted {
            faults.push(format!("{}: {ours:.1?}, against the plain loop's {plain:.1?}", shape.name));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn token_buckets() {
    check(shapes::buckets());
}

#[test]
fn busy_machines() {
    check(shapes::stalls());
}

/// Only an unlucky bunch of 429s can make the rate collapse, so every run must pass, and not just their mean.
#[test]
fn short_stalls_never_make_the_rate_collapse() {
    let shapes: Vec<_> =
        shapes::stalls().into_iter().filter(|it| it.name.ends_with("stalls 50 ms")).collect();
    assert_eq!(shapes.len(), 2);
    for shape in shapes {
        for seed in 0..8 {
            let ours = measure(&shape, Sender::Onceward, seed..seed + 1);
            let steady = ours.lost == 0.0 && ours.wasted <= 800.0 && ours.seconds <= 16.5;
            assert!(steady, "{}, seed {seed}: {ours:.1?}", shape.name);
        }
    }
}

#[test]
fn windows_and_concurrency_caps() {
    check(shapes::windows());
}

#[test]
fn limits_that_move_or_are_shared() {
    check(shapes::changing());
}

#[test]
fn stated_quotas() {
    check(shapes::stated());
}

#[test]
fn random_faults() {
    check(shapes::random());
}

/// One unlucky run that slows to a crawl would hide in a mean.
#[test]
fn random_429s_never_make_the_rate_collapse() {
    let shape = shapes::random().into_iter().find(|it| it.name == "200/s and 30 % 429 at random").unwrap();
    for seed in 0..setting("SEEDS", 8) {
        let ours = measure(&shape, Sender::Onceward, seed..seed + 1);
        assert!(ours.seconds <= 90.0 && ours.lost <= 12.0, "seed {seed}: {ours:.1?}");
    }
}

#[test]
fn outages() {
    check(shapes::outages());
}

#[test]
fn calls_that_always_fail() {
    check(shapes::doomed());
}

#[test]
fn calls_that_keep_arriving() {
    check(shapes::streams());
}
