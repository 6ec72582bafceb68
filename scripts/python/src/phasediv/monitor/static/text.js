// Numbers as words, and words into the page. Text only ever goes in as textContent.

export const NOTHING = "—";

export function number(value, digits = 0) {
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits, signDisplay: "negative" };
  formats[digits] ??= new Intl.NumberFormat("en", options);
  return formats[digits].format(value).replace("-", "−").replaceAll(",", "\u202f");
}
const formats = [];

/** To about three figures. */
export function rounded(value) {
  const size = Math.abs(value);
  if (size > 0 && size < 0.1) return value.toPrecision(2).replace("-", "−");
  return number(value, size >= 100 || size === 0 ? 0 : size >= 10 ? 1 : 2);
}

export function duration(seconds) {
  const whole = Math.floor(Math.max(seconds, 0));
  if (whole < 10) return `${number(Math.max(seconds, 0), 1)} s`;
  if (whole < 120) return `${whole} s`;
  if (whole < 7200) return `${Math.floor(whole / 60)} min`;
  return whole < 172800 ? `${number(whole / 3600, 1)} h` : `${number(whole / 86400, 1)} days`;
}

export function latency(us, format = rounded) {
  return us >= 1e6 ? `${format(us / 1e6)} s` : us >= 1e3 ? `${format(us / 1e3)} ms` : `${format(us)} µs`;
}

/** Leaves unchanged text alone, so that it can be selected and copied. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Gives the parent one <div> for each row, which holds an element for each of the tags. Returns those. */
export function setRows(parent, tags, rows) {
  while (parent.children.length > rows.length) parent.lastChild.remove();
  while (parent.children.length < rows.length) {
    parent.appendChild(document.createElement("div")).append(...tags.map((tag) => document.createElement(tag)));
  }
  rows.forEach((texts, row) => texts.forEach((text, cell) => setText(parent.children[row].children[cell], text)));
  return [...parent.children];
}

/** Titles a panel, and marks it while it shows what an invalid result fitted. */
export function setFitTitle(panel, title, result) {
  const isProvisional = Boolean(result?.modes) && !result.valid;
  panel.classList.toggle("provisional", isProvisional);
  setText(panel.querySelector(".title"), isProvisional ? "Invalid fit: not to steer by" : title);
}

/** Shows the reason in place of a panel's contents, or the contents if there is none. */
export function setAbsent(panel, reason, isAlarm = false) {
  const note = panel.querySelector(".absent");
  for (const part of note.parentElement.children) part.hidden = (part === note) === !reason;
  note.classList.toggle("alarm", isAlarm);
  setText(note, reason ?? "");
}
