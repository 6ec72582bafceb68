// The chart of RMS over time.
//
// A bin is a bar from its least to its greatest value, with a dot at the mean. Dots are joined only where nothing is
// missing between them, and lanes below mark the results that were not as they should be.

import { Chart } from "./chart.js";
import { setText } from "./text.js";

const LANES = [["invalid", "bad"], ["late", "warn"], ["lost", "text"], ["replayed", "replay"]];
const TICKS = { 60: [10, 1, "s"], 900: [180, 60, "min"], 14400: [3600, 3600, "h"] }; // by span: step and unit in seconds

const canvas = document.querySelector("#history canvas");

export function showHistory({ history, status }, elapsedS) {
  const title = { segments: "Norm over time, nm", commands: "Norm over time" }[status?.config.basis];
  setText(document.querySelector("#history .title"), title ?? "RMS over time, nm");
  const { span_s, bin_s, limit_nm, restart_ages_s } = history;
  const bins = history.bins.filter((bin) => bin.age_s + elapsedS <= span_s);
  const chart = new Chart(canvas);
  const { rem } = chart;
  const [left, right, top] = [4.6 * rem, chart.width - 1.2 * rem, 0.6 * rem];
  const bottom = chart.height - (1.7 + 0.9 * LANES.length) * rem;
  const xOf = (ageS) => right - ((right - left) * Math.max(ageS, 0)) / span_s;
  const yOf = (nm) => bottom - ((bottom - top) * nm) / limit_nm;
  const laneY = (index) => bottom + (0.95 + 0.9 * index) * rem;

  for (const nm of [0, limit_nm / 2, limit_nm]) {
    chart.box("rule", left, Math.round(yOf(nm)), right - left, 1);
    chart.label("quiet", nm, left - 0.5 * rem, yOf(nm), "right");
  }
  const [stepS, unitS, unit] = TICKS[span_s];
  for (let ageS = 0; ageS <= span_s; ageS += stepS) {
    chart.box("rule", Math.round(xOf(ageS)), top, 1, bottom - top, 0.5);
    chart.label("quiet", ageS ? `−${ageS / unitS} ${unit}` : "now", xOf(ageS), chart.height - 0.55 * rem);
  }
  LANES.forEach(([name, colour], index) => {
    chart.box("rule", left, laneY(index) - 0.3 * rem, right - left, 0.6 * rem, 0.3);
    chart.label(bins.some((bin) => bin[name]) ? colour : "quiet", name, left - 0.5 * rem, laneY(index), "right");
  });

  const width = Math.max(((right - left) * bin_s) / span_s, 2);
  let before = null;
  for (const bin of bins) {
    const x = xOf(bin.age_s + elapsedS - bin_s / 2);
    LANES.forEach(([name, colour], index) => {
      if (bin[name]) chart.box(colour, x - width / 2, laneY(index) - 0.3 * rem, width + 0.5, 0.6 * rem);
    });
    const [low, mean, high] = bin.rms_nm?.map(yOf) ?? [];
    if (bin.rms_nm) {
      chart.box("data", x - width / 2, high, width, low - high, 0.45);
      chart.box("data", x - 1.25, mean - 1.25, 2.5, 2.5);
      if (bin.joined && before) chart.line("data", ...before, x, mean, 1.5);
    }
    before = bin.rms_nm && [x, mean];
  }

  for (const ageS of restart_ages_s.map((age) => age + elapsedS).filter((age) => age <= span_s)) {
    const side = ageS > span_s / 2 ? 1 : -1;
    chart.line("text", xOf(ageS), top, xOf(ageS), bottom, 1.5, [4, 3]);
    chart.label("text", "restart", xOf(ageS) + 0.4 * side * rem, bottom - 0.7 * rem, side > 0 ? "left" : "right");
  }
}
