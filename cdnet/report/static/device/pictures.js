// Draw a photo with its heat maps or its lesions, in the colours of `report/pictures.py`.

import { element } from "../dom.js";
import { redrawn } from "./decode.js";

const MAP_SIDE = 128; // A heat map is interpolated to this size before it is coloured.
// The colour and opacity of background and leaf.
const MASK_COLOURS = [
  [0, 0, 0, 150],
  [0, 0, 0, 0],
];
const LESION_OPACITY = 140;

/** Returns a canvas whose pixels have these colours, by their indices. */
function painted(width, height, colourAt) {
  const image = new ImageData(width, height);
  for (let index = 0; index < width * height; index++) image.data.set(colourAt(index), 4 * index);
  const canvas = element("canvas", { width, height });
  canvas.getContext("2d", { willReadFrequently: true }).putImageData(image, 0, 0);
  return canvas;
}

function heat({ width, height, levels }, stops) {
  const grey = painted(width, height, (index) => [255 * levels[index], 0, 0, 255]);
  const { data } = redrawn(grey, MAP_SIDE, MAP_SIDE)
    .getContext("2d")
    .getImageData(0, 0, MAP_SIDE, MAP_SIDE);
  const colours = Array.from({ length: 256 }, (_, level) => {
    const place = (level / 255) * (stops.length - 1);
    const [below, above] = [stops[Math.floor(place)], stops[Math.ceil(place)]];
    return [
      ...below.map((value, channel) => value + (place % 1) * (above[channel] - value)),
      Math.min(2 * level, 150),
    ];
  });
  return painted(MAP_SIDE, MAP_SIDE, (index) => colours[data[4 * index]]);
}

function overlay({ width, height, classes }, ofKinds) {
  const colours = ofKinds.map((colour) => [...colour, LESION_OPACITY]);
  const colourOf = (found) => MASK_COLOURS[found] ?? colours[(found - 2) % colours.length];
  return painted(width, height, (index) => colourOf(classes[index]));
}

/** Returns the pictures as JPEGs in data URLs, by their kinds. */
export function drawPictures({ picture }, { maps, mask }, model) {
  const asJpeg = (canvas) => canvas.toDataURL("image/jpeg", 0.8);
  const covered = (layer) => {
    const canvas = redrawn(picture, picture.width, picture.height);
    canvas.getContext("2d").drawImage(layer, 0, 0, picture.width, picture.height);
    return asJpeg(canvas);
  };
  const layers = (maps || []).map(([kind, map]) => [kind, heat(map, model.heat_colours)]);
  if (mask) layers.push(["overlay", overlay(mask, model.lesion_colours)]);
  return {
    photo: asJpeg(picture),
    ...Object.fromEntries(layers.map(([kind, layer]) => [kind, covered(layer)])),
  };
}
