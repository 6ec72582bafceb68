// A row for each mode: its name, its value, and a bar with the error bar on it.

import { number, rounded, setAbsent, setFitTitle, setRows, setText } from "./text.js";

const panel = document.getElementById("coefficients");

function place(element, fromNm, toNm, limitNm) {
  const [left, right] = [fromNm, toNm].map((nm) => 50 + 50 * Math.min(Math.max(nm / limitNm, -1.1), 1.1));
  element.style.left = `${left}%`;
  element.style.width = `${right - left}%`;
}

function showBar(track, { nm, sigma_nm }, limitNm) {
  track.className = "track";
  if (!track.firstChild) track.append(document.createElement("i"), document.createElement("b"));
  const [bar, error] = track.children;
  bar.hidden = nm === null;
  error.hidden = !sigma_nm;
  bar.classList.toggle("positive", nm > 0);
  bar.classList.toggle("clipped", Math.abs(nm) > limitNm);
  place(bar, Math.min(nm, 0), Math.max(nm, 0), limitNm);
  place(error, nm - sigma_nm, nm + sigma_nm, limitNm);
}

function valueText({ nm, sigma_nm }, digits) {
  if (nm === null) return "not measured";
  const text = digits === null ? rounded : (value) => number(value, digits);
  return sigma_nm ? `${text(nm)} ± ${text(sigma_nm)}` : text(nm);
}

export function showCoefficients({ result }) {
  setFitTitle(panel, result?.basis_file ? `Coefficients of ${result.basis_file}` : "Coefficients", result);
  setAbsent(panel, result?.modes ? null : result ? "The result is invalid" : "No result", Boolean(result));
  const modes = result?.modes?.rows ?? [];
  const digits = modes.some((mode) => mode.sigma_nm > 0 && mode.sigma_nm < 0.1) ? 2 : 1;
  const isCommands = result?.basis === "commands";
  const texts = modes.map((mode) => [mode.name, valueText(mode, isCommands ? null : digits)]);
  setText(panel.querySelector(".scale").children[1], `${isCommands ? "command" : "nm RMS"} ± 1σ`);
  const rows = setRows(panel.querySelector(".modes"), ["span", "span", "span"], texts);
  if (!modes.length) return;

  const limitNm = result.modes.limit_nm;
  const ends = panel.querySelector(".ends");
  setText(ends.firstChild, `−${limitNm}`);
  setText(ends.lastChild, `+${limitNm}`);
  rows.forEach((row, index) => {
    row.className = "mode";
    showBar(row.lastChild, modes[index], limitNm);
  });
}
