// The failures that any way of diagnosing a photo can meet. Their messages are advice for the user.

/** A failure that the next photo would meet too. */
export class Unavailable extends Error {}

/** Returns a file's bytes, as a blob that no longer depends on the file. */
export async function contents(file) {
  try {
    return new Blob([await file.arrayBuffer()]);
  } catch {
    throw new Error(
      "The file could not be opened. It may have moved: remove it, and add it again.",
    );
  }
}
