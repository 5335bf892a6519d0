// Keeps the console's pages current, and sends its forms without losing what was typed.

const REFRESH_MS = 1500;
const LOG_ENTRIES_MAX = 5000;
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];

const relative = new Intl.RelativeTimeFormat("en");
const parse = (html) => new DOMParser().parseFromString(html, "text/html");
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function showTimes() {
  for (const time of all("time")) {
    const at = new Date(time.dateTime);
    const seconds = (at - Date.now()) / 1000;
    const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
    const text = unit ? relative.format(Math.round(seconds / size), unit) : "just now";
    if (time.textContent !== text) time.textContent = text;
    time.title = at.toLocaleString();
  }
}

function complain(form, text) {
  const problem = document.createElement("p");
  Object.assign(problem, { className: "notice bad sentence", role: "alert", textContent: text });
  document.querySelector("main [role=alert]")?.remove();
  // Outside any part that refreshes, so that it stays until it has been read.
  (form.closest("[data-live]") ?? form).before(problem);
  problem.scrollIntoView({ block: "nearest" });
}

async function send(form) {
  const isUpload = "upload" in form.dataset;
  const body = isUpload ? form.querySelector("[type=file]").files[0] : new URLSearchParams(new FormData(form));
  try {
    const response = await fetch(form.getAttribute("action"), { method: "POST", body });
    if (response.redirected) return location.assign(response.url);
    const problem = parse(await response.text()).getElementById("problem");
    if (response.status === 401 && !problem) return location.reload();
    complain(form, problem?.textContent ?? `The server answered with status ${response.status}.`);
  } catch {
    complain(form, "The server did not take that. If it was a file, it may be too large.");
  }
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post" || "plain" in form.dataset) return;
  event.preventDefault();
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  form.ariaBusy = "true";
  await send(form);
  form.ariaBusy = null;
});

for (const button of all("[data-copy]")) {
  button.addEventListener("click", async () => {
    const field = document.getElementById(button.dataset.copy);
    field.select();
    await navigator.clipboard.writeText(field.value);
    button.textContent = "Copied";
  });
}

// Each part as the server last sent it, before its times were rewritten.
const served = new Map(all("[data-live]").map((part) => [part, part.innerHTML]));

async function refreshParts() {
  const response = await fetch(location.href);
  if ([401, 403, 404].includes(response.status)) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const page = parse(await response.text());
  for (const [part, before] of served) {
    const fresh = page.getElementById(part.id);
    if (!fresh || fresh.innerHTML === before || part.querySelector("[aria-busy]")) continue;
    served.set(part, fresh.innerHTML);
    const focused = part.contains(document.activeElement) && document.activeElement.outerHTML;
    part.replaceChildren(...fresh.childNodes);
    all("a, button", part).find((control) => control.outerHTML === focused)?.focus({ preventScroll: true });
  }
}

const log = document.getElementById("log");
let lastEvent = 0;

async function refreshLog() {
  while (log) {
    const events = await (await fetch(`${log.dataset.source}?after=${lastEvent}`)).json();
    if (!events.length) return;
    const isFollowing = log.scrollTop + log.clientHeight >= log.scrollHeight - 8;
    for (const { sequence, kind, step, text } of events) {
      const entry = log.appendChild(document.createElement("span"));
      const isOutput = kind === "stdout" || kind === "stderr";
      const name = kind.startsWith("step.") ? `${kind} ${step}` : kind;
      entry.className = isOutput ? kind : "event";
      entry.textContent = isOutput ? text : `${name}${text && ": "}${text}`;
      lastEvent = sequence;
    }
    while (log.childElementCount > LOG_ENTRIES_MAX) log.firstChild.remove();
    if (isFollowing) log.scrollTop = log.scrollHeight;
  }
}

all("nav a").findLast((link) => location.pathname.startsWith(link.pathname)).ariaCurrent = "page";
if (location.search.startsWith("?done=")) history.replaceState(null, "", location.pathname);
showTimes();
await refreshLog().catch(() => {});
while (served.size) {
  await pause(REFRESH_MS);
  if (document.hidden) continue;
  const answered = await Promise.all([refreshParts(), refreshLog()]).then(() => true, () => false);
  document.getElementById("offline").hidden = answered;
  showTimes();
}
