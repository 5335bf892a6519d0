// Shows a remote browser: its tabs, its address and its picture. It reconnects by itself.

const RECONNECT_MS = 1000;

export const part = (id) => document.getElementById(id);
export const viewer = part("viewer");
export const canvas = part("screen");

let socket;
let isOver = false;
let undrawn = null;
let isDrawing = false;
let shownTabs = "";

export function send(act, fields = {}) {
  if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ act, ...fields }));
}

export function button(text, onclick, properties = {}) {
  return Object.assign(document.createElement("button"), { textContent: text, onclick }, properties);
}

// Only the newest picture is drawn, however many came while the last was being decoded.
async function draw(jpeg) {
  undrawn = jpeg;
  if (isDrawing) return;
  isDrawing = true;
  while (undrawn) {
    const decoding = createImageBitmap(new Blob([undrawn], { type: "image/jpeg" }));
    undrawn = null;
    const picture = await decoding.catch(() => null);
    if (!picture) continue;
    if (canvas.width !== picture.width || canvas.height !== picture.height) {
      Object.assign(canvas, { width: picture.width, height: picture.height });
    }
    canvas.getContext("2d", { alpha: false }).drawImage(picture, 0, 0);
    picture.close();
    canvas.dataset.frames++;
  }
  isDrawing = false;
}

function showTabs({ tabs, front }) {
  const shown = JSON.stringify([front, tabs.map(({ id, title, loading }) => [id, title, loading])]);
  if (shown === shownTabs) return;
  shownTabs = shown;
  const nodes = tabs.map(({ id, title, loading }) => {
    const name = title && title !== "about:blank" ? title : "New tab";
    const tab = document.createElement("span");
    tab.className = `tab${id === front ? " front" : ""}${loading ? " loading" : ""}`;
    tab.append(button(name, () => send("show_tab", { id }), { ariaPressed: String(id === front) }));
    if (part("keys") && tabs.length > 1) {
      tab.append(button("×", () => send("close_tab", { id }), { ariaLabel: `Close ${name}` }));
    }
    return tab;
  });
  part("tabs").replaceChildren(...nodes);
}

function show(state) {
  const isOpen = state.phase === "open";
  const front = state.scene?.tabs.find((tab) => tab.id === state.scene.front);
  isOver = !isOpen && state.phase !== "waiting";
  viewer.dataset.phase = state.phase;
  canvas.hidden = !isOpen;
  part("status").hidden = isOpen;
  part("status").children[0].textContent = state.title;
  part("status").children[1].textContent = state.detail ?? "";
  showTabs(state.scene ?? { tabs: [] });
  const address = part("address");
  if (address.readOnly || document.activeElement !== address) {
    address.value = front && front.url !== "about:blank" ? front.url : "";
  }
  viewer.dispatchEvent(new CustomEvent("state", { detail: { ...state, front, isOpen, isOver } }));
}

function connect() {
  const path = viewer.dataset.socket ?? `${location.pathname}/socket`;
  socket = new WebSocket(new URL(path, location.href.replace(/^http/, "ws")));
  socket.binaryType = "arraybuffer";
  socket.onmessage = ({ data }) => (typeof data === "string" ? show(JSON.parse(data)) : draw(data));
  socket.onclose = () => {
    if (isOver) return;
    show({ phase: "waiting", title: "Reconnecting", detail: "The browser is still there." });
    setTimeout(connect, RECONNECT_MS);
  };
}

connect();
