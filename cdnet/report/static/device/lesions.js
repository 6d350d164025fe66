// The answers of the lesion tasks, as `tasks/lesions/` gives them for a photo that is not enlarged.

import { rounded, status, sum } from "./status.js";

const [BACKGROUND, LEAF, LESION] = [0, 1, 2]; // Further kinds of lesion follow.

const mean = (values) => (values.length ? sum(values) / values.length : 1);

/** Returns each pixel's class, and the confidences of some. `first` is the lowest class to give. */
function segment({ data, dims: [, , size, count] }, { width, height }, first) {
  const classes = new Uint8Array(width * height);
  const confidences = [];
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const at = count * (y * size + x);
      let found = 0;
      for (let k = 1; k < count; k++) if (data[at + k] > data[at + found]) found = k;
      classes[y * width + x] = first + found;
      if (first + found !== BACKGROUND && y % 4 === 0 && x % 4 === 0)
        confidences.push(data[at + found]);
    }
  }
  return { mask: { width, height, classes }, confidence: mean(confidences) };
}

/** Returns the area of each connected piece of the pixels whose class is at least `lowest`. */
function pieces({ width, height, classes }, lowest) {
  const isOpen = classes.map((found) => found >= lowest);
  const areas = [];
  for (let start = isOpen.indexOf(1); start >= 0; start = isOpen.indexOf(1, start)) {
    const piece = [start];
    isOpen[start] = 0;
    for (const at of piece) {
      const [row, column] = [Math.floor(at / width), at % width];
      for (let y = Math.max(row - 1, 0); y <= Math.min(row + 1, height - 1); y++) {
        for (let x = Math.max(column - 1, 0); x <= Math.min(column + 1, width - 1); x++) {
          if (isOpen[y * width + x]) piece.push(y * width + x);
          isOpen[y * width + x] = 0;
        }
      }
    }
    areas.push(piece.length);
  }
  return areas;
}

/** Returns the lesions' share of `whole` pixels and, if there are several kinds, each one's. */
function shares({ classes }, whole, model) {
  const kinds = model.classes.filter((name) => !["background", "leaf"].includes(name));
  const counts = kinds.map(() => 0);
  for (const found of classes) if (found >= LESION) counts[found - LESION] += 1;
  const percent = (count) => rounded((100 * count) / whole, 2);
  const each = kinds.length > 1 ? kinds.map((kind, index) => [kind, percent(counts[index])]) : [];
  return {
    total: percent(sum(counts)),
    cells: Object.fromEntries(each.map(([kind, share]) => [`percent_${kind}`, share])),
    words: each.map(([kind, share]) => `${kind}: ${share.toFixed(1)}%`),
  };
}

/** Leaves that touch count as one here. */
function countLeaves(areas, minLeaf) {
  let below = sum(areas) / 2;
  const typical = areas.toSorted((a, b) => a - b).find((area) => (below -= area) <= 0);
  return areas.filter((area) => area >= minLeaf * typical).length;
}

export function segmentation(outputs, model, photo) {
  const { mask, confidence } = segment(outputs.probabilities, photo, BACKGROUND);
  const { grades, min_leaf_share, min_leaf } = model.constants;
  const areas = pieces(mask, LEAF);
  if (sum(areas) / mask.classes.length < min_leaf_share || isBlank(photo, model))
    return { status: "no_leaf", drawings: { mask } };
  const { total, cells, words } = shares(mask, sum(areas), model);
  const grade = grades[model.saved.severity_edges.filter((edge) => edge <= total).length];
  const count = countLeaves(areas, min_leaf);
  const whole = count > 1 ? `${count} leaves` : "the leaf";
  return {
    status: status(outputs, model, confidence),
    row: { severity_percent: total, grade, leaf_count: count, ...cells },
    wording: [`${total.toFixed(1)}% of ${whole}`, `grade: ${grade}`, ...words],
    drawings: { mask },
  };
}

/** All that is no lesion is drawn as leaf, so that it is not dimmed. */
export function lesionArea(outputs, model, photo) {
  const { mask, confidence } = segment(outputs.probabilities, photo, LEAF);
  if (isBlank(photo, model)) return { status: "no_leaf", drawings: { mask } };
  const { total, cells, words } = shares(mask, mask.classes.length, model);
  const count = pieces(mask, LESION).filter((area) => area >= model.constants.min_lesion).length;
  return {
    status: status(outputs, model, confidence),
    row: { lesion_count: count, lesion_percent_of_photo: total, ...cells },
    wording: [
      `${count} lesion${count === 1 ? "" : "s"}`,
      `${total.toFixed(1)}% of the photo`,
      ...words,
    ],
    drawings: { mask },
  };
}

/** Looks at the standard deviation of each colour, over every second row and column. */
function isBlank({ square, width, height }, model) {
  const size = model.saved.preprocessing.image_size;
  const deviation = (colour) => {
    const values = [];
    for (let y = 0; y < height; y += 2) {
      for (let x = 0; x < width; x += 2) values.push(square[3 * (y * size + x) + colour]);
    }
    const centre = mean(values);
    return Math.sqrt(mean(values.map((value) => (value - centre) ** 2)));
  };
  return Math.max(...[0, 1, 2].map(deviation)) < model.constants.min_contrast;
}
