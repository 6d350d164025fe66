// The results on the page. They are kept in this browser's IndexedDB, and nowhere else.
//
// A result has its `number`, the photo's `name` and `file`, and any `label` that the user gave.
// Once it has been tried, it has an `answer` and its `model`, or else the reason of its `failure`.

const STORE = "results";

export class Results {
  /** The results, oldest first. */
  all = [];
  /** Whether every change has been stored. A browser may refuse to, or be out of room. */
  areKept = true;
  #database;

  async open() {
    await this.#storing(async () => {
      // A page and its index.html are one, and two pages on a host are not.
      const request = indexedDB.open(`cdnet ${new URL(".", location).pathname}`);
      request.onupgradeneeded = () =>
        request.result.createObjectStore(STORE, { keyPath: "key", autoIncrement: true });
      await new Promise((onsuccess, onerror) => Object.assign(request, { onsuccess, onerror }));
      this.#database = request.result;
      const stored = await this.#transact((store) => store.getAll());
      this.all = stored.map((result) => ({ ...result, number: result.key }));
    });
  }

  /** The database gives the keys, so that two tabs never overwrite each other's results. */
  async add(name, file) {
    const key = await this.#storing(() => this.#transact((store) => store.add({ name, file })));
    const number = Math.max(key ?? 0, (this.all.at(-1)?.number ?? 0) + 1);
    this.all.push({ name, file, key, number });
  }

  /** Only the changes are stored, since another tab may have changed or removed the result. */
  async update(result, changes) {
    Object.assign(result, changes);
    const merge = (store) => {
      const request = store.get(result.key);
      request.onsuccess = () => request.result && store.put({ ...request.result, ...changes });
      return request;
    };
    if (result.key) await this.#storing(() => this.#transact(merge));
  }

  async remove(result) {
    this.all = this.all.filter((each) => each !== result);
    if (result.key) await this.#storing(() => this.#transact((store) => store.delete(result.key)));
  }

  async clear() {
    this.all = [];
    this.areKept = true;
    await this.#storing(() => this.#transact((store) => store.clear()));
  }

  async #storing(action) {
    try {
      return await action();
    } catch {
      this.areKept = false;
    }
  }

  #transact(makeRequest) {
    const transaction = this.#database.transaction(STORE, "readwrite");
    const request = makeRequest(transaction.objectStore(STORE));
    return new Promise((resolve, onabort) =>
      Object.assign(transaction, { oncomplete: () => resolve(request.result), onabort }),
    );
  }
}

/** Returns an answer's status, or else "failed" or "waiting". */
export function statusOf(result) {
  return result.answer?.status ?? (result.failure ? "failed" : "waiting");
}
