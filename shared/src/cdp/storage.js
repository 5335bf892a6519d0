// Moves one origin's storage to and from the shape of Playwright's storageState.
(expectedOrigin) => {
  if (location.origin !== expectedOrigin) throw new Error("the browser did not open the origin");

  const ARRAYS = {
    i8: Int8Array, ui8: Uint8Array, ui8c: Uint8ClampedArray, i16: Int16Array, ui16: Uint16Array,
    i32: Int32Array, ui32: Uint32Array, f32: Float32Array, f64: Float64Array,
    bi64: BigInt64Array, bui64: BigUint64Array,
  };
  const CONSTANTS = { undefined, null: null, NaN, Infinity, "-Infinity": -Infinity, "-0": -0 };
  // The kinds of value that JSON cannot hold, once for each time that one is met.
  const leftBehind = [];

  const done = (request) => new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
  const fromBase64 = (text) => Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
  const toBase64 = (bytes) => {
    let text = "";
    for (let at = 0; at < bytes.length; at += 8192) {
      text += String.fromCharCode(...bytes.subarray(at, at + 8192));
    }
    return btoa(text);
  };
  const pairs = (flat) => flat.flatMap((item, at) => (at % 2 ? [] : [[item, flat[at + 1]]]));
  const define = (object, key, value) =>
    Object.defineProperty(object, key, { value, enumerable: true, writable: true, configurable: true });

  // Playwright has written containers in two ways: {a: […], id} and ["a", …]. In the second,
  // ids are implied by the order in which containers start.
  function decode(node, seen = new Map()) {
    if (typeof node !== "object" || node === null) return node;
    const inner = (child) => decode(child, seen);
    const [tag, items] = Array.isArray(node) ? [node[0], node.slice(1)]
      : "a" in node ? ["a", node.a]
      : "o" in node ? ["o", node.o.flatMap(({ k, v }) => [k, v])]
      : [];
    if (tag) {
      const made = { a: [], o: {}, m: new Map(), s: new Set() }[tag];
      if (!made) throw new Error("a value has an unknown encoding");
      seen.set(node.id ?? seen.size + 1, made);
      if (tag === "a") items.forEach((item) => made.push(inner(item)));
      if (tag === "s") items.forEach((item) => made.add(inner(item)));
      if (tag === "o") pairs(items).forEach(([key, item]) => define(made, key, inner(item)));
      if (tag === "m") pairs(items).forEach(([key, item]) => made.set(inner(key), inner(item)));
      return made;
    }
    if ("ref" in node) return seen.get(node.ref);
    if ("v" in node) return CONSTANTS[node.v];
    if ("d" in node) return new Date(node.d ?? NaN);
    if ("u" in node) return node.u; // IndexedDB cannot store a URL object.
    if ("bi" in node) return BigInt(node.bi);
    if ("r" in node) return new RegExp(node.r.p, node.r.f);
    if ("e" in node) return Object.assign(new Error(node.e.m), { name: node.e.n, stack: node.e.s });
    if ("ta" in node) return new ARRAYS[node.ta.k](fromBase64(node.ta.b).buffer);
    if ("ab" in node) return fromBase64(node.ab.b).buffer;
    throw new Error("a value has an unknown encoding");
  }

  function encode(value, seen = new Map()) {
    const constant = Object.keys(CONSTANTS).find((name) => Object.is(CONSTANTS[name], value));
    if (constant) return { v: constant };
    if (typeof value === "bigint") return { bi: String(value) };
    if (typeof value !== "object") return value;
    if (value instanceof Date) return { d: value.toJSON() };
    if (value instanceof RegExp) return { r: { p: value.source, f: value.flags } };
    if (value instanceof Error) return { e: { n: value.name, m: value.message, s: value.stack } };
    if (value instanceof ArrayBuffer) return { ab: { b: toBase64(new Uint8Array(value)) } };
    const k = Object.keys(ARRAYS).find((kind) => value instanceof ARRAYS[kind]);
    if (k) return { ta: { b: toBase64(new Uint8Array(value.buffer, value.byteOffset, value.byteLength)), k } };
    if (seen.has(value)) return { ref: seen.get(value) };
    seen.set(value, seen.size + 1);
    const inner = (child) => encode(child, seen);
    if (Array.isArray(value)) return ["a", ...Array.from(value, inner)];
    if (value instanceof Set) return ["s", ...Array.from(value, inner)];
    if (value instanceof Map) return ["m", ...[...value].flatMap((entry) => entry.map(inner))];
    const prototype = Object.getPrototypeOf(value);
    if (prototype !== Object.prototype) leftBehind.push(prototype.constructor.name);
    return ["o", ...Object.entries(value).flatMap(([key, item]) => [key, inner(item)])];
  }

  // Plain JSON is read alike by every version of Playwright, so it is used wherever it will do.
  const isPlain = (node) => (Array.isArray(node)
    ? "ao".includes(node[0]) && node.every(isPlain)
    : typeof node !== "object" || node.v === "null");
  const field = (name, value) => {
    const encoded = encode(value);
    return value !== null && isPlain(encoded) ? { [name]: value } : { [`${name}Encoded`]: encoded };
  };
  const valueOf = (record, name) =>
    (`${name}Encoded` in record ? decode(record[`${name}Encoded`]) : record[name]);
  const keyPathOf = ({ keyPath }) =>
    (Array.isArray(keyPath) ? { keyPathArray: keyPath } : { keyPath: keyPath ?? undefined });

  // Everything happens in the upgrade's one transaction, so a database is whole or absent.
  const restoreDatabase = ({ name, version, stores }, stayed = []) => new Promise((resolve, reject) => {
    const opening = indexedDB.open(name, version);
    opening.onerror = () => reject(opening.error);
    opening.onsuccess = () => resolve(opening.result.close());
    opening.onupgradeneeded = () => {
      opening.transaction.onerror = (event) => reject(event.target.error);
      try {
        for (const { name, keyPath, keyPathArray, autoIncrement, indexes, records } of stores ?? []) {
          const store = opening.result.createObjectStore(name, { keyPath: keyPathArray ?? keyPath, autoIncrement });
          for (const index of indexes ?? []) store.createIndex(index.name, index.keyPathArray ?? index.keyPath, index);
          for (const { key, value } of stayed.find((earlier) => earlier.name === name)?.unportable ?? []) {
            store.put(value, store.keyPath === null ? key : undefined);
          }
          for (const record of records ?? []) store.put(valueOf(record, "value"), valueOf(record, "key"));
        }
      } catch (error) {
        reject(error);
        opening.transaction.abort();
      }
    };
  });

  async function captureDatabase({ name, version }) {
    const database = await done(indexedDB.open(name));
    const stores = await Promise.all([...database.objectStoreNames].map(async (name) => {
      const store = database.transaction(name).objectStore(name);
      const indexes = [...store.indexNames].map((name) => store.index(name)).map((index) => (
        { name: index.name, ...keyPathOf(index), multiEntry: index.multiEntry, unique: index.unique }));
      const [keys, values] = await Promise.all([done(store.getAllKeys()), done(store.getAll())]);
      const [records, unportable] = [[], []];
      values.forEach((value, at) => {
        const met = leftBehind.length;
        const record = { ...(store.keyPath === null && field("key", keys[at])), ...field("value", value) };
        if (leftBehind.length === met) records.push(record);
        else unportable.push({ key: keys[at], value });
      });
      const described = { name, autoIncrement: store.autoIncrement, ...keyPathOf(store), indexes, records };
      // Not enumerable, so that it stays out of the JSON.
      return Object.defineProperty(described, "unportable", { value: unportable });
}));
    database.close();
    return { name, version, stores };
  }

  async function restoreFile({ path, type, base64 }) {
    const names = path.split("/");
    const file = type === "file" && names.pop();
    let folder = await navigator.storage.getDirectory();
    for (const name of names) folder = await folder.getDirectoryHandle(name, { create: true });
    if (!file) return;
    const writer = await (await folder.getFileHandle(file, { create: true })).createWritable();
    await writer.write(fromBase64(base64));
    await writer.close();
  }

  async function captureFiles(folder, prefix = "", found = []) {
    for await (const [name, handle] of folder) {
      const entry = { path: prefix + name, type: handle.kind };
      found.push(entry);
      if (handle.kind === "directory") await captureFiles(handle, `${entry.path}/`, found);
      else entry.base64 = toBase64(new Uint8Array(await (await handle.getFile()).arrayBuffer()));
    }
    return found;
  }

  return {
    async restore(state, keepUnportable) {
      const earlier = keepUnportable ? await Promise.all((await indexedDB.databases()).map(captureDatabase)) : [];
      localStorage.clear();
      for (const { name, value } of state.localStorage) localStorage.setItem(name, value);
      for (const { name } of await indexedDB.databases()) await done(indexedDB.deleteDatabase(name));
      for (const database of state.indexedDB ?? []) {
        await restoreDatabase(database, earlier.find(({ name }) => name === database.name)?.stores);
      }
      for (const entry of state.opfs ?? []) await restoreFile(entry);
    },

    async capture() {
      const names = Array.from({ length: localStorage.length }, (_, at) => localStorage.key(at));
      const state = {
        origin: location.origin,
        localStorage: names.map((name) => ({ name, value: localStorage.getItem(name) })),
        indexedDB: await Promise.all((await indexedDB.databases()).map(captureDatabase)),
        opfs: isSecureContext ? await captureFiles(await navigator.storage.getDirectory()) : [],
      };
      return JSON.stringify({ state, leftBehind: [...new Set(leftBehind)] });
    },
  };
}
