// The frames, the restored image or the residual, and the wavefront map.

import { number, rounded, setAbsent, setFitTitle, setText } from "./text.js";

const PANELS = ["channel_0", "channel_1", "restored", "wavefront"];

let bitmaps = new Map(); // by id

export function heldPictures() {
  return bitmaps.keys();
}

/** Done before any of a state is shown, so that a picture and what is said of it change together. */
export async function decodePictures(state) {
  const kept = new Map();
  for (const { id, png } of Object.values(state.pictures)) {
    if (!id) continue;
    const bytes = png && Uint8Array.from(atob(png), (letter) => letter.charCodeAt(0));
    kept.set(id, bytes ? await createImageBitmap(new Blob([bytes])) : bitmaps.get(id));
  }
  for (const [id, bitmap] of bitmaps) if (kept.get(id) !== bitmap) bitmap.close();
  bitmaps = kept;
  return state;
}

function showFrameFacts(panel, { size_px, counts, logarithmic, limit_sigmas, replayed }) {
  const range = limit_sigmas
    ? `±${rounded(limit_sigmas)} times the noise`
    : `${counts.map((value) => number(value)).join(" to ")}${logarithmic ? ", log" : " counts"}`;
  setText(panel.querySelector(".caption"), `${size_px.join("×")} · ${range}`);
  panel.querySelector(".picture").classList.toggle("replayed", replayed);
}

function showMapFacts(panel, { limit_nm, peak_to_valley_nm, colours, obscuration, basis }) {
  const unit = basis === "commands" ? "" : " nm";
  const [bar, ...labels] = panel.querySelector(".colour-bar").children;
  bar.style.background = `linear-gradient(to top, ${colours.map((colour) => `rgb(${colour})`)})`;
  [`+${limit_nm}`, `0${unit}`, `−${limit_nm}`].forEach((text, index) => setText(labels[index], text));
  const note = { noll: "no tip or tilt", commands: "each actuator's command" }[basis] ?? "without Z2 and Z3";
  setText(panel.querySelector(".caption"), `${rounded(peak_to_valley_nm)}${unit} peak to valley · ${note}`);

  // Zero is nearly as dark as the panel, so the pupil's edges are drawn.
  const context = panel.querySelector("canvas").getContext("2d");
  const middle = context.canvas.width / 2;
  context.strokeStyle = "#66717f";
  for (const radius of [middle - 0.6, obscuration * middle]) {
    context.beginPath();
    context.arc(middle, middle, radius, 0, 2 * Math.PI);
    context.stroke();
  }
}

function restoredTitle({ status, pictures }) {
  if (pictures.restored?.limit_sigmas) return "Residual of the fit";
  if (status?.config.object === "point") return "Star, magnified";
  return pictures.restored?.valid === false ? "Not restored: invalid" : "Restored";
}

export function showPictures(state) {
  setText(document.querySelector("#restored .title"), restoredTitle(state));
  setFitTitle(document.getElementById("wavefront"), "Wavefront", state.result);
  for (const name of PANELS) {
    const panel = document.getElementById(name);
    const picture = state.pictures[name] ?? { absent: name === "wavefront" ? "No result" : "No image yet" };
    setAbsent(panel, picture.absent, name === "wavefront" && state.result?.valid === false);
    if (picture.absent) continue;
    const bitmap = bitmaps.get(picture.id);
    const canvas = Object.assign(panel.querySelector("canvas"), { width: bitmap.width, height: bitmap.height });
    canvas.getContext("2d").drawImage(bitmap, 0, 0);
    (name === "wavefront" ? showMapFacts : showFrameFacts)(panel, picture);
  }
}
