// List the photos among the files and folders that were dropped on the page.

const PHOTO = /\.(jpe?g|jpe|jfif|png|webp|tiff?|bmp|gif|heic|heif|avif)$/i;

/** Returns the `photos`, each with its name and file, and how many other files were `skipped`. */
export async function droppedPhotos(transfer) {
  // The browser empties the transfer at the first `await`.
  const items = [...transfer.items].filter(({ kind }) => kind === "file");
  const dropped = items.map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const found = { photos: [], skipped: 0 };
  for (const [entry, file] of dropped) {
    if (entry?.isDirectory) await readFolder(entry, found);
    else found.photos.push({ name: file.name, file });
  }
  return found;
}

async function readFolder(folder, found) {
  const reader = folder.createReader();
  const entries = [];
  // Each call gives only some of the entries.
  for (let more; (more = await new Promise((...ends) => reader.readEntries(...ends))).length;)
    entries.push(...more);
  entries.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  for (const entry of entries.filter(({ name }) => !name.startsWith("."))) {
    if (entry.isDirectory) {
      await readFolder(entry, found);
    } else if (PHOTO.test(entry.name)) {
      found.photos.push({
        name: entry.fullPath.slice(1),
        file: await new Promise((...ends) => entry.file(...ends)),
      });
    } else {
      found.skipped += 1;
    }
  }
}
