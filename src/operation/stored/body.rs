//! A stored operation's body. As base64, any bytes survive any queue, and a `jsonb` column.

use std::fmt;
use std::sync::LazyLock;

use base64::Engine;
use base64::display::Base64Display;
use base64::engine::general_purpose::PAD;
use bytes::Bytes;
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::invalid::Invalid;

cfg_select! {
    any(target_arch = "x86_64", all(target_arch = "aarch64", target_feature = "neon")) => {
        use base64::engine::Simd;
        static ENGINE: LazyLock<Simd> = LazyLock::new(|| Simd::standard(PAD));
    }
    _ => {
        use base64::{alphabet::STANDARD, engine::GeneralPurpose};
        static ENGINE: LazyLock<GeneralPurpose> = LazyLock::new(|| GeneralPurpose::new(&STANDARD, PAD));
    }
}

/// Goes straight to and from the serde format's own buffer, with no string in between.
pub(super) struct Base64(pub Bytes);

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Base64Display::new(&self.0, &*ENGINE))
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Some formats lend only short strings, and refuse a long one unless it is asked for as owned.
        deserializer.deserialize_string(Decoder)
    }
}

struct Decoder;

impl Visitor<'_> for Decoder {
    type Value = Base64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a body in base64")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Base64, E> {
        self.visit_bytes(text.as_bytes())
    }

    fn visit_bytes<E: Error>(self, text: &[u8]) -> Result<Base64, E> {
        let damaged = |_| E::custom(Invalid::Operation("its `body_base64` is damaged".into()));
        Ok(Base64(ENGINE.decode(text).map_err(damaged)?.into()))
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;

    use super::*;

    /// Long enough to cross every boundary between vectors, and between the chunks in which it is written.
    #[test]
    fn any_bytes_are_stored_as_standard_base64() {
        let bytes: Bytes = (0..=255).cycle().take(1_700).collect();
        for body in (0..bytes.len()).map(|start| bytes.slice(start..)) {
            let stored = serde_json::to_value(Base64(body.clone())).unwrap();
            assert_eq!(stored, BASE64_STANDARD.encode(&body));
            assert_eq!(serde_json::from_value::<Base64>(stored).unwrap().0, body);
        }
    }
}
