//! A person's acts, as CDP commands. These are all that a window can do to its browser.

use borrowser_shared::{hosts::parse_site, sync::lock};
use serde::Deserialize;
use serde_json::{Value, json};

use super::screen::Screen;

/// Offers pasted text to the page first, as boxes for one-time codes expect. True if it declines.
const PASTE: &str = "(text) => { const clipboardData = new DataTransfer(); \
    clipboardData.setData('text/plain', text); let field = document.activeElement; \
    while (field?.shadowRoot?.activeElement) field = field.shadowRoot.activeElement; \
    return !field || field.dispatchEvent(new ClipboardEvent('paste', \
    {clipboardData, bubbles: true, cancelable: true, composed: true})); }";

/// It has no `Debug`, since it holds what is typed.
#[derive(Deserialize)]
#[serde(tag = "act", rename_all = "snake_case")]
pub enum Act {
    /// `x` and `y` go from 0 to 1 across the picture.
    Mouse {
        kind: MouseKind,
        x: f64,
        y: f64,
        modifiers: u8,
        #[serde(default)]
        button: u8,
        #[serde(default)]
        buttons: u8,
        #[serde(default)]
        clicks: u8,
        #[serde(default)]
        delta: (f64, f64),
    },
    Key {
        down: bool,
        key: String,
        code: String,
        key_code: u16,
        text: String,
        modifiers: u8,
    },
    /// From an input method or a phone's keyboard.
    Text {
        text: String,
    },
    Paste {
        text: String,
    },
    Go {
        address: String,
    },
    History {
        step: i8,
    },
    Reload,
    Answer {
        accept: bool,
        text: String,
    },
    ShowTab {
        id: String,
    },
    CloseTab {
        id: String,
    },
    OpenTab,
    Allow {
        host: String,
    },
    Save {
        anyway: bool,
    },
    Cancel,
}

#[derive(Deserialize, serde::Serialize)]
#[serde(rename_all = "camelCase")]
#[allow(clippy::enum_variant_names, reason = "they are CDP's names")]
pub enum MouseKind {
    MouseMoved,
    MousePressed,
    MouseReleased,
    MouseWheel,
}

impl Screen {
    pub(super) fn perform(&self, act: Act) {
        self.hub.note_command();
        match act {
            Act::Mouse { kind, x, y, modifiers, button, buttons, clicks, delta } => {
                let (width, height) = *lock(&self.size);
                let button = match kind {
                    MouseKind::MousePressed | MouseKind::MouseReleased if button == 1 => "middle",
                    MouseKind::MousePressed | MouseKind::MouseReleased => "left",
                    _ if buttons & 1 == 1 => "left",
                    _ => "none",
                };
                let event = json!({
                    "type": kind, "x": x * width, "y": y * height, "modifiers": modifiers, "button": button,
                    "buttons": buttons, "clickCount": clicks, "deltaX": delta.0, "deltaY": delta.1,
                });
                self.send_to_front("Input.dispatchMouseEvent", event);
            }
            Act::Key { down, key, code, key_code, text, modifiers } => {
                let kind = if !down {
                    "keyUp"
                } else if text.is_empty() {
                    "rawKeyDown"
                } else {
                    "keyDown"
                };
                let event = json!({
                    "type": kind, "key": key, "code": code, "windowsVirtualKeyCode": key_code,
                    "text": text, "modifiers": modifiers,
                });
                self.send_to_front("Input.dispatchKeyEvent", event);
            }
            Act::Text { text } => self.send_to_front("Input.insertText", json!({"text": text})),
            Act::Paste { text } => {
                let offer = json!({"expression": format!("({PASTE})({})", Value::from(&*text))});
                self.ask_front("Runtime.evaluate", offer, move |answer| {
                    (answer["result"]["value"] != false)
                        .then(|| ("Input.insertText", json!({"text": text})))
                });
            }
            Act::Go { address } => match parse_site(&address) {
                Ok(url) => self.send_to_front("Page.navigate", json!({"url": url.as_str()})),
                Err(error) => self.tell(error.message),
            },
            Act::History { step } => {
                self.ask_front("Page.getNavigationHistory", json!({}), move |history| {
                    let at = usize::try_from(
                        history["currentIndex"].as_i64()?.checked_add(step.into())?,
                    )
                    .ok()?;
                    Some((
                        "Page.navigateToHistoryEntry",
                        json!({"entryId": history["entries"].get(at)?["id"]}),
                    ))
                })
            }
            Act::Reload => self.send_to_front("Page.reload", json!({})),
            Act::Answer { accept, text } => {
                self.send_to_front(
                    "Page.handleJavaScriptDialog",
                    json!({"accept": accept, "promptText": text}),
                );
            }
            Act::ShowTab { id } => self.bring_forward(&id),
            Act::CloseTab { id } if self.scene.borrow().tabs.iter().any(|tab| tab.id == id) => {
                self.send_to_browser("Target.closeTarget", json!({"targetId": id}));
            }
            Act::OpenTab => self.open_tab(),
            Act::CloseTab { .. } | Act::Allow { .. } | Act::Save { .. } | Act::Cancel => {}
        }
    }

    /// `next` makes of the answer the command that follows, if any.
    fn ask_front(
        &self,
        method: &str,
        params: Value,
        next: impl FnOnce(Value) -> Option<(&'static str, Value)> + Send + 'static,
    ) {
        let Some(session) = self.front_session() else { return };
        let cdp = self.tap.cdp.clone();
        self.tap.cdp.send_then(Some(&session.clone()), method, params, move |answer| {
            let answer = answer.ok().and_then(|answer| serde_json::from_str(answer.get()).ok());
            if let Some((method, params)) = next(answer.unwrap_or_default()) {
                cdp.send(Some(&session), method, params);
            }
        });
    }
}
