// The login window: passes a person's mouse, keys and choices on to the remote browser.

import { button, canvas, part, send, viewer } from "./screen.js";

const [ALT, CONTROL, META, SHIFT] = [1, 2, 4, 8];
const TAP_PIXELS_MAX = 8;
const PASTE_CHARS_MAX = 50_000;
const WHEEL_PIXELS = [1, 40, 800];
// A phone's keyboard reports Backspace only when there is something to delete.
const FILLER = "\u200b\u200b";

const keys = part("keys");
const dialog = part("dialog");
const isMac = /Mac|iPhone|iPad/.test(navigator.platform);

// The remote browser runs on Linux, where Control does what Command does on a Mac.
function modifiersOf(event) {
  const control = event.ctrlKey || (isMac && event.metaKey);
  return (event.altKey && ALT) | (control && CONTROL) | (!isMac && event.metaKey && META) | (event.shiftKey && SHIFT);
}

function mouse(kind, event, fields = {}) {
  const box = canvas.getBoundingClientRect();
  const [x, y] = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  send("mouse", { kind, x, y, modifiers: modifiersOf(event), buttons: event.buttons, ...fields });
}

function takeKeys() {
  keys.value = FILLER;
  keys.focus({ preventScroll: true });
}

// The right button's menu would open outside the picture. A tap arrives as these events too.
canvas.addEventListener("mousedown", (event) => {
  event.preventDefault();
  if (event.button > 1) return;
  if (!matchMedia("(pointer: coarse)").matches) takeKeys();
  mouse("mousePressed", event, { button: event.button, clicks: event.detail });
  const release = (up) => mouse("mouseReleased", up, { button: event.button, clicks: event.detail });
  addEventListener("mouseup", release, { once: true });
});
canvas.addEventListener("mousemove", (event) => mouse("mouseMoved", event));
canvas.addEventListener("contextmenu", (event) => event.preventDefault());
canvas.addEventListener("wheel", (event) => {
  if (event.ctrlKey) return;
  event.preventDefault();
  const unit = WHEEL_PIXELS[event.deltaMode];
  mouse("mouseWheel", event, { delta: [event.deltaX * unit, event.deltaY * unit] });
}, { passive: false });

let finger = null;
canvas.addEventListener("pointerdown", (event) => (finger = event.pointerType === "touch" ? event : null));
canvas.addEventListener("pointermove", (event) => {
  if (!finger || event.pointerId !== finger.pointerId) return;
  const moved = [finger.clientX - event.clientX, finger.clientY - event.clientY];
  if (finger.type === "pointerdown" && Math.hypot(...moved) < TAP_PIXELS_MAX) return;
  const scale = canvas.width / canvas.clientWidth;
  mouse("mouseWheel", event, { buttons: 0, delta: moved.map((pixels) => pixels * scale) });
  finger = event;
});

function press(down, { key, code, keyCode }, modifiers, text = "") {
  send("key", { down, key, code, key_code: keyCode, modifiers, text });
}

function onKey(event) {
  const down = event.type === "keydown";
  if (event.isComposing || ["Dead", "Process", "Unidentified"].includes(event.key)) return;
  if (event.key === "Escape" && event.shiftKey) return part("save").focus();
  const isCharacter = [...event.key].length === 1;
  // AltGr, and Option on a Mac, make characters and not shortcuts.
  const isComposed = isCharacter && (event.getModifierState("AltGraph") || (isMac && event.altKey && !event.metaKey));
  const modifiers = modifiersOf(event) & (isComposed ? SHIFT : ~0);
  const isPaste = modifiers & CONTROL ? event.key.toLowerCase() === "v" : event.key === "Insert" && event.shiftKey;
  if (isPaste) return;
  event.preventDefault();
  const typed = event.key === "Enter" ? "\r" : isCharacter ? event.key : "";
  press(down, event, modifiers, down && !(modifiers & ~SHIFT) ? typed : "");
}

keys.addEventListener("keydown", onKey);
keys.addEventListener("keyup", onKey);
keys.addEventListener("focus", () => (keys.value = FILLER));
keys.addEventListener("paste", (event) => {
  event.preventDefault();
  send("paste", { text: event.clipboardData.getData("text/plain").slice(0, PASTE_CHARS_MAX) });
});
keys.addEventListener("compositionend", (event) => {
  if (event.data) send("text", { text: event.data });
  keys.value = FILLER;
});
keys.addEventListener("beforeinput", (event) => {
  if (event.isComposing) return;
  event.preventDefault();
  const [key, keyCode, text] = { deleteContentBackward: ["Backspace", 8], insertLineBreak: ["Enter", 13, "\r"] }[event.inputType] ?? [];
  if (key) {
    press(true, { key, code: key, keyCode }, 0, text);
    press(false, { key, code: key, keyCode }, 0);
  } else if (event.inputType === "insertText") {
    send("text", { text: event.data });
  }
});

const clicks = {
  back: () => send("history", { step: -1 }),
  forward: () => send("history", { step: 1 }),
  reload: () => send("reload"),
  "new-tab": () => send("open_tab"),
  keyboard: takeKeys,
  save: () => send("save", { anyway: false }),
  "save-anyway": () => send("save", { anyway: true }),
  cancel: () => send("cancel"),
};
for (const [id, act] of Object.entries(clicks)) part(id).addEventListener("click", act);

part("go").addEventListener("submit", (event) => {
  event.preventDefault();
  send("go", { address: part("address").value });
  takeKeys();
});

let asked = null;
const answer = (accept) => send("answer", { accept, text: part("dialog-text").value });
dialog.addEventListener("submit", (event) => answer(event.submitter.value === "accept"));
dialog.addEventListener("cancel", () => answer(false));

function showDialog(wanted) {
  const key = JSON.stringify(wanted ?? null);
  if (key === asked) return;
  asked = key;
  if (!wanted) return dialog.close();
  part("dialog-message").textContent = wanted.kind === "beforeunload" ? "Leave this page?" : wanted.message;
  Object.assign(part("dialog-text"), { hidden: wanted.kind !== "prompt", value: wanted.default });
  part("dismiss").hidden = wanted.kind === "alert";
  dialog.showModal();
}

let shownBlocked = "";

function showBlocked(blocked) {
  if (JSON.stringify(blocked) === shownBlocked) return;
  shownBlocked = JSON.stringify(blocked);
  part("blocked").hidden = !blocked.length;
  const items = blocked.map(({ host, allowable }) => {
    const item = document.createElement("li");
    item.append(`${host} was blocked.${allowable ? "" : " Only an operator can change that."}`);
    if (allowable) item.append(button("Allow", () => send("allow", { host }), { className: "small", ariaLabel: `Allow ${host}` }));
    return item;
  });
  part("blocked").replaceChildren(...items);
}

viewer.addEventListener("state", ({ detail: state }) => {
  const { back } = viewer.dataset;
  if (back && state.phase === "saved") return location.replace(`${back}?done=signed-in`);
  if (back && state.title === "Cancelled") return location.replace(back);
  const stage = state.saving?.stage;
  part("browser").hidden = !state.isOpen;
  part("hint").hidden = part("cancel").hidden = part("save").hidden = state.isOver;
  Object.assign(part("save"), { disabled: !state.isOpen || stage === "checking", textContent: stage === "checking" ? "Checking…" : "Save" });
  Object.assign(part("message"), { hidden: !state.scene?.message, textContent: state.scene?.message ?? "" });
  part("doubt").hidden = stage !== "doubted";
  part("doubt").firstChild.textContent = `You do not seem to be signed in yet: ${state.saving?.detail}.`;
  showBlocked(state.blocked ?? []);
  showDialog(state.front?.dialog);
});
