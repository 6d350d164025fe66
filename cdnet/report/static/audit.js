// The audit page: review photos, keep, drop or relabel them, and save the result as a manifest.

import { csvFile } from "./csv.js";
import { $, button, counted, download, element, isForBrowser } from "./dom.js";
import { showPicker } from "./label_picker.js";

const GROUPS_ON_A_PAGE = 24;
const audit = JSON.parse($("#audit").textContent);
const photos = new Map(audit.photos.map((photo) => [photo.name, photo]));
const viewer = $("#viewer");

// Decisions. Each has a photo's `label`, and whether it is `dropped`.

const decisions = new Map();
const stateOf = (name) => decisions.get(name) ?? photos.get(name);

// Each is stored by itself. So tabs share them, and they outlast another audit of the same data.
const KEY_START = `cdnet audit ${audit.key} `;
const keyOf = ({ name, digest, label }) => KEY_START + JSON.stringify([name, digest, label]);

function loadDecisions() {
  for (const photo of audit.photos) {
    const stored = JSON.parse(localStorage.getItem(keyOf(photo)));
    if (stored) decisions.set(photo.name, stored);
    else decisions.delete(photo.name);
  }
}

function forgetDecisions() {
  decisions.clear();
  inStorage(() => {
    for (const key of Object.keys(localStorage))
      if (key.startsWith(KEY_START)) localStorage.removeItem(key);
  });
}

/** A notebook's frame has no storage, and a browser may refuse it. */
function inStorage(action) {
  try {
    return action();
  } catch {
    $("#not-kept").hidden = false;
  }
}

function decide(name, label, dropped) {
  decisions.set(name, { label, dropped });
  inStorage(() =>
    localStorage.setItem(keyOf(photos.get(name)), JSON.stringify({ label, dropped })),
  );
  draw();
}

/** Returns the choices for a photo, each with its key on the keyboard. */
function choices({ name, label, suggested }) {
  const state = stateOf(name);
  const choice = (key, text, label, dropped) => ({
    key,
    text,
    take: () => decide(name, label, dropped),
    isTaken: dropped ? state.dropped : !state.dropped && state.label === label,
  });
  const relabel = suggested ? [choice("r", `Relabel as ${suggested}`, suggested, false)] : [];
  return [choice("k", "Keep", label, false), choice("d", "Drop", label, true), ...relabel];
}

function corrected({ columns, rows }) {
  const grades = new Map(audit.impliedGrades);
  const kept = rows.filter(([name]) => !stateOf(name)?.dropped);
  const cells = kept.map(([name, row]) => {
    const label = stateOf(name)?.label ?? row[1];
    const changed = label === row[1] ? {} : { label, severity: grades.get(label) };
    return columns.map((column, index) => changed[column] ?? row[index]);
  });
  return csvFile([columns, ...cells]);
}

// The place in the lists. `position` is the index of the selected photo among the section's.

let section = audit.sections[0];
let position = 0;
const names = () => section.groups.flat();
const selected = () => photos.get(names()[position]);

function select(index) {
  position = Math.max(0, Math.min(index, names().length - 1));
  draw();
  $(".selected").scrollIntoView({ block: "nearest" });
}

// Drawing.

function caption(photo) {
  const { label, dropped } = stateOf(photo.name);
  const change = dropped ? "dropped" : label !== photo.label && `now ${label}`;
  return element(
    "p",
    {},
    element("b", {}, photo.label),
    change && element("span", { className: "change" }, change),
    element("small", {}, [photo.split, photo.size, photo.name].filter(Boolean).join(" · ")),
  );
}

function choiceButtons(photo, before = () => {}) {
  const buttons = choices(photo).map(({ text, take, isTaken }) =>
    button(text, () => (before(), take()), isTaken),
  );
  return element("div", { className: "choices" }, audit.manifests.length ? buttons : []);
}

function card(name, index) {
  const photo = photos.get(name);
  const picture = element("img", {
    alt: "Enlarge",
    loading: "lazy",
    src: photo.picture ?? photo.file ?? "data:,",
  });
  const open = element(
    "button",
    { type: "button", className: "picture", onclick: () => enlarge(index) },
    picture,
  );
  const made = element(
    "article",
    {},
    open,
    caption(photo),
    choiceButtons(photo, () => (position = index)),
  );
  made.classList.toggle("selected", index === position);
  made.classList.toggle("decided", decisions.has(name));
  made.classList.toggle("dropped", stateOf(name).dropped);
  return made;
}

function drawList() {
  let count = 0;
  const starts = section.groups.map((group) => (count += group.length) - group.length);
  const first =
    GROUPS_ON_A_PAGE *
    Math.floor(starts.findLastIndex((start) => start <= position) / GROUPS_ON_A_PAGE);
  const end = Math.min(first + GROUPS_ON_A_PAGE, starts.length);
  const boxes = section.groups.slice(first, end).map((group, offset) => {
    const cards = group.map((name, index) => card(name, starts[first + offset] + index));
    if (group.length === 1) return cards[0];
    const kind =
      new Set(group.map((name) => photos.get(name).digest)).size === 1
        ? "identical files"
        : "near copies";
    return element(
      "div",
      { className: "group" },
      element("small", {}, `${group.length} ${kind}`),
      cards,
    );
  });
  $("#list").replaceChildren(...boxes);
  const turn = (text, to) =>
    Object.assign(
      button(text, () => select(starts[to])),
      { disabled: !(to in starts) },
    );
  $("#pages").replaceChildren(
    turn("Earlier", first - GROUPS_ON_A_PAGE),
    ` ${first + 1} to ${end} of ${starts.length} `,
    turn("Later", end),
  );
}

function drawViewer() {
  const photo = selected();
  const picture = $("#viewer img");
  if (picture.dataset.name !== photo.name) {
    picture.dataset.name = photo.name;
    // The file may have moved, or have a format that this browser lacks.
    picture.onerror = () =>
      Object.assign(picture, { onerror: null, src: photo.picture ?? "data:," });
    picture.src = photo.file ?? photo.picture ?? "data:,";
  }
  $("#details").replaceChildren(caption(photo), choiceButtons(photo));
  $("#picker").hidden = !audit.manifests.length;
  showPicker(photo, {
    classes: [...audit.classes, ...[...decisions.values()].map(({ label }) => label)],
    several: audit.severalLabels,
    label: stateOf(photo.name).label,
    onChange: (label) => decide(photo.name, label, false),
  });
}

function draw() {
  const tab = (each) =>
    button(
      `${each.title} (${each.groups.length})`,
      () => ((section = each), select(0)),
      each === section,
    );
  $("#tabs").replaceChildren(...audit.sections.map(tab));
  $("#advice").textContent = section.advice;
  const dropped = audit.photos.filter(({ name }) => stateOf(name).dropped);
  const relabelled = audit.photos.filter(
    ({ name, label }) => !stateOf(name).dropped && stateOf(name).label !== label,
  );
  $("#tally").textContent =
    `${counted(dropped.length, "photo")} dropped, ${relabelled.length} relabelled`;
  $("#undo").disabled = !decisions.size;
  drawList();
  if (viewer.open) drawViewer();
}

function enlarge(index) {
  viewer.showModal();
  select(index);
}

// Input.

function onKey(event) {
  if (isForBrowser(event)) return;
  const choice = choices(selected()).find(({ key }) => key === event.key.toLowerCase());
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (choice && audit.manifests.length) {
    choice.take();
    select(position + 1);
  } else if (step) {
    select(position + step);
  } else if (event.key === "Enter" && !viewer.open && !event.target.matches("button, summary")) {
    enlarge(position);
  } else {
    return;
  }
  event.preventDefault();
}

if (section) {
  inStorage(loadDecisions);
  addEventListener("storage", () => {
    loadDecisions();
    draw();
  });
  document.addEventListener("keydown", onKey);
  $("#save").append(
    ...audit.manifests.map((each) =>
      button(`Download ${each.file}`, () => download(each.file, corrected(each))),
    ),
  );
  $("#undo").onclick = () => {
    if (!confirm(`Forget your ${counted(decisions.size, "decision")}?`)) return;
    forgetDecisions();
    draw();
  };
  $("#previous").onclick = () => select(position - 1);
  $("#next").onclick = () => select(position + 1);
  $("#close").onclick = () => viewer.close();
  draw();
}
