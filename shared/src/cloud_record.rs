//! The checksummed line that says which cloud browser to stop. browser-harness writes the same.
//!
//! Version 1 has the provider's id. Version 2 has our key, and the id once it is known.

use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::{Result, error};

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct RecordLine {
    pub browser_id: Option<String>,
    #[serde(rename = "client_session_id")]
    pub key: Option<String>,
}

/// Such an identifier needs no escaping, in the line or in a URL.
pub fn is_identifier(text: &str) -> bool {
    (1..=256).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

impl RecordLine {
    /// A line is valid only if it is exactly what its identifiers would be written as.
    pub fn parse(text: &str) -> Result<Self> {
        let is_sound = |line: &Self| {
            let mut identifiers = line.browser_id.iter().chain(&line.key).peekable();
            identifiers.peek().is_some()
                && identifiers.all(|id| is_identifier(id))
                && line.to_text() == text.replace("\r\n", "\n")
        };
        serde_json::from_str(text).ok().filter(is_sound).ok_or_else(|| {
            error!(DataDamaged, "the record is corrupt, so nothing is stopped on its word; look for its browser at the provider")
        })
    }

    pub fn to_text(&self) -> String {
        let id = serde_json::Value::from(self.browser_id.as_deref());
        let (fields, version) = match &self.key {
            Some(key) => (format!(r#""browser_id":{id},"client_session_id":"{key}""#), 2),
            None => (format!(r#""browser_id":{id}"#), 1),
        };
        let hashed = if version == 2 {
            format!(r#"{{{fields},"version":2}}"#)
        } else {
            self.browser_id.clone().unwrap_or_default()
        };
        let checksum =
            hex::encode(Sha256::digest(format!("browser-harness-remote-id-v{version}\0{hashed}")));
        format!("{{{fields},\"sha256\":\"{checksum}\",\"version\":{version}}}\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "3f2b8c1e-7a4d-4e9b-9c55-0d6f1a2b3c4d";
    const KEY: &str = "11111111-2222-4333-8444-555555555555";
    const VECTORS: [(Option<&str>, Option<&str>, &str); 3] = [
        (
            Some(ID),
            None,
            r#"{"browser_id":"3f2b8c1e-7a4d-4e9b-9c55-0d6f1a2b3c4d","sha256":"2d4450f376e343386a26dedd2cc191a3b560a4952cb397f8229e7330d44ae896","version":1}"#,
        ),
        (
            None,
            Some(KEY),
            r#"{"browser_id":null,"client_session_id":"11111111-2222-4333-8444-555555555555","sha256":"4f5435802b9a388baeaf2b2c244c611324f5a4d2c030d123704dd94e09c6ecff","version":2}"#,
        ),
        (
            Some(ID),
            Some(KEY),
            r#"{"browser_id":"3f2b8c1e-7a4d-4e9b-9c55-0d6f1a2b3c4d","client_session_id":"11111111-2222-4333-8444-555555555555","sha256":"b38f22c8b4ad59e30ff9d00d32f431b1f4798711667aa1c45ddd2ed92ed1489b","version":2}"#,
        ),
    ];

    #[test]
    fn the_vectors_match_byte_for_byte() {
        for (id, key, text) in VECTORS {
            let line = RecordLine { browser_id: id.map(Into::into), key: key.map(Into::into) };
            assert_eq!(line.to_text(), format!("{text}\n"));
            for ending in ["\n", "\r\n"] {
                assert_eq!(RecordLine::parse(&format!("{text}{ending}")).unwrap(), line);
            }
        }
    }

    #[test]
    fn any_other_spelling_is_corrupt() {
        for (.., text) in VECTORS {
            let edits = [
                (",", ", "),
                ("4", "5"),
                ("{", "{\"a\":1,"),
                ("{", "\u{feff}{"),
                ("version\":", "version\":3"),
                ("}", ".0}"),
            ];
            let edited = edits.map(|(from, to)| text.replace(from, to) + "\n");
            for bad in edited.into_iter().chain([
                text.into(),
                format!("{text}\n\n"),
                String::new(),
                format!("{ID}\n"),
            ]) {
                assert!(RecordLine::parse(&bad).is_err(), "{bad}");
            }
        }
    }
}
