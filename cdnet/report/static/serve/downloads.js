// The files that the page saves: the table of results, and labelled photos for training.

import { csvFile } from "../csv.js";
import { statusOf } from "./results.js";
import { zip } from "./zip.js";

const LONGEST_NAME = 60; // In characters, of which a file system may allow only 63.

/** Returns a row for each photo, tried or not, with the columns of every model that answered. */
export function table(results, model) {
  const rows = results.map((result) => ({
    ...result.answer?.row,
    image: result.name,
    status: statusOf(result),
    number: result.number,
    modified: new Date(result.file.lastModified).toISOString(),
    model: result.model?.name,
    your_label: result.label,
    reason: result.failure ?? result.answer?.reason,
  }));
  const models = results.flatMap((result) => result.model ?? []);
  const ofModels = (models.length ? models : [model]).flatMap(({ columns }) => columns);
  const columns = [
    ...new Set([...ofModels, "number", "modified", "model", "your_label", "reason"]),
  ];
  return csvFile([columns, ...rows.map((row) => columns.map((column) => row[column]))]);
}

/** Returns an archive of the photos that the user labelled, with a manifest that training reads. */
export function labelledPhotos(results) {
  const labelled = results.filter(({ label }) => label);
  const rows = labelled.map((result) => [pathOf(result), result.label]);
  const photos = labelled.map((result) => [pathOf(result), result.file]);
  return zip([["labels.csv", csvFile([["image", "label"], ...rows])], ...photos]);
}

function pathOf({ number, file }) {
  const safe = file.name.replace(/[^\p{L}\p{N}._-]/gu, "_");
  return `photos/${number}-${[...safe].slice(-LONGEST_NAME).join("")}`;
}
