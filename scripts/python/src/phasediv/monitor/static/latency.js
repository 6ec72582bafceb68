// The daemon's histogram of latency against its budget. Both axes are logarithmic, so that one slow result shows.

import { Chart } from "./chart.js";
import { latency, number, setAbsent, setText } from "./text.js";

const panel = document.getElementById("latency");

function draw(bars, budgetUs) {
  const chart = new Chart(panel.querySelector("canvas"));
  const { rem } = chart;
  const [left, right, top, bottom] = [3.8 * rem, chart.width - 1.8 * rem, 0.6 * rem, chart.height - 1.4 * rem];
  const edgesUs = [bars[0][0], bars.at(-1)[1], budgetUs ?? bars[0][0]].map((us) => Math.max(us, 1));
  const first = Math.floor(Math.log10(Math.min(...edgesUs) / 1.1));
  const last = Math.ceil(Math.log10(Math.max(...edgesUs) * 1.1));
  const countDecades = Math.max(Math.ceil(Math.log10(Math.max(...bars.map((bar) => bar[2])))), 1);
  const xOf = (us) => left + ((right - left) * Math.max(Math.log10(us) - first, 0)) / (last - first);
  const yOf = (count) => bottom - ((bottom - top) * (Math.log10(count) + 0.4)) / (countDecades + 0.4);

  for (let decade = 0; decade <= countDecades; decade++) {
    chart.box("rule", left, Math.round(yOf(10 ** decade)), right - left, 1, 0.5);
    chart.label("quiet", number(10 ** decade), left - 0.5 * rem, yOf(10 ** decade), "right");
  }
  const steps = (right - left) / (last - first) > 14 * rem ? [1, 2, 5] : [1];
  for (let decade = first; decade <= last; decade++) {
    for (const us of (decade < last ? steps : [1]).map((step) => step * 10 ** decade)) {
      chart.box("rule", Math.round(xOf(us)), top, 1, bottom - top, 0.5);
      chart.label("quiet", latency(us, String), xOf(us), chart.height - 0.55 * rem);
    }
  }
  chart.box("rule", left, bottom, right - left, 1);

  const budgetX = budgetUs ? xOf(budgetUs) : right;
  for (const [lowerUs, upperUs, count] of bars) {
    const [from, to, y] = [xOf(lowerUs), Math.max(xOf(upperUs) - 1, xOf(lowerUs) + 1), yOf(count)];
    const parting = Math.min(Math.max(budgetX, from), to);
    chart.box("data", from, y, parting - from, bottom - y);
    chart.box("bad", parting, y, to - parting, bottom - y);
  }
  if (!budgetUs) return;
  const side = budgetX < right - 9 * rem ? 1 : -1;
  chart.box("bad", budgetX, top, right - budgetX, bottom - top, 0.07);
  chart.line("text", budgetX, top, budgetX, bottom, 1.5, [4, 3]);
  const text = `budget ${latency(budgetUs)}`;
  chart.label("text", text, budgetX + 0.4 * side * rem, top + 0.7 * rem, side > 0 ? "left" : "right");
}

export function showLatency({ status }) {
  const { count, p50, p99, max, histogram } = status?.latency_us ?? {};
  const period = status && `the last ${number(status.window_s)} s`;
  setText(panel.querySelector(".title"), count ? `Latency of ${number(count)} results in ${period}` : "Latency");
  setAbsent(panel, count ? null : status ? `No results in ${period}` : "No daemon");
  if (!count) return;
  const budgetUs = status.config.budget_us;
  const late = budgetUs ? `${number(status.rates_hz.late * status.window_s)} late` : "no budget is set";
  const spread = `median ${latency(p50)} · 99% ${latency(p99)} · most ${latency(max)}`;
  setText(panel.querySelector(".caption"), `${spread} · ${late}`);
  draw(histogram, budgetUs);
}
