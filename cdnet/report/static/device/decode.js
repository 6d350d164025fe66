// Turn a file into the model's input, as nearly as possible as `data/photos/decode.py` does.

import { element } from "../dom.js";

/** Returns a width and a height, scaled so that the longer has this size. */
export function fitWithin(sides, size) {
  return sides.map((side) => Math.max(1, roundToEven((side * size) / Math.max(...sides))));
}

function roundToEven(value) {
  return value % 1 === 0.5 ? 2 * Math.round(value / 2) : Math.round(value);
}

/** Returns a canvas with this image drawn on white at this size. */
export function redrawn(image, width, height) {
  const canvas = element("canvas", { width, height });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.fillStyle = "white";
  context.fillRect(0, 0, width, height);
  context.drawImage(image, 0, 0, width, height);
  return canvas;
}

/** Halves an image while it stays at least this large. That averages blocks, as a JPEG's draft does. */
function halved(image, [width, height]) {
  while (image.width >= 2 * width && image.height >= 2 * height) {
    image = redrawn(image, Math.round(image.width / 2), Math.round(image.height / 2));
  }
  return image;
}

/**
 * Returns a photo's `square` of RGB pixels, the `width` and `height` that it fills there, and a
 * `picture` to show. Returns null if the browser cannot decode it.
 */
export async function decode(blob, model) {
  const bitmap = await createImageBitmap(blob).catch(() => null);
  if (!bitmap) return null;
  const size = model.saved.preprocessing.image_size;
  const sides = [bitmap.width, bitmap.height];
  const [width, height] = model.keeps_aspect ? fitWithin(sides, size) : [size, size];

  // Pillow decodes a JPEG at down to an eighth of its size, and any other format whole.
  const isJpeg = new Uint8Array(await blob.slice(0, 1).arrayBuffer())[0] === 0xff;
  const least = [width, height].map((side, axis) =>
    isJpeg ? Math.max(side, sides[axis] / 9) : 4 * side,
  );
  const shown = fitWithin(sides, Math.min(Math.max(...sides), model.picture_side));
  const medium = halved(
    bitmap,
    least.map((side, axis) => Math.max(side, shown[axis])),
  );
  const picture = redrawn(medium, ...shown);
  const small = halved(medium, least);
  const source = small === bitmap ? redrawn(bitmap, ...sides) : small;
  bitmap.close();

  const { data } = source.getContext("2d").getImageData(0, 0, source.width, source.height);
  const narrow = resampleRows(data, source.width, source.height, 4, width);
  const resized = resampleRows(narrow, source.height, width, 3, height);
  const square = new Uint8Array(size * size * 3);
  for (let y = 0; y < height; y++)
    square.set(resized.subarray(3 * y * width, 3 * (y + 1) * width), 3 * y * size);
  return { square, width, height, picture };
}

/** Resizes each row with Pillow's bilinear filter, and returns the rows as columns, in RGB. */
function resampleRows(pixels, length, rows, channels, newLength) {
  const result = new Uint8ClampedArray(newLength * rows * 3);
  const scale = length / newLength;
  const radius = Math.max(scale, 1);
  for (let x = 0; x < newLength; x++) {
    const centre = (x + 0.5) * scale;
    const first = Math.max(0, Math.round(centre - radius));
    const count = Math.min(length, Math.round(centre + radius)) - first;
    const weights = Float64Array.from({ length: count }, (_, k) =>
      Math.max(0, 1 - Math.abs(first + k + 0.5 - centre) / radius),
    );
    const total = weights.reduce((sum, weight) => sum + weight);
    for (let row = 0; row < rows; row++) {
      let [red, green, blue] = [0, 0, 0];
      for (let k = 0, at = (row * length + first) * channels; k < count; k++, at += channels) {
        red += weights[k] * pixels[at];
        green += weights[k] * pixels[at + 1];
        blue += weights[k] * pixels[at + 2];
      }
      const to = (x * rows + row) * 3;
      // Halves are rounded up, as in Pillow.
      result[to] = red / total + 1e-6;
      result[to + 1] = green / total + 1e-6;
      result[to + 2] = blue / total + 1e-6;
    }
  }
  return result;
}
