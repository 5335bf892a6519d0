// Proves each kind of login to the server and stores the token that comes back.
//   ?mode=login   takes new tokens
//   ?mode=visit   swaps each valid token for a new one
//   ?mode=check   changes nothing (the default)
//   &only=a,b     limits the kinds
// `window.signedInKinds` resolves to the kinds that the server accepted.

const utf8 = (text) => new TextEncoder().encode(text);
const hex = (buffer) => [...new Uint8Array(buffer)].map((b) => b.toString(16).padStart(2, "0")).join("");

const done = (target, event) =>
  new Promise((resolve, reject) => {
    target.addEventListener(event, resolve);
    target.addEventListener("error", reject);
  });

async function inDatabase(name, act) {
  const opening = indexedDB.open(name);
  opening.onupgradeneeded = () => opening.result.createObjectStore("logins");
  await done(opening, "success");
  const transaction = opening.result.transaction("logins", "readwrite");
  const request = act(transaction.objectStore("logins"));
  await done(transaction, "complete");
  opening.result.close();
  return request.result;
}

const opfsFile = async () => (await navigator.storage.getDirectory()).getFileHandle("token", { create: true });

// Cookie kinds need no code: the server reads and sets them.
const kinds = {
  session_cookie: { label: "Session cookie" },
  lasting_cookie: { label: "Lasting cookie" },
  partitioned_cookie: { label: "Partitioned cookie", origin: `http://embed.localhost:${location.port}` },
  local_storage: {
    label: "localStorage",
    read: () => localStorage.token,
    write: (token) => localStorage.setItem("token", token),
  },
  session_storage: {
    label: "sessionStorage",
    read: () => firstScriptSaw.token,
    write: (token) => sessionStorage.setItem("token", token),
  },
  indexed_db: {
    label: "IndexedDB",
    read: () => inDatabase("tokens", (store) => store.get("token")),
    write: (token) => inDatabase("tokens", (store) => store.put(token, "token")),
  },
  crypto_key: {
    label: "Non-extractable CryptoKey",
    async read() {
      const key = await inDatabase("keys", (store) => store.get("key"));
      if (key instanceof CryptoKey && !key.extractable) return hex(await crypto.subtle.sign("HMAC", key, utf8("proof")));
    },
    async write(token) {
      const key = await crypto.subtle.importKey("raw", utf8(token), { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
      await inDatabase("keys", (store) => store.put(key, "key"));
    },
  },
  opfs: {
    label: "Origin private file system",
    read: async () => (await (await opfsFile()).getFile()).text(),
    async write(token) {
      const stream = await (await opfsFile()).createWritable();
      await stream.write(token);
      await stream.close();
    },
  },
  cache_storage: {
    label: "CacheStorage",
    read: async () => (await caches.match("/token"))?.text(),
    write: async (token) => (await caches.open("logins")).put("/token", new Response(token)),
  },
  service_worker: {
    label: "Service worker",
    async read() {
      const worker = (await navigator.serviceWorker.getRegistration())?.active;
      if (!worker) return;
      const { port1, port2 } = new MessageChannel();
      worker.postMessage(null, [port2]);
      port1.start();
      return (await done(port1, "message")).data;
    },
    async write(token) {
      const registration = await navigator.serviceWorker.register(`/worker.js?token=${token}`);
      const worker = registration.installing ?? registration.waiting ?? registration.active;
      while (worker.state !== "activated") await done(worker, "statechange");
    },
  },
};

async function exchange(kind, mode) {
  const { origin = "", read, write } = kinds[kind];
  const options = { method: "POST", credentials: "include", body: await read?.() };
  const reply = await fetch(`${origin}/kinds/exchange?kind=${kind}&mode=${mode}`, options);
  const { signedIn, token } = await reply.json();
  if (token) await write(token);
  return signedIn;
}

function show(kind, signedIn) {
  const row = document.querySelector("table").insertRow();
  row.insertCell().textContent = kinds[kind].label;
  const verdict = signedIn ? "in" : "out";
  Object.assign(row.insertCell(), { className: verdict, textContent: `signed ${verdict}` });
}

window.signedInKinds = (async () => {
  const query = new URLSearchParams(location.search);
  const asked = query.get("only")?.split(",") ?? Object.keys(kinds);
  const accepted = [];
  for (const kind of asked) {
    const signedIn = await exchange(kind, query.get("mode") ?? "check");
    show(kind, signedIn);
    if (signedIn) accepted.push(kind);
  }
  document.querySelector("h1").textContent = `Signed in ${accepted.length} of ${asked.length} ways`;
  return accepted;
})();
