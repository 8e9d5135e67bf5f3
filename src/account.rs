//! Whose write an operation is.

use std::borrow::Cow;

use crate::fingerprint::Scope;

/// How many secrets of a long line of rotations are remembered: the first, and the latest.
const REMEMBERED_SECRETS: usize = 16;

/// One account at one provider, as far as a client can tell. It holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Account {
    pub provider: Cow<'static, str>,
    /// The member on whose behalf calls are made, if a member's token is used.
    pub member: Option<String>,
    pub name: Option<String>,
    /// A fingerprint of the client's headers that select an account. `None` if it was not recorded.
    pub selector: Option<u64>,
    /// The fingerprints of the secrets that it has had, oldest first. Empty if they were not recorded.
    pub secrets: Vec<Scope>,
}

impl Account {
    /// Whether an operation that was made for this account may be sent as `sender`.
    pub fn admits(&self, sender: &Self) -> bool {
        let same_name = || self.name.is_some() && self.name == sender.name;
        let same_secret = || self.secrets.iter().any(|secret| sender.secrets.contains(secret));
        std::ptr::eq(self, sender)
            || (self.provider == sender.provider
                && self.member == sender.member
                && (self.selector.is_none() || self.selector == sender.selector)
                && (self.secrets.is_empty() || same_name() || same_secret()))
    }

    /// The same account, which is now also known by this secret.
    pub fn with_secret(mut self, secret: Scope) -> Self {
        if !self.secrets.contains(&secret) {
            self.secrets.push(secret);
        }
        if self.secrets.len() > REMEMBERED_SECRETS {
            self.secrets.remove(1);
        }
        self
    }
}
