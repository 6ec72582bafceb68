// The panels of words and numbers.

import { NOTHING, duration, number, rounded, setAbsent, setRows, setText } from "./text.js";

const RECENT_S = 10;

/** Each fact is a name, a value and whether it is an alarm; or something false, to be left out. */
function showFacts(list, facts) {
  const shown = facts.filter(Boolean);
  const texts = shown.map((fact) => fact.slice(0, 2));
  setRows(list, ["dt", "dd"], texts).forEach((row, index) => row.classList.toggle("alarm", Boolean(shown[index][2])));
}

function motionFact({ status, x_px, y_px }) {
  if (status !== "valid") return ["Image motion", status.replaceAll("_", " "), true];
  return ["Image motion x, y", `${number(x_px, 2)}, ${number(y_px, 2)} px`];
}

export function showFigures({ result, status }) {
  const or = (value, format) => (typeof value === "number" ? format(value) : NOTHING);
  // A file's modes need not be at right angles, and the norm of their coefficients is then not the RMS.
  const rmsName = result && result.basis !== "noll" ? "Norm from mode 4" : "RMS from Z4";
  showFacts(document.querySelector("#figures dl"), [
    [rmsName, or(result?.rms_nm, (nm) => rounded(nm) + (result.basis === "commands" ? "" : " nm"))],
    ["Tail RMS", or(result?.tail_rms_nm, (nm) => `${rounded(nm)} nm`)],
    status?.config.object === "point" && ["Strehl ratio", or(result?.strehl, (ratio) => number(ratio, 3))],
    ["Lock", result?.lock ?? NOTHING, result?.lock === "none"],
    ["Results", or(status?.rates_hz.published, (hz) => `${rounded(hz)} Hz`)],
    ["Misfit", or(result?.misfit, rounded)],
    typeof result?.sharpness === "number" && ["Sharpness", result.sharpness.toPrecision(3)],
    result?.motion && motionFact(result.motion),
  ]);
}

export function showCalibration({ status }) {
  const panel = document.getElementById("calibration");
  const { parameters = [], far, valid } = status?.calibration ?? {};
  const verdict = !valid ? " of an invalid fit" : far ? ": far from the config" : ": agrees with the config";
  setText(panel.querySelector(".title"), `Calibration${parameters.length ? verdict : ""}`);
  setAbsent(panel, parameters.length ? null : status ? "Nothing fitted yet" : "No daemon");
  const facts = parameters.map((each) => [each.name, each.text.replace("+/-", "±"), each.far]);
  showFacts(panel.querySelector("dl"), facts.sort((a, b) => b[2] - a[2]));
}

export function showTroubles({ status }) {
  const panel = document.getElementById("troubles");
  const isRecent = (trouble) => (trouble.age_s ?? Infinity) < RECENT_S;
  const troubles = [...(status?.troubles ?? [])].sort((a, b) => isRecent(b) - isRecent(a));
  setAbsent(panel, troubles.length ? null : status ? "None since the daemon started" : "No daemon");
  const when = (ageS) => (ageS === null ? "earlier" : ageS < 1 ? "now" : `${duration(ageS)} ago`);
  const texts = troubles.map((each) => [number(each.total), each.name, each.meaning, when(each.age_s)]);
  setRows(panel.querySelector(".rows"), ["span", "span", "span", "span"], texts).forEach((row, index) => {
    row.className = isRecent(troubles[index]) ? "recent" : "past";
  });
}

function recordingFact(recording) {
  if (!recording?.folder) return ["Recording", "off: the config has no recording.folder"];
  const { state, file, history_s, problem } = recording;
  const held = history_s && `${duration(history_s)} in memory`;
  const parts = [state === "on" && file ? `on: ${file}` : state, problem, held];
  return ["Recording", parts.filter(Boolean).join(" · "), state === "failed" || problem];
}

export function showDaemon({ status }) {
  const panel = document.getElementById("daemon");
  setAbsent(panel, status ? null : "No daemon");
  if (!status) return;
  const { config, reference } = status;
  const object = config.object === "point" ? "point" : "scene";
  const optics = `${number(config.wavelength_nm)} nm · ${rounded(config.sampling)} px per λ/D`;
  showFacts(panel.querySelector("dl"), [
    recordingFact(status.recording),
    ["State", `${status.state} · up ${duration(status.uptime_s)} · ${status.backend} · version ${status.version}`],
    ["Config", `generation ${config.generation} · ${config.path}`],
    ["Sensor", `${object} · ${config.frame_px.join("×")} · ${optics} · modes to ${config.last_mode}`],
    ["Reference", reference.name ? `${reference.source}: ${reference.name} · subtracted in the output only` : "none"],
  ]);
}
