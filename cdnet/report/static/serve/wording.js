// What the page says about a result.

import { statusOf } from "./results.js";

const HEADINGS = {
  unfamiliar: "Not recognised",
  no_leaf: "No leaf found",
  unreadable: "Unreadable",
  failed: "No answer",
  waiting: "Waiting…",
};
const ADVICE = {
  unsure: "The model is not sure. Try a closer, sharper photo, or ask an expert.",
  unfamiliar:
    "This is unlike the photos that the model learnt from. If it is a leaf, ask an expert.",
  no_leaf: "Photograph one leaf, so that it fills much of the frame.",
  unreadable: "This file may be cut off, too large or not a photo. Copy it again, or take another.",
};

/** Returns the `heading`, `detail` and `advice`. Of an unfamiliar photo, they give no finding. */
export function wordsFor(result) {
  const status = statusOf(result);
  const advice = result.failure ?? ADVICE[status];
  if (status in HEADINGS) return { heading: HEADINGS[status], advice };
  const [finding, ...details] = result.answer.wording;
  return {
    heading: status === "unsure" ? `Perhaps ${finding}` : finding,
    detail: details.join(" · "),
    advice,
  };
}

/** Returns the other classes that have a chance of 1% or more. */
export function alternatives({ top, prediction, labels }) {
  const others = top.filter(
    ([name, chance]) => name !== prediction && !labels.includes(name) && chance >= 0.01,
  );
  return others.map(([name, chance]) => `${name}: ${Math.min(100 * chance, 99.9).toFixed(1)}%`);
}
