//! OmniMessage's dialect and endpoint table.

use http::Method;

use super::batch::{self, MESSAGE_BATCH};
use crate::dialect::Dialect;
use crate::dialect::endpoint::Endpoint;
use crate::dialect::when::When;

pub(super) const MESSAGES: &str = "/messages";
pub(super) const CHANNELS: &str = "/channels";
pub(super) const WEBHOOKS: &str = "/webhook_endpoints";
pub(super) const WEBHOOK_ROLL_SECRET: &str = "/webhook_endpoints/{id}/roll_secret";
pub(super) const WEBHOOK_TEST: &str = "/webhook_endpoints/{id}/test";
pub(super) const CONTACTS: &str = "/contacts";
pub(super) const CONTACT_UPSERT: &str = "/contacts/upsert";
pub(super) const CONTACT_TAGS: &str = "/contacts/tags";
pub(super) const LISTS: &str = "/contact_lists";
pub(super) const LIST_ADD: &str = "/contact_lists/{id}/members";
pub(super) const LIST_REMOVE: &str = "/contact_lists/{id}/members/remove";
pub(super) const CAMPAIGNS: &str = "/campaigns";
pub(super) const CAMPAIGN_LAUNCH: &str = "/campaigns/{id}/launch";
pub(super) const CAMPAIGN_PAUSE: &str = "/campaigns/{id}/pause";
pub(super) const CAMPAIGN_RESUME: &str = "/campaigns/{id}/resume";
pub(super) const CAMPAIGN_CANCEL: &str = "/campaigns/{id}/cancel";
pub(super) const SOURCES: &str = "/integration_sources";
pub(super) const SOURCE_ROLL_KEY: &str = "/integration_sources/{id}/roll_key";
pub(super) const EVENTS: &str = "/automation_events";
pub(super) const EVENT_BATCH: &str = "/automation_events/batch";
pub(super) const INGEST: &str = "/ingest/{platform}/{source_id}";
pub(super) const TEST_INBOUND: &str = "/test/inbound_messages";

const KEY_IN_USE: &str = "idempotency_key_in_use";
const KEY_REUSED: &str = "idempotency_key_reused";

/// The outbox's flag for a batch in which not every item is marked as accepted.
pub const ITEMS_NOT_ACCEPTED: &str = "items_not_accepted";

crate::model::error_codes! {
    /// The key was first used with another body.
    IdempotencyKeyReused = KEY_REUSED,
    /// The first request with this key is still running.
    IdempotencyKeyInUse = KEY_IN_USE,
}

/// OmniMessage's rules.
pub fn dialect() -> Dialect {
    let keyed = |path| Endpoint::post(path).keyed();
    let plain = [
        MESSAGES,
        CHANNELS,
        WEBHOOK_TEST,
        CONTACTS,
        LISTS,
        LIST_ADD,
        LIST_REMOVE,
        CAMPAIGNS,
        CAMPAIGN_LAUNCH,
        CAMPAIGN_PAUSE,
        CAMPAIGN_RESUME,
        CAMPAIGN_CANCEL,
        EVENTS,
        INGEST,
        TEST_INBOUND,
        "*",
    ];
    let secret = [WEBHOOKS, WEBHOOK_ROLL_SECRET, SOURCES, SOURCE_ROLL_KEY];
    let others = [
        keyed(CONTACT_UPSERT).group(CONTACTS),
        keyed(CONTACT_TAGS).group(CONTACTS),
        keyed(MESSAGE_BATCH)
            .flag_with(|sent, answer| (!batch::all_accepted(sent, answer)).then_some(ITEMS_NOT_ACCEPTED)),
        keyed(EVENT_BATCH)
            .flag_with(|_, answer| batch::any_not_accepted(answer).then_some(ITEMS_NOT_ACCEPTED)),
        Endpoint::new(Method::PATCH, "*").repeatable(),
        Endpoint::new(Method::DELETE, "*").repeatable(),
    ];
    let dialect = Dialect::new("omnimessage")
        .base_url("https://api.omnimessage.co/v1")
        .env_vars("OMNIMESSAGE_API_KEY", "OMNIMESSAGE_API")
        .keys_outlive_secrets()
        .refusals_free_keys()
        .looks_up_keys_first()
        .stores_or_rolls_back_errors()
        .code_at("/error/code")
        .message_at("/error/message")
        .details_at("/error")
        .replay_header("idempotent-replayed")
        .in_progress(When::code(KEY_IN_USE))
        .key_reused(When::code(KEY_REUSED));
    let endpoints =
        plain.map(keyed).into_iter().chain(secret.map(|path| keyed(path).returns_secret())).chain(others);
    let resources =
        [CAMPAIGNS, LISTS, CONTACTS, CHANNELS, WEBHOOKS, SOURCES].map(|kind| format!("{kind}/{{id}}"));
    endpoints.fold(resources.into_iter().fold(dialect, Dialect::resource), Dialect::endpoint)
}
