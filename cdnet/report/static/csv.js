// Write tables as `cdnet/runtime/tables.py` does.

// This matches text that a spreadsheet would run, or that looks like such text once escaped.
const FORMULA = /^(?!-\d+(\.\d+)?$)'*[=+\-@\t\r]/;

function csvCell(value) {
  const text = typeof value === "string" && FORMULA.test(value) ? `'${value}` : String(value ?? "");
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** Returns rows of cells as a CSV file. The byte-order mark tells Excel that it is UTF-8. */
export function csvFile(rows) {
  const lines = rows.map((row) => `${row.map(csvCell).join(",")}\r\n`);
  return new Blob(["\ufeff", lines.join("")], { type: "text/csv" });
}
