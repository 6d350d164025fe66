// The page for diagnosing photos: it takes them in, has them diagnosed, and shows the results.

import { $, counted, download, element } from "../dom.js";
import { Cards } from "./cards.js";
import { labelledPhotos, table } from "./downloads.js";
import { droppedPhotos } from "./dropped.js";
import { Unavailable } from "./failures.js";
import { Results, statusOf } from "./results.js";
import { Viewer } from "./viewer.js";

const ADDED_BETWEEN_DRAWINGS = 50;

let model = JSON.parse($("#model").textContent);
let diagnose;
let isWorking = false;
const toAskAgain = new Set();
const results = new Results();
const opened = results.open();
const cards = new Cards((result) => viewer.open(cards.shown, result));
const viewer = new Viewer({
  model: () => model,
  labels: () => results.all.flatMap(({ label }) => label ?? []),
  label: (result, label) => update(result, { label }),
  remove: (result) => results.remove(result).then(draw),
});

const withStatus = (status) => results.all.filter((result) => statusOf(result) === status);
const queue = () =>
  results.all.filter((result) => statusOf(result) === "waiting" || toAskAgain.has(result));
const ofOtherModels = () =>
  results.all.filter((result) => result.model && result.model.name !== model.name);

// Work.

async function update(result, changes) {
  await results.update(result, changes);
  draw();
  if (viewer.result === result) viewer.draw();
}

/** Diagnoses the photos in the queue, one at a time. */
async function work() {
  if (isWorking) return;
  isWorking = true;
  for (let result; ([result] = queue()).length;) {
    try {
      const reply = await diagnose(result.file, model);
      if (reply.model.name !== model.name) drawModel((model = reply.model));
      toAskAgain.delete(result);
      await update(result, { answer: reply.answer, model });
    } catch (error) {
      await fail(error instanceof Unavailable ? queue() : [result], error.message);
    }
  }
  isWorking = false;
}

/** A photo that has an earlier answer keeps it. */
async function fail(some, failure) {
  const unanswered = some.filter((result) => !toAskAgain.delete(result));
  if (unanswered.length < some.length) say(failure);
  await Promise.all(unanswered.map((result) => results.update(result, { failure })));
  draw();
}

function start() {
  draw();
  work();
}

async function add(photos) {
  await opened;
  say("");
  cards.showAll();
  for (const [index, { name, file }] of photos.entries()) {
    await results.add(name, file);
    if (index % ADDED_BETWEEN_DRAWINGS === 0) start();
  }
  start();
  $("#cards article")?.scrollIntoView({ block: "nearest" });
}

// Drawing.

/** Shows a part of the page with this text, or hides it if there is none. */
function show(selector, text) {
  $(selector).hidden = !text;
  if (text && $(selector).textContent !== text) $(selector).textContent = text;
}

const say = (text) => show("#message", text);

function drawModel({ title, name, network, cautions, legend, classes }) {
  $("h1").textContent = title;
  document.title = `${title} · cdnet`;
  $("#name").textContent = `Model: ${name}`;
  $("#cautions").replaceChildren(
    ...cautions.map((text) => element("p", { className: "note" }, text)),
  );
  const list = element(
    "ul",
    {},
    classes.map((each) => element("li", {}, each)),
  );
  $("#about").replaceChildren(
    element("p", {}, legend),
    element("p", {}, `The model is ${network}. It knows these classes:`),
    list,
  );
}

function draw() {
  const count = (some, words) => some.length > 0 && words(counted(some.length, "photo"));
  cards.draw(results.all, model);
  $("#actions").hidden = !results.all.length;
  $("#not-kept").hidden = results.areKept || !results.all.length;
  $("#other-model").hidden = !ofOtherModels().length;
  show(
    "#other-model span",
    count(
      ofOtherModels(),
      (photos) => `The model has changed. An earlier one gave the answers for ${photos}.`,
    ),
  );
  show(
    "#progress",
    count(queue(), (photos) => `${photos} to go…`),
  );
  show(
    "#retry",
    count(withStatus("failed"), (photos) => `Try ${photos} again`),
  );
  show(
    "#labels",
    count(
      results.all.filter(({ label }) => label),
      (photos) => `Save ${photos} with your labels`,
    ),
  );
}

// Input.

for (const opener of document.querySelectorAll("[data-opens]")) {
  const input = document.getElementById(opener.dataset.opens);
  opener.onclick = () => input.click();
  input.onchange = () => {
    add([...input.files].map((file) => ({ name: file.name, file })));
    input.value = "";
  };
}

async function drop(transfer) {
  const found = await droppedPhotos(transfer).catch(() => null);
  if (!found) return say("That folder could not be read. Choose its photos instead.");
  await add(found.photos);
  if (!found.photos.length) say("There are no photos in what you dropped.");
  else if (found.skipped) say(`Left out, as not photos: ${counted(found.skipped, "file")}.`);
}

for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    $("#drop").classList.toggle("over", type === "dragover");
    if (type === "drop") drop(event.dataTransfer);
  });
}

$("#retry").onclick = () => {
  for (const result of withStatus("failed")) results.update(result, { failure: undefined });
  start();
};
$("#other-model button").onclick = () => {
  say("");
  for (const result of ofOtherModels()) toAskAgain.add(result);
  start();
};
$("#table").onclick = () => download("predictions.csv", table(results.all, model));
$("#labels").onclick = () =>
  labelledPhotos(results.all).then(
    (archive) => download("labelled.zip", archive),
    (error) => say(`The photos could not be saved: ${error.message}`),
  );
$("#clear").onclick = () => {
  if (confirm("Remove all photos, answers and labels from this browser?"))
    results.clear().then(draw);
};
addEventListener(
  "beforeunload",
  (event) => !results.areKept && results.all.length > 0 && event.preventDefault(),
);

/** Starts the page, with a function such as `diagnose` of `server.js`. */
export function openPage(diagnosing) {
  diagnose = diagnosing;
  drawModel(model);
  opened.then(start);
}
