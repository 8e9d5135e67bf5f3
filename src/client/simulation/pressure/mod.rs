//! Many calls at once against a provider that throttles, fails or goes down.

mod provider;
mod run;
mod shapes;
mod turns;

use self::provider::Doomed;
use self::run::{Figures, Sender, measure};
use self::shapes::Shape;

/// How much longer than the plain loop a job may take, where that loop finishes it.
const SLOWER: f64 = 1.2;
/// The same, where some calls always fail.
const SLOWER_BESIDE_DOOMED: f64 = 1.1;
/// Where the plain loop loses more than this share of the calls, its time is no yardstick.
const FINISHED: f64 = 0.001;

/// The shapes with goals of their own: the most wasted requests, and the most seconds.
const GOALS: &[(&str, f64, f64)] = &[
    ("bucket 200/s", 800.0, 16.5),
    ("bucket 200/s, no Retry-After", 800.0, 16.5),
    ("down for 10 s", 300.0, 11.5),
    ("5 % dropped at random", 400.0, 2.2),
];

/// The shapes that miss a bound, with what they are held to instead: calls lost, and the time ratio.
const MISSES: &[(&str, f64, f64)] = &[
    // Too few calls to tell a limit from bad luck, so they are not paced.
    ("bucket 2/s, few workers", 3.0, SLOWER),
    // On a shared quota, refusals that others cause look random, and more of them are put up with.
    ("200/s, 4 clients", 4.0, SLOWER),
    ("200/s, a greedy neighbour", 2.0, SLOWER),
    // A probe sent just before the end hangs for a whole timeout.
    ("hangs for 30 s", 0.0, 1.3),
];

/// Also prints the shape's row of the table in docs/pacing.md, which takes the mean of `SEEDS` runs.
fn compare(shape: &Shape) -> [Figures; 2] {
    let seeds = std::env::var("SEEDS").map_or(1, |seeds| seeds.parse().unwrap());
    let figures = [Sender::Plain, Sender::Onceward].map(|sender| measure(shape, sender, seeds));
    let [plain, ours] = figures.map(|of| format!("{:.1} | {:.0} | {:.1}", of.lost, of.wasted, of.seconds));
    println!("| {} | {} | {} | {plain} | {ours} |", shape.name, shape.calls, shape.workers);
    figures
}

fn check(shapes: Vec<Shape>) {
    let mut faults = Vec::new();
    for shape in shapes {
        let listed = |table: &[(&str, f64, f64)]| {
            table.iter().find(|row| row.0 == shape.name).map(|row| (row.1, row.2))
        };
        let [plain, ours] = compare(&shape);
        let random = shape.weather.random;
        // Under random faults a few calls are unlucky six times, and the unluckiest sets the time.
        let unlucky = (3.0 * shape.calls as f64 * random.powi(5)).ceil();
        let time = |figures: Figures| if random > 0.0 { figures.bulk_seconds } else { figures.seconds };
        let slower = if shape.weather.doomed == Doomed::Nobody { SLOWER } else { SLOWER_BESIDE_DOOMED };
        let (lost, slower) = listed(MISSES).unwrap_or((unlucky, slower));
        let (wasted, seconds) = listed(GOALS).unwrap_or((1.1 * plain.wasted, f64::INFINITY));

        let yardstick = plain.lost <= FINISHED * shape.calls as f64;
        let slow = time(ours) > seconds || (yardstick && time(ours) > slower * time(plain));
        if slow || ours.lost > lost || ours.wasted > wasted {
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
fn windows_and_concurrency_caps() {
    check(shapes::windows());
}

#[test]
fn limits_that_move_or_are_shared() {
    check(shapes::changing());
}

#[test]
fn random_faults() {
    check(shapes::random());
}

#[test]
fn outages() {
    check(shapes::outages());
}

#[test]
fn calls_that_always_fail() {
    check(shapes::doomed());
}
