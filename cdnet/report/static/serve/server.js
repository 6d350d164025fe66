// Diagnose photos on the server of `cdnet serve`. No other module knows that there is one.

import { contents, Unavailable } from "./failures.js";

const PATIENCE_MS = 60_000;
const SLOWEST_UPLOAD = 100; // In bytes a millisecond. A large file gets that much more time.

/**
 * Returns the `answer` for a photo and the `model` that gave it, whose last description is given.
 * An error's message is advice for the user.
 */
export async function diagnose(file, model) {
  if (file.size > model.largest_file) {
    throw new Error(
      `The file is larger than ${model.largest_file / 2 ** 20} MB. Save a smaller copy.`,
    );
  }
  // The file is read first, since a failed upload does not say whether the file or network failed.
  const body = new FormData();
  body.append("photo", await contents(file), "photo");
  const signal = AbortSignal.timeout(PATIENCE_MS + Math.round(file.size / SLOWEST_UPLOAD));
  let response, reply;
  try {
    response = await fetch("api/predict?explain=1", { method: "POST", body, signal });
    if (response.ok) reply = await response.json();
  } catch {
    const cause = signal.aborted ? "took too long to answer" : "could not be reached";
    throw new Unavailable(`The server ${cause}. Check that cdnet serve is running, and try again.`);
  }
  if (reply?.answers) {
    delete reply.answers[0].pictures.panels; // The page does not show these.
    return { answer: reply.answers[0], model: reply.model };
  }
  if (response.status === 413)
    throw new Error("The file is too large for the server. Save a smaller copy.");
  throw new Error(`The server gave no answer (error ${response.status}). Try again in a moment.`);
}
