//! The loads that pacing is measured on.

use super::provider::Answer::{self, Dropped, Hang, InternalError, Throttled, Unavailable};
use super::provider::Limit::{self, Bucket, Concurrent, Fixed, Sliding};
use super::provider::RetryAfter::{self, Absent, Exact};
use super::provider::{Conditions, Doomed, Stalls};

const USUAL: Limit = Bucket(200.0, 100.0);
const THROTTLED: Answer = Throttled(Some(1));
const OUTAGE_START: f64 = 0.2;

/// Who else draws on the same quota.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Company {
    Alone,
    /// The workers are split among this many clients.
    Clients(usize),
    /// A plain loop with this many workers and no end of work.
    Greedy(usize),
}

/// Who says what the quota is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stated {
    Nowhere,
    InHeaders,
    /// This many requests in this many seconds.
    ByUser(u32, f64),
}

/// A job that a pool of workers sends through some conditions.
#[derive(Clone, Debug)]
pub struct Shape {
    pub name: &'static str,
    pub calls: usize,
    pub workers: usize,
    /// The seconds between one call's arrival and the next, whether or not earlier ones have ended.
    pub interval: f64,
    pub deadline: f64,
    /// Whether more calls arrive than can be served by their deadlines.
    pub overloaded: bool,
    pub endpoints: usize,
    pub company: Company,
    pub stated: Stated,
    /// The client's own stalls.
    pub stalls: Option<Stalls>,
    pub conditions: Conditions,
}

fn job(name: &'static str, calls: usize, workers: usize) -> Shape {
    let conditions = Conditions {
        limit: Limit::None,
        change: None,
        retry_after: RetryAfter::OneSecond,
        latency: 0.02,
        refusal: 0.02,
        stragglers: 0.0,
        fault: Unavailable,
        outage: 0.0..0.0,
        period: f64::INFINITY,
        doomed: Doomed::Nobody,
        random: 0.0,
        reading: 0.0,
        stalls: None,
    };
    Shape {
        name,
        calls,
        workers,
        interval: 0.0,
        deadline: 120.0,
        overloaded: false,
        endpoints: 1,
        company: Company::Alone,
        stated: Stated::Nowhere,
        stalls: None,
        conditions,
    }
}

/// Calls that arrive at `rate` a second, each with a worker of its own.
fn stream(name: &'static str, calls: usize, rate: f64) -> Shape {
    Shape { interval: 1.0 / rate, ..job(name, calls, calls) }
}

impl Shape {
    fn too_many_for(self, deadline: f64) -> Self {
        Self { deadline, overloaded: true, ..self }
    }

    fn stragglers(mut self, share: f64) -> Self {
        self.conditions.stragglers = share;
        self
    }

    fn limit(mut self, limit: Limit) -> Self {
        self.conditions.limit = limit;
        self
    }

    fn then(mut self, at: f64, limit: Limit) -> Self {
        self.conditions.change = Some((at, limit));
        self
    }

    fn retry_after(mut self, retry_after: RetryAfter) -> Self {
        self.conditions.retry_after = retry_after;
        self
    }

    fn latency(mut self, latency: f64) -> Self {
        self.conditions.latency = latency;
        self
    }

    /// Even a refusal takes this long.
    fn far(mut self, seconds: f64) -> Self {
        (self.conditions.latency, self.conditions.refusal) = (seconds, seconds);
        self
    }

    fn down(mut self, seconds: f64, fault: Answer) -> Self {
        (self.conditions.outage, self.conditions.fault) = (OUTAGE_START..OUTAGE_START + seconds, fault);
        self
    }

    fn every(mut self, period: f64) -> Self {
        self.conditions.period = period;
        self
    }

    fn random(mut self, share: f64, fault: Answer) -> Self {
        (self.conditions.random, self.conditions.fault) = (share, fault);
        self
    }

    fn doomed(mut self, doomed: Doomed, fault: Answer) -> Self {
        (self.conditions.doomed, self.conditions.fault) = (doomed, fault);
        self
    }

    fn provider_stalls(mut self, longest: f64) -> Self {
        self.conditions.stalls = Some(Stalls(longest));
        self
    }

    fn reading(mut self, longest: f64) -> Self {
        self.conditions.reading = longest;
        self
    }

    fn client_stalls(self, longest: f64) -> Self {
        Self { stalls: Some(Stalls(longest)), ..self }
    }

    fn endpoints(self, endpoints: usize) -> Self {
        Self { endpoints, ..self }
    }

    fn stated(self, stated: Stated) -> Self {
        Self { stated, ..self }
    }

    fn with(self, company: Company) -> Self {
        Self { company, ..self }
    }
}

pub fn buckets() -> Vec<Shape> {
    vec![
        job("bucket 200/s", 3000, 500).limit(USUAL),
        job("bucket 200/s, few workers", 3000, 20).limit(USUAL),
        job("bucket 200/s, no Retry-After", 3000, 500).limit(USUAL).retry_after(Absent),
        job("bucket 200/s, no Retry-After, few workers", 3000, 20).limit(USUAL).retry_after(Absent),
        job("bucket 200/s, all calls at once", 3000, 3000).limit(USUAL),
        job("bucket 200/s, short job", 300, 100).limit(USUAL),
        job("bucket 200/s, burst of 5", 2000, 200).limit(Bucket(200.0, 5.0)),
        job("bucket 2/s", 100, 20).limit(Bucket(2.0, 2.0)),
        job("bucket 2/s, few workers", 60, 3).limit(Bucket(2.0, 2.0)),
        job("bucket 2/s, 5 workers", 60, 5).limit(Bucket(2.0, 2.0)),
        job("bucket 2/s, 5 workers, no Retry-After", 60, 5).limit(Bucket(2.0, 2.0)).retry_after(Absent),
        job("bucket 5/s, 5 workers", 150, 5).limit(Bucket(5.0, 5.0)),
        job("bucket 10/s, burst of 1", 300, 30).limit(Bucket(10.0, 1.0)),
        job("bucket 20/s", 600, 100).limit(Bucket(20.0, 20.0)),
        job("bucket 70/s, 100 ms answers", 1500, 120).limit(Bucket(70.0, 30.0)).latency(0.1),
        job("bucket 2,000/s", 10000, 500).limit(Bucket(2000.0, 1000.0)),
        job("bucket 200/s, 1 ms answers", 3000, 200).limit(USUAL).latency(0.001),
        job("bucket 200/s, 300 ms answers", 3000, 500).limit(USUAL).latency(0.3),
        job("bucket 200/s, 300 ms away", 3000, 500).limit(USUAL).far(0.3),
        job("bucket 25/s, 150 ms away", 600, 50).limit(Bucket(25.0, 25.0)).far(0.15),
        job("bucket 50/s, 2 s answers", 1500, 300).limit(Bucket(50.0, 50.0)).latency(2.0),
        job("bucket 50/s, 2 s answers, few workers", 1000, 110).limit(Bucket(50.0, 50.0)).latency(2.0),
    ]
}

pub fn stalls() -> Vec<Shape> {
    let usual = |name| job(name, 3000, 500).limit(USUAL);
    let both = |shape: Shape, longest| shape.provider_stalls(longest).client_stalls(longest);
    vec![
        usual("200/s, 3 ms to read").reading(0.003),
        both(usual("200/s, 2 ms to read, both stall 30 ms").reading(0.002), 0.03),
        usual("200/s, provider stalls 50 ms").provider_stalls(0.05),
        usual("200/s, provider stalls 300 ms").provider_stalls(0.3),
        usual("200/s, client stalls 50 ms").client_stalls(0.05),
        usual("200/s, client stalls 300 ms").client_stalls(0.3),
        both(usual("200/s, both stall 100 ms"), 0.1),
        both(usual("200/s, both stall 50 ms, no Retry-After").retry_after(Absent), 0.05),
        both(usual("200/s, both stall 20 ms, 1 ms answers").latency(0.001), 0.02),
        both(job("200/s, both stall 50 ms, few workers", 3000, 20).limit(USUAL), 0.05),
        both(job("20/s, both stall 300 ms", 600, 100).limit(Bucket(20.0, 20.0)), 0.3),
        both(job("2,000/s, both stall 30 ms", 10000, 500).limit(Bucket(2000.0, 1000.0)), 0.03),
        both(job("fixed 200 in 1 s, both stall 50 ms", 3000, 200).limit(Fixed(200, 1.0)), 0.05),
    ]
}

pub fn windows() -> Vec<Shape> {
    vec![
        job("fixed 200 in 1 s", 3000, 500).limit(Fixed(200, 1.0)),
        job("fixed 200 in 1 s, few workers", 3000, 50).limit(Fixed(200, 1.0)),
        job("fixed 200 in 1 s, short job", 500, 100).limit(Fixed(200, 1.0)),
        job("fixed 200 in 1 s, 300 ms answers", 3000, 150).limit(Fixed(200, 1.0)).latency(0.3),
        job("fixed 100 in 1 s, 150 ms away", 1500, 100).limit(Fixed(100, 1.0)).far(0.15),
        job("fixed 100 in 1 s, all calls at once", 1500, 1500).limit(Fixed(100, 1.0)),
        job("fixed 90 in 3 s, no Retry-After", 900, 60).limit(Fixed(90, 3.0)).retry_after(Absent),
        job("fixed 5 in 1 s", 150, 20).limit(Fixed(5, 1.0)),
        job("fixed 500 in 10 s", 3000, 100).limit(Fixed(500, 10.0)).retry_after(Exact),
        job("fixed 500 in 10 s, short job", 1000, 100).limit(Fixed(500, 10.0)).retry_after(Exact),
        job("fixed 500 in 10 s, no Retry-After", 3000, 100).limit(Fixed(500, 10.0)).retry_after(Absent),
        job("fixed 100 in 10 s, 1 s answers", 400, 50)
            .limit(Fixed(100, 10.0))
            .retry_after(Exact)
            .latency(1.0),
        job("fixed 600 in 60 s", 3000, 100).limit(Fixed(600, 60.0)).retry_after(Exact),
        job("fixed 600 in 60 s, short job", 1000, 100).limit(Fixed(600, 60.0)).retry_after(Exact),
        job("fixed 600 in 60 s, no Retry-After", 2000, 100).limit(Fixed(600, 60.0)).retry_after(Absent),
        job("sliding 200 in 1 s", 3000, 500).limit(Sliding(200, 1.0)),
        job("sliding 200 in 1 s, few workers", 3000, 50).limit(Sliding(200, 1.0)),
        job("sliding 200 in 1 s, short job", 500, 100).limit(Sliding(200, 1.0)),
        job("sliding 500 in 10 s", 3000, 100).limit(Sliding(500, 10.0)).retry_after(Exact),
        job("sliding 500 in 10 s, short job", 1000, 100).limit(Sliding(500, 10.0)).retry_after(Exact),
        job("sliding 600 in 60 s", 3000, 100).limit(Sliding(600, 60.0)).retry_after(Exact),
        job("sliding 600 in 60 s, short job", 1000, 100).limit(Sliding(600, 60.0)).retry_after(Exact),
        job("10 at once", 3000, 100).limit(Concurrent(10)),
        job("20 at once, few workers", 3000, 30).limit(Concurrent(20)),
        job("4 at once, 500 ms answers", 200, 30).limit(Concurrent(4)).latency(0.5),
    ]
}

pub fn stated() -> Vec<Shape> {
    let headers = |name, calls, workers, limit| {
        job(name, calls, workers).limit(limit).retry_after(Exact).stated(Stated::InHeaders)
    };
    let user = |name, calls, workers, limit, requests, per| {
        job(name, calls, workers).limit(limit).stated(Stated::ByUser(requests, per))
    };
    vec![
        headers("headers: fixed 200 in 1 s", 3000, 100, Fixed(200, 1.0)),
        headers("headers: fixed 200 in 1 s, 500 workers", 3000, 500, Fixed(200, 1.0)),
        headers("headers: fixed 200 in 1 s, 300 ms answers", 3000, 150, Fixed(200, 1.0)).latency(0.3),
        headers("headers: fixed 200 over 5 endpoints", 3000, 100, Fixed(200, 1.0)).endpoints(5),
        headers("headers: fixed 5 in 1 s", 150, 5, Fixed(5, 1.0)),
        headers("headers: fixed 600 in 60 s", 2000, 100, Fixed(600, 60.0)),
        headers("headers: sliding 500 in 10 s", 3000, 100, Sliding(500, 10.0)),
        headers("headers: bucket 200/s", 3000, 100, USUAL),
        headers("headers: fixed 200 lifted after 5 s", 6000, 100, Fixed(200, 1.0)).then(5.0, Limit::None),
        user("stated: bucket 200/s", 3000, 500, USUAL, 100, 0.5),
        user("stated: bucket 2/s, 5 workers", 60, 5, Bucket(2.0, 2.0), 2, 1.0),
        user("stated: fixed 200 in 1 s, all calls at once", 3000, 3000, Fixed(200, 1.0), 200, 1.0),
        user("stated: fixed 200 over 5 endpoints", 3000, 500, Fixed(200, 1.0), 200, 1.0).endpoints(5),
        user("stated: sliding 200 in 1 s, 300 ms answers", 3000, 150, Sliding(200, 1.0), 200, 1.0)
            .latency(0.3),
        user("stated: sliding 600 in 60 s", 2000, 100, Sliding(600, 60.0), 600, 60.0),
    ]
}

pub fn changing() -> Vec<Shape> {
    vec![
        job("200/s lifted after 5 s", 6000, 100).limit(USUAL).then(5.0, Limit::None),
        job("10/s lifted after 10 s", 3000, 15).limit(Bucket(10.0, 10.0)).then(10.0, Limit::None),
        job("fixed 200 lifted after 5 s", 6000, 100).limit(Fixed(200, 1.0)).then(5.0, Limit::None),
        job("50/s raised to 500/s", 4000, 50).limit(Bucket(50.0, 50.0)).then(5.0, Bucket(500.0, 250.0)),
        job("200/s lowered to 40/s", 2000, 200).limit(USUAL).then(5.0, Bucket(40.0, 20.0)),
        job("200/s, 4 clients", 3000, 400).limit(USUAL).with(Company::Clients(4)),
        job("200/s, a greedy neighbour", 2000, 30).limit(USUAL).with(Company::Greedy(30)),
        job("200/s over 5 endpoints", 3000, 500).limit(USUAL).endpoints(5),
        job("20/s over 5 endpoints", 600, 100).limit(Bucket(20.0, 20.0)).endpoints(5),
        job("fixed 200 over 5 endpoints", 3000, 200).limit(Fixed(200, 1.0)).endpoints(5),
    ]
}

pub fn random() -> Vec<Shape> {
    vec![
        job("5 % 429 at random", 3000, 100).random(0.05, THROTTLED),
        job("30 % 429 at random", 3000, 100).random(0.3, Throttled(None)),
        job("30 % 429 at random, 5 workers", 300, 5).random(0.3, THROTTLED),
        job("15 % 503 at random", 3000, 100).random(0.15, Unavailable),
        job("30 % 503 at random, 1 s answers", 3000, 200).random(0.3, Unavailable).latency(1.0),
        job("5 % dropped at random", 6000, 100).random(0.05, Dropped),
        job("200/s and 10 % 503 at random", 3000, 200).limit(USUAL).random(0.1, Unavailable),
        job("200/s and 30 % 429 at random", 3000, 200).limit(USUAL).random(0.3, THROTTLED),
        job("200/s lifted, 15 % 429 at random", 6000, 200)
            .limit(USUAL)
            .then(3.0, Limit::None)
            .random(0.15, Throttled(None)),
        job("200/s lifted, 8 % 503 at random", 6000, 200)
            .limit(USUAL)
            .then(3.0, Limit::None)
            .random(0.08, Unavailable),
        job("200/s and 10 % 503, 5 endpoints", 3000, 200).limit(USUAL).random(0.1, Unavailable).endpoints(5),
    ]
}

pub fn outages() -> Vec<Shape> {
    vec![
        job("429 to all for 50 ms", 6000, 100).down(0.05, THROTTLED),
        job("down for 1 s", 3000, 100).down(1.0, Unavailable),
        job("down for 1.5 s, 1 s answers", 1000, 100).down(1.5, Unavailable).latency(1.0),
        job("down for 10 s", 3000, 200).down(10.0, Unavailable),
        job("down for 10 s, 5 endpoints", 3000, 200).down(10.0, Unavailable).endpoints(5),
        job("down for 10 s, 40 endpoints", 3000, 200).down(10.0, Unavailable).endpoints(40),
        job("down for 10 s, few workers", 500, 10).down(10.0, Unavailable),
        job("down for 60 s", 3000, 200).down(60.0, Unavailable),
        job("down for 60 s, few workers", 500, 10).down(60.0, Unavailable),
        job("down for 1 s in every 1.3", 1000, 16).down(1.0, Unavailable).every(1.3),
        job("down for 10 s, and 10 % 503 at random", 3000, 200)
            .down(10.0, Unavailable)
            .random(0.1, Unavailable),
        job("down for 10 s, under 200/s", 3000, 500).limit(USUAL).down(10.0, Unavailable),
        job("500 to all for 10 s", 3000, 200).down(10.0, InternalError),
        job("500 to all for 60 s", 3000, 200).down(60.0, InternalError),
        job("500 to all for 60 s, few workers", 500, 10).down(60.0, InternalError),
        job("down for 5 s, 50 workers", 1000, 50).down(5.0, Unavailable),
        job("down for 25 s, 400 workers", 6000, 400).down(25.0, Dropped),
        job("hangs for 5 s", 3000, 100).down(5.0, Hang),
        job("hangs for 25 s", 3000, 100).down(25.0, Hang),
        job("hangs for 30 s", 3000, 100).down(30.0, Hang),
    ]
}

pub fn doomed() -> Vec<Shape> {
    vec![
        job("one endpoint always 503", 3000, 100).doomed(Doomed::Endpoint, Unavailable),
        job("one endpoint always 503, few workers", 500, 10).doomed(Doomed::Endpoint, Unavailable),
        job("one endpoint always 429", 3000, 100).doomed(Doomed::Endpoint, THROTTLED),
        job("some calls always 503", 3000, 100).doomed(Doomed::Calls(0.1), Unavailable),
        job("some calls always 429", 3000, 100).doomed(Doomed::Calls(0.1), THROTTLED),
        job("20/s, some calls always 429", 500, 40)
            .limit(Bucket(20.0, 20.0))
            .doomed(Doomed::Calls(0.1), THROTTLED),
        job("200/s, one endpoint always 503", 3000, 200).limit(USUAL).doomed(Doomed::Endpoint, Unavailable),
        job("200/s, some calls always 503", 3000, 200).limit(USUAL).doomed(Doomed::Calls(0.1), Unavailable),
        job("30 % of calls always 429", 300, 16).doomed(Doomed::Calls(0.3), THROTTLED),
        job("half the calls always 500", 160, 16).doomed(Doomed::Calls(0.5), InternalError),
        job("half the calls always 503", 160, 16).doomed(Doomed::Calls(0.5), Unavailable),
        job("16 calls in a row always 500", 166, 16).doomed(Doomed::Run(16), InternalError),
        job("16 calls in a row always 503", 166, 16).doomed(Doomed::Run(16), Unavailable),
        job("16 calls in a row always 429", 166, 16).doomed(Doomed::Run(16), THROTTLED),
        job("24 calls in a row always 503, 8 workers", 300, 8).doomed(Doomed::Run(24), Unavailable),
        job("20 % of calls always 429, no Retry-After", 1000, 40).doomed(Doomed::Calls(0.2), Throttled(None)),
        job("30 % of calls always 503, 300 ms answers", 1000, 60)
            .doomed(Doomed::Calls(0.3), Unavailable)
            .latency(0.3),
        job("30 % of calls always 429, many workers", 2000, 100).doomed(Doomed::Calls(0.3), THROTTLED),
        job("100 calls in a row always 503", 400, 50).doomed(Doomed::Run(100), Unavailable),
        job("300 calls in a row always 500", 1000, 100).doomed(Doomed::Run(300), InternalError),
        job("600 calls in a row always 503", 1000, 100).doomed(Doomed::Run(600), Unavailable),
        job("200 calls in a row always 503", 1000, 200).doomed(Doomed::Run(200), Unavailable),
        job("100 calls in a row always 429", 400, 50).doomed(Doomed::Run(100), THROTTLED),
        job("40 calls in a row always 429, no Retry-After", 400, 40).doomed(Doomed::Run(40), Throttled(None)),
        job("48 calls in a row always 429", 198, 16).doomed(Doomed::Run(48), THROTTLED),
        job("48 calls in a row always 500", 198, 16).doomed(Doomed::Run(48), InternalError),
    ]
}

pub fn streams() -> Vec<Shape> {
    let overload = |name| stream(name, 600, 20.0).limit(Bucket(10.0, 10.0)).too_many_for(5.0);
    vec![
        overload("20/s into 10/s, 5 s deadline"),
        overload("20/s into 10/s, 5 s deadline, 300 ms answers").latency(0.3),
        overload("20/s into 10/s, 5 s deadline, uneven answers").latency(0.3).stragglers(0.05),
        overload("20/s into 10/s, 5 s deadline, 2 s answers").latency(2.0),
        overload("20/s into fixed 10 in 1 s, 5 s deadline").limit(Fixed(10, 1.0)).latency(0.3),
        stream("30/s into 4/s, 300 ms answers", 1350, 30.0)
            .limit(Bucket(4.0, 4.0))
            .latency(0.3)
            .too_many_for(120.0),
        stream("220/s into 200/s, 2 s deadline", 4000, 220.0).limit(USUAL).too_many_for(2.0),
        stream("50/s, down for 10 s", 1000, 50.0).down(10.0, Unavailable),
        stream("50/s, down for 10 s, 5 s deadline", 1000, 50.0).down(10.0, Unavailable).too_many_for(5.0),
        stream("50/s, down for 60 s", 4000, 50.0).down(60.0, Unavailable),
        stream("50/s, 500 to all for 10 s", 1000, 50.0).down(10.0, InternalError),
    ]
}
