// The page of `cdnet export --format=web`, which diagnoses photos on the device itself.

import { $ } from "../dom.js";
import { openPage } from "../serve/page.js";
import { diagnose, loadNetwork } from "./diagnosis.js";

const model = JSON.parse($("#model").textContent);

/** Has the service worker store the page's files, and returns what to tell the user. */
async function prepareForOffline() {
  if (!navigator.serviceWorker) return "To work offline, this page needs an https:// address.";
  $("#readiness").textContent = "Saving the page for offline use…";
  navigator.storage.persist?.(); // Otherwise a browser that is short of room may delete it.
  const registration = await navigator.serviceWorker
    .register("service_worker.js")
    .catch(() => navigator.serviceWorker.getRegistration());
  const worker = registration?.active ?? registration?.installing ?? registration?.waiting;
  while (worker && !["activated", "redundant"].includes(worker.state)) {
    await new Promise((changed) => worker.addEventListener("statechange", changed, { once: true }));
  }
  return worker?.state === "activated"
    ? "Ready, also offline."
    : "The page could not be saved for offline use. Reload it to try again.";
}

openPage(diagnose);
$("#readiness").textContent = await loadNetwork(model).then(
  prepareForOffline,
  (error) => error.message,
);
