// The list of results, with a button for each kind that counts them and shows only those.

import { $, button, element } from "../dom.js";
import { statusOf } from "./results.js";
import { wordsFor } from "./wording.js";

const having =
  (...statuses) =>
  (result) =>
    statuses.includes(statusOf(result));
const FILTERS = {
  All: () => true,
  Confident: having("ok"),
  Doubtful: having("unsure", "unfamiliar", "no_leaf"),
  Failed: having("failed", "unreadable"),
  Labelled: (result) => result.label,
};

/** Returns the elements that give a result in words. The enlarged view has them too. */
export function summary(result, model) {
  const { heading, detail, advice } = wordsFor(result);
  const origin =
    result.model && result.model.name !== model.name ? ` · by ${result.model.name}` : "";
  return [
    element("h2", {}, heading),
    detail && element("p", {}, detail),
    advice && element("p", { className: "advice" }, advice),
    result.label && element("p", {}, element("b", {}, `Your label: ${result.label}`)),
    element("p", {}, element("small", {}, `${result.number}. ${result.name}${origin}`)),
  ].filter(Boolean);
}

export class Cards {
  /** The results that pass the filter, newest first. */
  shown = [];
  #filter = "All";
  #made = new WeakMap();
  #onOpen;

  constructor(onOpen) {
    this.#onOpen = onOpen;
  }

  showAll() {
    this.#filter = "All";
  }

  draw(results, model) {
    const counts = Object.entries(FILTERS).map(([name, passes]) => [
      name,
      results.filter(passes).length,
    ]);
    const present = new Map(counts.filter(([, count]) => count));
    if (!present.has(this.#filter)) this.showAll();
    const choose = (name) => {
      this.#filter = name;
      this.draw(results, model);
    };
    // The buttons and cards stay in place, so that a click is not lost when an answer arrives.
    if (!$("#filters").children.length) $("#filters").append(...counts.map(() => button("")));
    counts.forEach(([name, count], index) => {
      const shown = {
        hidden: !count,
        ariaPressed: name === this.#filter,
        onclick: () => choose(name),
      };
      Object.assign($("#filters").children[index], shown, { textContent: `${name} ${count}` });
    });
    this.shown = results.filter(FILTERS[this.#filter]).reverse();
    const cards = new Set(this.shown.map((result) => this.#card(result, model)));
    for (const card of [...$("#cards").children]) if (!cards.has(card)) card.remove();
    let next = $("#cards").firstElementChild;
    for (const card of cards) {
      if (card === next) next = next.nextElementSibling;
      else $("#cards").insertBefore(card, next);
    }
  }

  /** Returns a result's card, which is made anew only if it would differ. */
  #card(result, model) {
    const state = [result.answer, result.failure, result.label, model.name];
    const before = this.#made.get(result);
    if (before?.state.every((value, index) => value === state[index])) return before.card;
    const src = result.answer?.pictures.photo;
    const picture = element(
      "div",
      { className: "picture" },
      src && element("img", { src, alt: "", loading: "lazy" }),
    );
    const open = () => this.#onOpen(result);
    const onkeydown = (event) =>
      ["Enter", " "].includes(event.key) && (event.preventDefault(), open());
    const card = element(
      "article",
      { tabIndex: 0, onclick: open, onkeydown },
      picture,
      element("div", {}, summary(result, model)),
    );
    card.dataset.status = statusOf(result);
    this.#made.set(result, { state, card });
    return card;
  }
}
