// The control with which a user gives the enlarged photo its label.

import { $, button, element } from "./dom.js";

const SEPARATOR = ";";
const NO_LABELS = "(no labels)";

let picked = {};

/**
 * Shows the control for a photo's `label`, and calls `onChange` with each new one.
 * With `several`, a label is any number of classes. The user can also name a new class.
 */
export function showPicker(photo, { classes, several, label, onChange }) {
  // After a choice from the list, the control stays as it is, and keeps the keyboard's focus.
  if (picked.photo === photo && picked.label === label) return;
  picked = { photo, label };
  const split = (text) =>
    (several ? text.split(SEPARATOR) : [text]).filter((name) => name && name !== NO_LABELS);
  const join = (chosen) => [...new Set(chosen)].sort().join(SEPARATOR) || NO_LABELS;
  const names = [...new Set([...classes, label].flatMap(split))];
  const choose = (chosen) => onChange((picked.label = join(chosen)));
  const add = (name) => onChange(join(several ? [...split(picked.label), name] : [name]));
  $("#picker").replaceChildren(
    (several ? checkboxes : dropDown)(names, split(label), choose),
    newClass(names, add),
  );
}

function dropDown(names, own, choose) {
  const options = names.map((name) =>
    element("option", { value: name, selected: own.includes(name) }, name),
  );
  const prompt =
    !own.length && element("option", { disabled: true, selected: true }, "Choose a label");
  return element(
    "select",
    { ariaLabel: "Label", onchange: (event) => choose([event.target.value]) },
    prompt,
    options,
  );
}

function checkboxes(names, own, choose) {
  const boxes = names.map((name) =>
    element("input", { type: "checkbox", checked: own.includes(name) }),
  );
  const onchange = () => choose(names.filter((_, index) => boxes[index].checked));
  const labels = names.map((name, index) => element("label", {}, boxes[index], name));
  return element("div", { role: "group", ariaLabel: "Labels", onchange }, labels);
}

/** A name that differs from a class's only in case or spacing means that class. */
function newClass(names, onName) {
  const field = element("input", {
    placeholder: "Or a new class",
    ariaLabel: "New class",
    pattern: "[^;]*",
    title: "A name without ;",
  });
  const add = () => {
    const typed = field.value.trim().replace(/\s+/g, " ");
    if (typed && field.reportValidity())
      onName(names.find((name) => name.toLowerCase() === typed.toLowerCase()) ?? typed);
  };
  field.onkeydown = (event) => {
    if (event.key === "Enter") add();
  };
  return element("div", {}, field, button("Add", add));
}
