//! A server on loopback that keeps keys, and leaves every answer to a contract.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use onceward::{Client, Dialect, Effect, Error, KeyPlace, NextStep};
use serde_json::Value;

use crate::support::brisk;

/// What has become of a request.
pub enum Case {
    /// It ran, and made the object with this number.
    Ran(usize),
    /// Its key made this object earlier.
    Repeat(usize),
    InProgress,
    ChangedBody(usize),
    /// It ran, failed halfway, and left no key behind.
    Crashed,
    /// It was turned away before its key was looked up, for a reason that passes.
    Busy,
    Invalid,
}

/// What goes wrong with the next request.
#[derive(Clone, Copy, PartialEq)]
pub enum Mishap {
    LoseAnswer,
    StillRunning,
    Crash,
    Busy,
    Invalid,
}

#[derive(Default)]
struct State {
    mishaps: VecDeque<Mishap>,
    keys: HashMap<String, (usize, Bytes)>,
    runs: usize,
}

impl State {
    fn handle(&mut self, key: Option<String>, body: Bytes, mishap: Option<Mishap>) -> Case {
        match (mishap, key.as_ref().and_then(|key| self.keys.get(key))) {
            (Some(Mishap::Busy), _) => Case::Busy,
            (Some(Mishap::StillRunning), Some(_)) => Case::InProgress,
            (_, Some((id, first))) if *first == body => Case::Repeat(*id),
            (_, Some((id, _))) => Case::ChangedBody(*id),
            (Some(Mishap::Invalid), None) => Case::Invalid,
            (_, None) => {
                self.runs += 1;
                if mishap == Some(Mishap::Crash) {
                    return Case::Crashed;
                }
                self.keys.extend(key.map(|key| (key, (self.runs, body))));
                Case::Ran(self.runs)
            }
        }
    }
}

pub struct Mock {
    pub client: Client,
    state: Arc<Mutex<State>>,
}

impl Mock {
    /// The server reads its key from `place`, and the `contract` answers a case at a path.
    pub async fn start(dialect: Dialect, place: KeyPlace, contract: fn(Case, &str) -> Response) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let serve = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let key = match place {
                KeyPlace::Header(name) => headers.get(name).map(|key| key.to_str().unwrap().into()),
                KeyPlace::Field(name) => {
                    serde_json::from_slice::<Value>(&body).unwrap()[name].as_str().map(Into::into)
                }
                _ => unimplemented!("no contract here quotes its key"),
            };
            let mut state = shared.lock().unwrap();
            let mishap = state.mishaps.pop_front();
            let answer = contract(state.handle(key, body, mishap), uri.path());
            let broken =
                || Body::from_stream(futures_util::stream::iter([Err::<Bytes, _>("the answer is lost")]));
            if mishap == Some(Mishap::LoseAnswer) { answer.map(|_| broken()) } else { answer }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
        let client =
            Client::builder(dialect).base_url(url).secret("first-secret").retry(brisk()).build().unwrap();
        Self { client, state }
    }

    /// The client, whose next requests meet these mishaps.
    pub fn through(&self, mishaps: &[Mishap]) -> &Client {
        self.state.lock().unwrap().mishaps.extend(mishaps);
        &self.client
    }

    pub fn runs(&self) -> usize {
        self.state.lock().unwrap().runs
    }
}

pub fn answer(status: u16, body: Value) -> Response {
    (StatusCode::from_u16(status).unwrap(), axum::Json(body)).into_response()
}

pub fn with_header(name: &'static str, value: &str, answer: Response) -> Response {
    ([(name, value)], answer).into_response()
}

#[track_caller]
pub fn assert_in_doubt(error: Error) {
    assert_eq!((error.effect(), error.next_step()), (Effect::Unknown, NextStep::Reconcile), "{error}");
}
