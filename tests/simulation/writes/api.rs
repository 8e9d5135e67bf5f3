//! What each provider's documents say, stated apart from its dialect so that the two cannot share a mistake.

use onceward::http::Response;
use onceward::{Bytes, Call, Client, Dialect, GuardedOutcome, Method, fomopay, omnimessage, unplug};

use crate::support::reply;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Api {
    #[default]
    Unplug,
    OmniMessage,
    FomoPay,
    Generic,
}

/// What keeps an endpoint's write from running twice.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Protection {
    #[default]
    Key,
    /// A key, and an order number that is unique for ever.
    Guard,
    /// Nothing, but a repeat does no harm.
    Repeatable,
    Nothing,
}

impl Protection {
    pub fn takes_key(self) -> bool {
        matches!(self, Self::Key | Self::Guard)
    }

    pub fn is_harmless_to_repeat(self) -> bool {
        matches!(self, Self::Guard | Self::Repeatable)
    }
}

/// Those with a key alone stand twice, as they have the most ways to go wrong.
pub const ENDPOINTS: &[(Api, Protection)] = &[
    (Api::Unplug, Protection::Key),
    (Api::Unplug, Protection::Key),
    (Api::Unplug, Protection::Guard),
    (Api::Unplug, Protection::Repeatable),
    (Api::OmniMessage, Protection::Key),
    (Api::OmniMessage, Protection::Key),
    (Api::OmniMessage, Protection::Repeatable),
    (Api::FomoPay, Protection::Key),
    (Api::FomoPay, Protection::Key),
    (Api::FomoPay, Protection::Nothing),
    (Api::Generic, Protection::Key),
    (Api::Generic, Protection::Key),
    (Api::Generic, Protection::Nothing),
];

impl Api {
    pub const ALL: [Self; 4] = [Self::Unplug, Self::OmniMessage, Self::FomoPay, Self::Generic];

    pub fn dialect(self) -> Dialect {
        match self {
            Self::Unplug => unplug::dialect(),
            Self::OmniMessage => omnimessage::dialect(),
            Self::FomoPay => fomopay::dialect(),
            Self::Generic => Dialect::generic("generic"),
        }
    }

    /// The write. Each `revision` is a corrected body for the same one.
    pub fn call(self, client: &Client, protection: Protection, revision: u32) -> Call<GuardedOutcome> {
        let (method, path) = match (protection, self) {
            (Protection::Guard, _) => (Method::POST, "/orders"),
            (Protection::Repeatable | Protection::Nothing, _) => (Method::PATCH, "/things/1"),
            (Protection::Key, Self::Unplug) => (Method::POST, "/redemptions"),
            (Protection::Key, Self::OmniMessage) => (Method::POST, "/messages"),
            (Protection::Key, Self::FomoPay | Self::Generic) => (Method::POST, "/payments"),
        };
        client.request_bytes(method, path, format!(r#"{{"external_order_id":"A","revision":{revision}}}"#))
    }

    /// Whether it forgets a key after a day.
    pub fn keys_expire(self) -> bool {
        self != Self::FomoPay
    }

    pub fn keys_are_per_secret(self) -> bool {
        matches!(self, Self::Unplug | Self::Generic)
    }

    /// Whether its documents leave open that it stores a refusal under the key.
    pub fn may_store_refusals(self) -> bool {
        matches!(self, Self::Unplug | Self::Generic)
    }

    /// Whether it is known to look a key up before it refuses a request.
    pub fn looks_up_keys_first(self) -> bool {
        self != Self::Generic
    }

    /// The status and code for a key that comes back with another body.
    pub fn key_reused(self) -> (u16, &'static str) {
        match self {
            Self::Unplug | Self::Generic => (422, "idempotency_key_reused"),
            Self::OmniMessage => (409, "idempotency_key_reused"),
            Self::FomoPay => (409, "DUPLICATE_PAYMENT"),
        }
    }

    /// The code for a key whose first request is still running. FomoPay documents none.
    pub fn in_progress(self) -> Option<&'static str> {
        match self {
            Self::Unplug | Self::Generic => Some("request_in_progress"),
            Self::OmniMessage => Some("idempotency_key_in_use"),
            Self::FomoPay => None,
        }
    }

    /// An error in its own envelope.
    pub fn error(self, status: u16, code: &str, headers: &[(&str, &str)]) -> Response<Bytes> {
        let body = match self {
            Self::Unplug | Self::Generic => format!(r#"{{"code":"{code}"}}"#),
            Self::OmniMessage | Self::FomoPay => format!(r#"{{"error":{{"code":"{code}"}}}}"#),
        };
        reply(status, headers, body)
    }
}
