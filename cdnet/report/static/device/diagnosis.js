// Diagnose photos with ONNX Runtime Web.

import * as ort from "../../runtime/ort.js";
import { contents, Unavailable } from "../serve/failures.js";
import { TASKS } from "./answers.js";
import { decode } from "./decode.js";
import { drawPictures } from "./pictures.js";

let session;

async function fetchChecked(name, model) {
  const response = await fetch(name, { cache: "no-cache", integrity: model.integrity[name] });
  return response.arrayBuffer();
}

async function createSession(model) {
  const [graph, wasmBinary] = await Promise.all(
    ["model.onnx", "runtime/ort.wasm"].map((name) => fetchChecked(name, model)),
  );
  // More threads would need headers that most web hosts do not send.
  Object.assign(ort.env.wasm, { wasmBinary, numThreads: 1 });
  return ort.InferenceSession.create(graph);
}

/** Returns the model, ready to run. After a failure, the next call tries again. */
export function loadNetwork(model) {
  return (session ??= createSession(model).catch((cause) => {
    session = undefined;
    throw new Unavailable(
      "The model could not be loaded. Check the connection, and reload the page.",
      { cause },
    );
  }));
}

/** Returns the `answer` for a photo, in the form that the server gives, and the `model`. */
export async function diagnose(file, model) {
  const network = await loadNetwork(model);
  const photo = await decode(await contents(file), model);
  const answer = { top: [], labels: [], wording: [], pictures: {} };
  if (!photo) {
    const reason = "this browser cannot decode it";
    return { answer: { ...answer, status: "unreadable", reason }, model };
  }
  const size = model.saved.preprocessing.image_size;
  const outputs = await network
    .run({ pixels: new ort.Tensor(photo.square, [1, size, size, 3]) })
    .catch((cause) => {
      throw new Error(
        "The model failed, perhaps for lack of memory. Reload the page, and try again.",
        { cause },
      );
    });
  const { drawings, ...found } = TASKS[model.saved.task](outputs, model, photo);
  return { answer: { ...answer, ...found, pictures: drawPictures(photo, drawings, model) }, model };
}
