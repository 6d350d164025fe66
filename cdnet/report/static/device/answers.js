// Turn a model's outputs into an answer, as the `answer`, `row` and `wording` of its task do.
//
// An answer also has its `drawings`: the heat `maps` by their kinds, or the lesions' `mask`.

import { lesionArea, segmentation } from "./lesions.js";
import { rounded, status, sum } from "./status.js";

const indexOfLargest = (values) => values.indexOf(Math.max(...values));

function likeliest(probabilities, model) {
  const pairs = model.classes.map((name, index) => [name, probabilities[index]]);
  return pairs.sort((a, b) => b[1] - a[1]).slice(0, model.top);
}

function wording(finding, confidence, grade) {
  const details = [`${(100 * Math.min(confidence, 0.999)).toFixed(1)}% confident`];
  return [finding || "none of the labels", ...details, ...(grade ? [`grade: ${grade}`] : [])];
}

/** Returns the heat map of a function of the classes' logits, scaled so that its peak is 1. */
function heatMap({ data, dims: [, height, width, classes] }, ofLogits) {
  const cell = (_, index) =>
    Math.max(0, ofLogits(data.subarray(index * classes, (index + 1) * classes)));
  const levels = Array.from({ length: height * width }, cell);
  const peak = Math.max(...levels) || 1;
  return { width, height, levels: levels.map((level) => level / peak) };
}

function classification(outputs, model) {
  const top = likeliest(outputs.probabilities.data, model).map(([name, p]) => [
    name,
    rounded(p, 4),
  ]);
  const [prediction, confidence] = top[0];
  const { names, of_class } = model.saved.grades;
  const learnt =
    outputs.grade_probabilities && names[indexOfLargest(outputs.grade_probabilities.data)];
  const grade = (Object.hasOwn(of_class, prediction) ? of_class[prediction] : learnt) || null;
  const index = model.classes.indexOf(prediction);
  const lead = (logits) => logits[index] - sum(logits) / logits.length;
  return {
    status: status(outputs, model, confidence),
    prediction,
    top,
    row: { prediction, confidence, grade },
    wording: wording(prediction, confidence, grade),
    drawings: { maps: outputs.class_maps && [["heat", heatMap(outputs.class_maps, lead)]] },
  };
}

function multiLabel(outputs, model) {
  const probabilities = Array.from(outputs.probabilities.data, (p) => rounded(p, 6));
  const has = probabilities.map((p, index) => p >= model.saved.thresholds[index]);
  const labels = model.classes.filter((_, index) => has[index]);
  const prediction = labels.join(";");
  const confidence = rounded(
    probabilities.reduce((all, p, index) => all * (has[index] ? p : 1 - p), 1),
    4,
  );
  const isPossible = labels.length > 0 || model.saved.may_have_no_label;
  const cells = model.classes.map((name, index) => [`probability_${name}`, probabilities[index]]);
  return {
    status: status(outputs, model, isPossible ? confidence : -Infinity),
    prediction,
    labels,
    top: likeliest(probabilities, model),
    row: { prediction, confidence, ...Object.fromEntries(cells) },
    wording: wording(labels.join(" and "), confidence),
    drawings: {
      maps:
        outputs.class_maps && labels.length > 0 && mapsOfLabels(outputs.class_maps, labels, model),
    },
  };
}

/** Each label gets a heat map, and "heat" shows them together. */
function mapsOfLabels(classMaps, labels, model) {
  const maps = labels.map((name) =>
    heatMap(classMaps, (logits) => logits[model.classes.indexOf(name)]),
  );
  const levels = maps[0].levels.map((_, cell) => Math.max(...maps.map((map) => map.levels[cell])));
  return [
    ["heat", { ...maps[0], levels }],
    ...labels.map((name, index) => [`${name}.heat`, maps[index]]),
  ];
}

/** The function for each task, by its name in `model.json`. */
export const TASKS = {
  classification,
  multi_label: multiLabel,
  segmentation,
  lesion_area: lesionArea,
};
