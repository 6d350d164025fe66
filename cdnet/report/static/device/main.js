// The page of `cdnet export --format=web`, which diagnoses photos on the device itself.

import { $ } from "../dom.js";
import { openPage } from "../serve/page.js";
import { diagnose, loadNetwork } from "./diagnosis.js";

const READY = "Ready, also offline.";
const model = JSON.parse($("#model").textContent);

const say = (text) => ($("#readiness").textContent = text);

/** Returns whether a service worker comes into use, which it does once it has stored all files. */
async function isInstalled(worker) {
  while (worker && !["activated", "redundant"].includes(worker.state)) {
    await new Promise((changed) => worker.addEventListener("statechange", changed, { once: true }));
  }
  return worker?.state === "activated";
}

async function prepareForOffline() {
  const workers = navigator.serviceWorker;
  if (!workers) return say("To work offline, this page needs an https:// address.");
  const earlier = await workers.getRegistration();
  // A page in a folder above this one may have a worker too.
  if (earlier?.active && earlier.scope === new URL(".", location).href)
    return followUpdates(earlier);
  say("Saving the page for offline use…");
  navigator.storage.persist?.(); // Otherwise a browser that is short of room may delete it.
  const saving = await workers.register("service_worker.js").catch(() => null);
  const isSaved = await isInstalled(saving?.installing ?? saving?.waiting ?? saving?.active);
  say(isSaved ? READY : "The page could not be saved for offline use. Reload it to try again.");
}

/** Looks for a newer export, and says how far it has got. */
async function followUpdates(registration) {
  say(READY);
  await registration.update().catch(() => null); // It fails when there is no network.
  const newer = registration.installing ?? registration.waiting;
  if (newer) say("Fetching a new version. Stay online…");
  if (newer && !(await isInstalled(newer)))
    return say("A new version could not be fetched. This one still works offline.");
  const stored = await (await fetch("index.html")).text();
  say(
    stored.includes(model.integrity["model.onnx"])
      ? READY
      : "A new model has been saved. Reload the page to use it.",
  );
}

openPage(diagnose);
loadNetwork(model).then(prepareForOffline, (error) => say(error.message));
