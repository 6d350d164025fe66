// The control with which a user gives a photo its label.

import { button, element } from "./dom.js";

const SEPARATOR = ";";
const NO_LABELS = "(no labels)";

/**
 * Returns a control that shows `label`, and calls `onChange` with each new one.
 * With `several`, a label is any number of classes. The user can also name a new class.
 */
export function labelPicker(classes, several, label, onChange) {
  const own = (several ? label.split(SEPARATOR) : [label]).filter(
    (name) => name && name !== NO_LABELS,
  );
  const names = [...new Set([...classes, ...own])];
  const choose = (chosen) => onChange([...new Set(chosen)].sort().join(SEPARATOR) || NO_LABELS);
  const list = several ? checkboxes(names, own, choose) : dropDown(names, own, choose);
  return element(
    "div",
    { className: "picker" },
    list,
    newClass(names, (name) => choose(several ? [...own, name] : [name])),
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
  const box = (name) => {
    const checked = own.includes(name);
    const onchange = () => choose(checked ? own.filter((each) => each !== name) : [...own, name]);
    return element("label", {}, element("input", { type: "checkbox", checked, onchange }), name);
  };
  return element("div", { role: "group", ariaLabel: "Labels" }, names.map(box));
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
  field.onkeydown = (event) => event.key === "Enter" && add();
  return element("div", {}, field, button("Add", add));
}
