// Runs before a document's own scripts, and fills its sessionStorage if that is still empty.
(seeds) => {
  try {
    const top = `.${new URL([...location.ancestorOrigins].at(-1) ?? location.origin).hostname}`;
    const [seed] = seeds
      .filter(({ origin, topDomain }) => origin === location.origin && top.endsWith(`.${topDomain}`))
      .sort((a, b) => b.topDomain.length - a.topDomain.length);
    if (!seed || sessionStorage.length > 0) return;
    for (const { name, value } of JSON.parse(seed.items)) sessionStorage.setItem(name, value);
  } catch {
    // A sandboxed frame or a blank page has no storage.
  }
}
