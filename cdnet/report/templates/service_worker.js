// Keep all of the page's files, so that it works with no network.

// Each file has the hash that it must have, if it is checked.
const FILES = {{ files | tojson }};
const PREFIX = `cdnet ${registration.scope} `;
const CACHE = PREFIX + {{ version | tojson }};

/** If any file fails, this version is not installed, and the one before stays in use. */
async function install() {
  const requests = Object.entries(FILES).map(
    ([name, integrity]) => new Request(name, { cache: "no-cache", integrity }),
  );
  const cache = await caches.open(CACHE);
  await cache.addAll(requests);
  // Some hosts add to a page, so it has no hash. But it must be the one that names this model.
  if (!(await (await cache.match("index.html")).text()).includes(FILES["model.onnx"])) {
    throw new Error("The host still serves an earlier index.html.");
  }
  await skipWaiting();
}

async function activate() {
  const older = (await caches.keys()).filter((name) => name.startsWith(PREFIX) && name !== CACHE);
  await Promise.all(older.map((name) => caches.delete(name)));
  await clients.claim();
}

async function respond(request) {
  const url = request.url.replace(/[?#].*/, "");
  const kept = await caches.match(url === registration.scope ? "index.html" : url, { cacheName: CACHE });
  // Some hosts redirect index.html to its folder, and a page cannot load from such a response.
  return kept ? new Response(kept.body, kept) : fetch(request);
}

addEventListener("install", (event) => event.waitUntil(install()));
addEventListener("activate", (event) => event.waitUntil(activate()));
addEventListener("fetch", (event) => event.respondWith(respond(event.request)));
