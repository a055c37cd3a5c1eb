// Draws each device of the page's data into its chart, once that is in sight.
"use strict";

const devices = JSON.parse(document.getElementById("data").textContent);
const STAGE_COLOURS = ["#cfe0f3", "#d7ecd9", "#f6e3c5", "#e6daf0", "#f5d6d6", "#d3ecec"];
const STAGE_ROWS = 4;

// Plotly reads tags in its labels, so a name from a trace is escaped.
const asText = (name) => name.replace(/[&<>"']/g, (letter) => `&#${letter.charCodeAt(0)};`);
const onAxis = (device, moment) => (device.timed ? moment / 1e6 : moment);

function unitFor(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes / 2, 1)) / 10));
  return { size: 1024 ** power, name: ["B", "KiB", "MiB", "GiB", "TiB"][power] };
}

// Each sample lasts until the next, and the last one until the end.
function samplesOf({ columns, end }) {
  const at = (index) =>
    Object.fromEntries(
      Object.entries(columns).map(([key, values]) => [key, values[values.length > 1 ? index : 0]]),
    );
  const samples = columns.moment.map((_, index) => at(index));
  return [...samples, { ...samples.at(-1), moment: Math.max(end, 1) }];
}

function memoryTraces(device, samples, top, unit) {
  const x = samples.map((sample) => onAxis(device, sample.moment));
  const series = (name, values, style) => ({
    name, x, y: values.map((value) => (value === null ? null : value / unit.size)), mode: "lines",
    hovertemplate: `%{y:.2f} ${unit.name}`, ...style,
  });
  const rest = (s) => Math.max(0, s.reserved - s.live - s.pending - s.held - s.cached);
  const knowsCache = samples.some((sample) => sample.cached !== null);
  const states = [
    ["live", "#2468b4", (s) => s.live],
    ["pending", "#8e6bb8", (s) => s.pending],
    ["held", "#3c9d9b", (s) => s.held],
    [knowsCache ? "stranded" : "reserved but free", "#e8973a", rest],
    ["cached", "#b5d3ee", (s) => s.cached],
  ].map(([name, fillcolor, figure]) => {
    // The outline keeps a spike in sight that is narrower than a pixel.
    const line = { width: name === "live" ? 0.7 : 0, shape: "hv", color: fillcolor };
    // Samples may share a moment, which Plotly's own stacking would merge.
    return { name, values: samples.map((s) => figure(s) ?? 0), style: { fillcolor, line } };
  });
  let below = samples.map(() => 0);
  const stacked = states.filter((state, index) => index === 0 || state.values.some(Boolean));
  const areas = stacked.map(({ name, values, style }, index) => {
    below = below.map((sum, at) => sum + values[at]);
    return series(name, below, {
      ...style, fill: index === 0 ? "tozeroy" : "tonexty",
      customdata: values.map((value) => value / unit.size),
      hovertemplate: `%{customdata:.2f} ${unit.name}`,
    });
  });
  const lines = [
    ["low watermark", "low_watermark", "#a87900", "dot"],
    ["high watermark", "high_watermark", "#c0392b", "dot"],
    ["limit", "limit", "#c0392b", "dash"],
    ["capacity", "capacity", "#1d2733", "dash"],
    ["outside use", "outside", "#6f7b8a", "solid"],
  ].filter(([, key]) => samples.some((sample) => sample[key])).map(([name, key, color, dash]) => {
    // A line far above the data would flatten it, so it starts hidden, with an entry in the legend.
    const near = samples.some((sample) => sample[key] && sample[key] <= 2 * top);
    const wanted = key === "outside" ? device.cause === "outside use" : near;
    return series(name, samples.map((sample) => sample[key] || null), {
      line: { color, dash, width: 1.5, shape: "hv" }, visible: wanted || "legendonly",
    });
  });
  return [...areas, ...lines];
}

// The process's own memory that no pool has. It is looked at only now and then.
function outsideTraces(device, unit) {
  if (device.outside_pool.length === 0) return [];
  return [{
    name: "outside the tensors", mode: "lines+markers", marker: { size: 4 },
    x: device.outside_pool.map(([moment]) => onAxis(device, moment)),
    y: device.outside_pool.map(([, size]) => size / unit.size),
    line: { color: "#b0457b", width: 1.5 }, hovertemplate: `%{y:.2f} ${unit.name}`,
    visible: device.cause.includes("outside") || "legendonly",
  }];
}

function markTraces(device, top, unit) {
  const points = (name, marks, marker) => ({
    name, marker: { size: 9, ...marker }, mode: "markers", cliponaxis: false,
    x: marks.map(([moment]) => onAxis(device, moment)), y: marks.map(() => (1.04 * top) / unit.size),
    customdata: marks.map(([, size]) => size), hovertemplate: "a request for %{customdata:,} bytes",
  });
  return [
    points("pressure", device.marks.filter(([, , failed]) => !failed), { color: "#a87900", symbol: "triangle-down" }),
    points("refused", device.marks.filter(([, , failed]) => failed), { color: "#c0392b", symbol: "x" }),
    {
      name: "peak live", mode: "markers", x: [onAxis(device, device.peak.moment)], y: [device.peak.live / unit.size],
      marker: { size: 9, color: "#fff", line: { color: "#1d2733", width: 2 } }, cliponaxis: false,
      hovertemplate: `${device.peak.live.toLocaleString("en")} bytes`,
    },
  ].filter((trace) => trace.x.length > 0);
}

function stageTrace(device, stages) {
  const names = [...new Set(stages.map(([name]) => name))];
  return {
    name: "stage", type: "bar", orientation: "h", yaxis: "y2", showlegend: false, width: 0.9,
    base: stages.map(([, begin]) => onAxis(device, begin)),
    x: stages.map(([, begin, end]) => onAxis(device, end - begin)),
    y: stages.map(([, , , depth]) => depth),
    text: stages.map(([name]) => asText(name)), textposition: "inside", insidetextanchor: "middle",
    textangle: 0, textfont: { size: 12, color: "#1d2733" }, hovertemplate: "%{text}",
    marker: {
      color: stages.map(([name]) => STAGE_COLOURS[names.indexOf(name) % STAGE_COLOURS.length]),
      line: { color: "#fff", width: 0.5 },
    },
  };
}

function draw(element, device) {
  const samples = samplesOf(device);
  const top = samples.reduce((most, sample) => Math.max(most, sample.live, sample.reserved), 1);
  const unit = unitFor(top);
  const stages = device.stages.filter(([, , , depth]) => depth < STAGE_ROWS);
  const rows = stages.reduce((most, [, , , depth]) => Math.max(most, depth + 1), 0);
  const traces = [...memoryTraces(device, samples, top, unit), ...outsideTraces(device, unit), ...markTraces(device, top, unit)];
  if (rows > 0) traces.push(stageTrace(device, stages));
  // A job's imports can take longer than its work.
  const first = samples.find((sample) => sample.live > 0)?.moment ?? 0;
  const start = first < device.end ? first : 0;
  const layout = {
    margin: { l: 60, r: 10, t: 50, b: 45 }, hovermode: "x unified", showlegend: true, barmode: "overlay",
    font: { family: "system-ui, sans-serif", color: "#1d2733" }, uniformtext: { mode: "hide", minsize: 10 },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
    xaxis: {
      title: { text: device.timed ? "seconds" : "allocations and frees" }, showgrid: false, zeroline: false,
      range: [onAxis(device, start), onAxis(device, Math.max(device.end, 1))], visible: device.end > 0,
    },
    yaxis: { title: { text: unit.name }, rangemode: "tozero", ticksuffix: " ", fixedrange: true, domain: [0, 1 - 0.065 * rows] },
    yaxis2: { domain: [1 - 0.06 * Math.max(rows, 1), 1], visible: false, fixedrange: true, range: [rows - 0.5, -0.5] },
  };
  const buttons = [["zoomIn2d", "zoomOut2d", "pan2d", "zoom2d", "resetScale2d", "toImage"]];
  Plotly.newPlot(element, traces, layout, { responsive: true, displaylogo: false, modeBarButtons: buttons });
}

document.querySelectorAll(".chart").forEach((element, index) => {
  const closed = element.closest("details:not([open])");
  const show = () => draw(element, devices[index]);
  if (closed) closed.addEventListener("toggle", show, { once: true });
  else show();
});
