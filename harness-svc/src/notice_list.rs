//! The notices that a borrow or a run shows its client.

pub const NOTICES_MAX: usize = 50;

/// Says something once, however often it happens. Returns whether `text` was added.
pub fn add(notices: &mut Vec<String>, text: &str) -> bool {
    let is_news = notices.len() < NOTICES_MAX && !notices.iter().any(|said| said == text);
    if is_news {
        notices.push(text.to_owned());
    }
    is_news
}
