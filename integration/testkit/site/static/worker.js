// Holds the service worker's login: the token is part of the URL it was registered under.
const token = new URLSearchParams(location.search).get("token");

addEventListener("install", () => skipWaiting());
addEventListener("message", (event) => event.ports[0].postMessage(token));

// Shows up in the site's log whenever a navigation wakes the worker, even an intercepted one.
addEventListener("fetch", (event) => {
  if (event.request.mode === "navigate") event.waitUntil(fetch("/worker-woke"));
});
