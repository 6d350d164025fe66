// Turn a model's outputs into an answer, as the `answer`, `row` and `wording` of its task do.
//
// An answer also has its `drawings`: the heat `maps` by their kinds, or the lesions' `mask`.

const [BACKGROUND, LESION] = [0, 2];

const rounded = (value, digits) => Number(value.toFixed(digits));
const sum = (values) => values.reduce((total, value) => total + value, 0);
const indexOfLargest = (values) => values.indexOf(Math.max(...values));

function status(outputs, model, confidence) {
  if (outputs.distance?.data[0] > model.saved.familiar_radius) return "unfamiliar";
  return confidence >= model.min_confidence ? "ok" : "unsure";
}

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

function segmentation(outputs, model, photo) {
  const { data, dims } = outputs.probabilities;
  const { width, height } = photo;
  const classes = new Uint8Array(width * height);
  const confidences = [];
  let [leaf, lesion] = [0, 0];
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const at = 3 * (y * dims[2] + x);
      const largest = Math.max(data[at], data[at + 1], data[at + 2]);
      const found = (classes[y * width + x] = data.indexOf(largest, at) - at);
      if (found === BACKGROUND) continue;
      leaf += 1;
      lesion += found === LESION;
      if (y % 4 === 0 && x % 4 === 0) confidences.push(largest);
    }
  }
  const drawings = { mask: { width, height, classes } };
  const { grades, min_leaf_share, min_contrast } = model.constants;
  if (leaf / classes.length < min_leaf_share || contrast(photo, dims[2]) < min_contrast)
    return { status: "no_leaf", drawings };
  const severity = rounded((100 * lesion) / leaf, 2);
  const grade = grades[model.saved.severity_edges.filter((edge) => edge <= severity).length];
  return {
    status: status(outputs, model, confidences.length ? sum(confidences) / confidences.length : 1),
    row: { severity_percent: severity, grade },
    wording: [`${severity.toFixed(1)}% of the leaf`, `grade: ${grade}`],
    drawings,
  };
}

/** Returns the largest standard deviation of a colour, over every second row and column. */
function contrast({ square, width, height }, size) {
  const deviation = (colour) => {
    const values = [];
    for (let y = 0; y < height; y += 2) {
      for (let x = 0; x < width; x += 2) values.push(square[3 * (y * size + x) + colour]);
    }
    const mean = sum(values) / values.length;
    return Math.sqrt(sum(values.map((value) => (value - mean) ** 2)) / values.length);
  };
  return Math.max(...[0, 1, 2].map(deviation));
}

/** The function for each task, by its name in `model.json`. */
export const TASKS = { classification, multi_label: multiLabel, segmentation };
