//! The size of a window or a screen, as people write it.

/// Reads `1280x800`. Empty text is no size at all, which is two zeroes.
pub fn parse(text: &str) -> Result<(u32, u32), &'static str> {
    let number = |text: &str| text.trim().parse().ok();
    match text.split_once(['x', 'X', '×']) {
        None if text.trim().is_empty() => Some((0, 0)),
        size => size.and_then(|(width, height)| number(width).zip(number(height))),
    }
    .ok_or("give a width and a height, such as 1280x800")
}

pub fn describe(width: u32, height: u32) -> Option<String> {
    (width > 0).then(|| format!("{width}x{height}"))
}
