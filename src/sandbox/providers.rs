//! Everything that the providers know, and the steps that a request takes at any of them.

use std::collections::HashSet;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Response, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::answer::{Answer, ApiError};
use super::api::{Api, Ids, echo};
use super::fomopay::FomoPay;
use super::generic::Generic;
use super::keys::{Claim, Keys};
use super::omnimessage::OmniMessage;
use super::unplug::Unplug;
use super::{Provider, Request};

#[derive(Default)]
pub(super) struct Providers {
    pub apis: Apis,
    pub keys: Keys,
    pub revoked: HashSet<String>,
    pub requests: Vec<Request>,
    pub ledger: Vec<Request>,
    ids: Ids,
}

#[derive(Default)]
pub(super) struct Apis {
    unplug: Unplug,
    pub omnimessage: OmniMessage,
    pub fomopay: FomoPay,
    pub generic: Generic,
}

impl Apis {
    fn of(&mut self, provider: Provider) -> &mut dyn Api {
        match provider {
            Provider::Unplug => &mut self.unplug,
            Provider::OmniMessage => &mut self.omnimessage,
            Provider::FomoPay => &mut self.fomopay,
            Provider::Generic => &mut self.generic,
        }
    }
}

pub(super) enum Admission {
    /// The request may run. Its key is in progress until it has.
    Run(Option<Claim>),
    /// Nothing is to run.
    Answer(Answer),
    /// Ask again when a request has finished.
    Wait,
}

impl Providers {
    /// Checks the secret and the key.
    pub fn admit(&mut self, request: &Request) -> Admission {
        let secret = self.apis.of(request.provider).secret(request);
        if secret.is_empty() || self.revoked.contains(secret) {
            let problem = ApiError::new(StatusCode::UNAUTHORIZED, "The bearer secret is missing or revoked.");
            return Admission::Answer(problem.into());
        }
        if request.method != Method::POST {
            return Admission::Run(None);
        }
        let api = self.apis.of(request.provider);
        let claim = match api.claim(request) {
            Ok(Some(claim)) => claim,
            Ok(None) => return Admission::Run(None),
            Err(problem) => return Admission::Answer(problem.into()),
        };
        if let Some(earlier) = self.keys.find(&claim) {
            return api.repeat(earlier).map_or(Admission::Wait, Admission::Answer);
        }
        self.keys.hold(&claim);
        Admission::Run(Some(claim))
    }

    /// Runs a request that was admitted, and settles its key.
    pub fn run(&mut self, request: &Request, claim: Option<Claim>) -> Answer {
        let api = self.apis.of(request.provider);
        let answer = perform(api, request, &mut self.ids).unwrap_or_else(Answer::from);
        let succeeded = answer.status.is_success();
        if succeeded && request.method != Method::GET {
            self.ledger.push(request.clone());
        }
        match claim {
            Some(claim) if succeeded || api.stores_refusals() => self.keys.store(claim, answer.clone()),
            Some(claim) => self.keys.release(&claim),
            None => {}
        }
        answer
    }

    /// Gives an answer its request id, its envelope and its headers.
    pub fn render(&mut self, provider: Provider, answer: Answer) -> Response<Bytes> {
        let api = self.apis.of(provider);
        let request_id = self.ids.next("req");
        let body = answer.content.unwrap_or_else(|problem| api.envelope(&problem, &request_id));

        let mut response = Response::new(Bytes::new());
        *response.status_mut() = answer.status;
        if !body.is_null() {
            *response.body_mut() = body.to_string().into();
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        if let (Some(name), Ok(value)) = (api.request_id_header(), request_id.try_into()) {
            response.headers_mut().insert(name, value);
        }
        if answer.replayed {
            response.headers_mut().insert("idempotent-replayed", HeaderValue::from_static("true"));
        }
        response
    }
}

fn perform(api: &mut dyn Api, request: &Request, ids: &mut Ids) -> Result<Answer, ApiError> {
    let named_object = || {
        let id = request.segments().pop().unwrap_or_default();
        echo(request.json(), json!({ "id": percent_decode_str(id).decode_utf8_lossy() }))
    };
    match request.method {
        Method::POST => api.post(request, ids),
        Method::GET => Ok(Answer::new(StatusCode::OK, api.get(request)?.unwrap_or_else(named_object))),
        Method::PATCH => Ok(Answer::new(StatusCode::OK, named_object())),
        Method::DELETE => Ok(Answer::new(StatusCode::NO_CONTENT, Value::Null)),
        _ => Err(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "Use GET, POST, PATCH or DELETE.")),
    }
}
