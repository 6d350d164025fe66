// One result, enlarged: its photo with or without what the model found, and the user's label.

import { $, button, element, isForBrowser } from "../dom.js";
import { showPicker } from "../label_picker.js";
import { summary } from "./cards.js";
import { statusOf } from "./results.js";
import { alternatives } from "./wording.js";

const PICTURE_NAMES = { photo: "Photo", heat: "Heat map", overlay: "Lesions" };

export class Viewer {
  #list = [];
  #index = 0;
  #kind = "photo";
  #page;

  /** `page` gives the present `model` and the user's `labels`, and can `label` and `remove` a result. */
  constructor(page) {
    this.#page = page;
    $("#previous").onclick = () => this.#step(-1);
    $("#next").onclick = () => this.#step(1);
    $("#close").onclick = () => $("#viewer").close();
    document.addEventListener("keydown", (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (step && this.result && !isForBrowser(event)) this.#step(step);
    });
  }

  /** The result that is shown, if any. */
  get result() {
    return $("#viewer").open ? this.#list[this.#index] : undefined;
  }

  /** Shows one result. The buttons then go through the list as it is now. */
  open(list, result) {
    this.#list = [...list];
    this.#index = list.indexOf(result);
    $("#viewer").showModal();
    this.draw();
  }

  #step(by) {
    this.#index = Math.max(0, Math.min(this.#index + by, this.#list.length - 1));
    this.draw();
  }

  draw() {
    const { result } = this;
    const { answer, model } = result;
    const pictures = this.#pictures(answer?.pictures ?? {});
    const kind = pictures.has(this.#kind) ? this.#kind : "photo";
    Object.assign($("#viewer img"), {
      src: answer?.pictures[kind] ?? "data:,",
      hidden: !pictures.size,
    });
    const choose = (each) => {
      this.#kind = each;
      this.draw();
    };
    const remove = () => {
      $("#viewer").close();
      this.#page.remove(result);
    };
    const parts = [
      element(
        "div",
        { className: "row" },
        [...pictures].map(([each, name]) => button(name, () => choose(each), each === kind)),
      ),
      ...summary(result, this.#page.model()),
      this.#particulars(result),
      kind !== "photo" && element("p", { className: "quiet" }, model.legend),
      button("Remove this photo", remove),
    ];
    $("#details").replaceChildren(...parts.filter(Boolean));
    $("#picker").hidden = !pictures.size || model.labels_a_photo === "none";
    if (!$("#picker").hidden) this.#drawLabelling(result);
  }

  /** Returns the names of the pictures by their kinds. Each of several labels has a heat map. */
  #pictures(pictures) {
    const ofLabels = Object.keys(pictures).filter((kind) => kind.endsWith(".heat"));
    const named =
      ofLabels.length > 1 ? ofLabels.map((kind) => [kind, kind.slice(0, -".heat".length)]) : [];
    return new Map([
      ...Object.entries(PICTURE_NAMES).filter(([kind]) => kind in pictures),
      ...named,
    ]);
  }

  #particulars(result) {
    const { answer } = result;
    const folded = (title, text) => element("details", {}, element("summary", {}, title), text);
    if (statusOf(result) === "unfamiliar")
      return folded("Its guess, which you should not rely on", answer.wording.join(" · "));
    if (answer?.reason) return folded("The cause", answer.reason);
    return (
      answer &&
      element(
        "ul",
        { className: "quiet" },
        alternatives(answer).map((text) => element("li", {}, text)),
      )
    );
  }

  #drawLabelling(result) {
    const { answer, model } = result;
    const label = (text) => this.#page.label(result, text);
    $("#details").append(element("h3", {}, "Your label, for training"));
    if (result.label) {
      $("#details").append(button("Take my label off", () => label(undefined)));
    } else if (answer.prediction && answer.status !== "unfamiliar") {
      $("#details").append(button(`It is ${answer.prediction}`, () => label(answer.prediction)));
    }
    showPicker(result, {
      classes: [...model.classes, ...this.#page.labels()],
      several: model.labels_a_photo === "several",
      label: result.label ?? "",
      onChange: label,
    });
  }
}
