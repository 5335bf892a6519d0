//! Counting the entries of an encoded overlay, without the memory that decoding them takes.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

const COOKIES: u32 = 1;
const ORIGINS: u32 = 2;
const SESSION_STORAGE: u32 = 3;
const ITEMS_OF_AN_ORIGIN: u32 = 2;
const ITEMS_OF_SESSION_STORAGE: u32 = 3;

/// It stops where the encoding is malformed, as decoding does.
pub fn count(overlay: &[u8]) -> usize {
    let items = |entry, number| messages(entry).filter(|(found, _)| *found == number).count();
    let weight = |(number, entry)| match number {
        COOKIES => 1,
        ORIGINS => 1 + items(entry, ITEMS_OF_AN_ORIGIN),
        SESSION_STORAGE => 1 + items(entry, ITEMS_OF_SESSION_STORAGE),
        _ => 0,
    };
    messages(overlay).map(weight).sum()
}

/// The fields that have a length, each with its number.
fn messages(mut rest: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        loop {
            let (number, wire_type) = decode_key(&mut rest).ok()?;
            if wire_type == WireType::LengthDelimited {
                let length = decode_varint(&mut rest).ok()?.try_into().ok()?;
                return Some((number, rest.split_off(..length)?));
            }
            skip_field(wire_type, number, &mut rest, DecodeContext::default()).ok()?;
        }
    })
}

#[cfg(test)]
mod tests {
    use borrowser_proto::{OriginStorage, Overlay, SessionStorage};
    use prost::Message;

    #[test]
    fn every_cookie_origin_and_item_counts() {
        let items = |count| vec![Default::default(); count];
        let origin = OriginStorage {
            origin: "https://a.test".into(),
            local_storage: items(10),
            keep_unportable: true,
            ..Default::default()
        };
        let overlay = Overlay {
            cookies: vec![Default::default(); 3],
            origins: vec![origin; 2],
            session_storage: vec![SessionStorage { items: items(100), ..Default::default() }],
        };
        assert_eq!(super::count(&overlay.encode_to_vec()), 3 + 2 * 11 + 101);
    }
}
