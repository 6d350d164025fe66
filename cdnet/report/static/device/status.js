// What the answers of all tasks share.

export const rounded = (value, digits) => Number(value.toFixed(digits));
export const sum = (values) => values.reduce((total, value) => total + value, 0);

export function status(outputs, model, confidence) {
  if (outputs.distance?.data[0] > model.saved.familiar_radius) return "unfamiliar";
  return confidence >= model.min_confidence ? "ok" : "unsure";
}
