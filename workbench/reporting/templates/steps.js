// Runs with `root` and `data`. The user's text reaches the page through textContent only.
// `data.fit` and `data.bound` have the saved keys of FitPlot and BoundPlot in results/steps.py.
const TEXT_COLOR = "#1d2430", DATA_COLOR = "#c9d0d9", BOUND_COLOR = "#d55e00";
const LEFT = 66, RIGHT = 432, TOP = 8;
const slider = root.querySelector("input"), playButton = root.querySelector(".play");
const formatTick = (value) => String(+value.toPrecision(12)).replace("-", "−");

function appendElement(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function computeTicks([min, max]) {
  const minStep = (max - min) / 7, power = 10 ** Math.floor(Math.log10(minStep));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= minStep), first = Math.ceil(min / step);
  return Array.from({ length: Math.floor(max / step) - first + 1 }, (_, index) => (first + index) * step);
}

function computePaddedRange(values) {
  const finiteValues = values.filter(Number.isFinite), min = Math.min(...finiteValues), max = Math.max(...finiteValues);
  const margin = 0.06 * (max - min) || 1;
  return [min - margin, max + margin];
}

// Draws the axes. Returns the scales, a static layer, a layer that each frame redraws, and functions to draw on them.
function createChart(figure, xRange, yRange, [xLabel, yLabel], { categoryNames, isInteger } = {}) {
  const svg = figure.querySelector("svg"), bottom = categoryNames ? 215 : 258;
  const width = RIGHT - LEFT, height = bottom - TOP;
  const scaleX = (x) => LEFT + ((x - xRange[0]) / (xRange[1] - xRange[0])) * width;
  const scaleY = (y) => Math.max(-1e4, Math.min(1e4, bottom - ((y - yRange[0]) / (yRange[1] - yRange[0])) * height));
  const appendText = (attributes, text) => appendElement(svg, "text", { "text-anchor": "middle", ...attributes }, text);
  for (const tick of computeTicks(yRange)) {
    appendElement(svg, "line", { x1: LEFT, x2: RIGHT, y1: scaleY(tick), y2: scaleY(tick), stroke: "#eef1f4" });
    appendText({ x: LEFT - 5, y: scaleY(tick) + 4, "text-anchor": "end", "font-size": 11 }, formatTick(tick));
  }
  for (const tick of categoryNames ? [] : computeTicks(xRange).filter((x) => !isInteger || Number.isInteger(x))) {
    appendText({ x: scaleX(tick), y: bottom + 16, "font-size": 11 }, formatTick(tick));
  }
  categoryNames?.forEach((name, index) => {
    const transform = `translate(${scaleX(index + 1) + 3} ${bottom + 9}) rotate(-50)`;
    appendText({ transform, "text-anchor": "end", "font-size": 10 }, name.length > 18 ? `${name.slice(0, 17)}…` : name);
  });
  appendElement(svg, "path", { d: `M${LEFT} ${TOP}V${bottom}H${RIGHT}`, stroke: "#8993a1" });
  appendText({ x: (LEFT + RIGHT) / 2, y: 294 }, xLabel);
  appendText({ transform: `translate(11 ${(TOP + bottom) / 2}) rotate(-90)` }, yLabel);
  const viewport = appendElement(svg, "svg", { x: LEFT, y: TOP, width, height, viewBox: `${LEFT} ${TOP} ${width} ${height}` });
  return {
    scaleX,
    scaleY,
    staticLayer: appendElement(viewport, "g"),
    frameLayer: appendElement(viewport, "g", { class: "frame-layer" }),
    drawLine(layer, xs, ys, style) {
      const getCommand = (index) => (index && ys[index - 1] !== null ? "L" : "M");
      const segments = ys.map((y, index) => (y === null ? "" : `${getCommand(index)}${scaleX(xs[index]).toFixed(1)} ${scaleY(y).toFixed(1)}`));
      appendElement(layer, "path", { d: segments.join(""), "stroke-width": 2, ...style });
    },
    drawMarker(layer, x, y, style) {
      if (y !== null) appendElement(layer, "circle", { cx: scaleX(x), cy: scaleY(y), r: 3, ...style });
    },
  };
}

// Each create…Plot function draws the static parts and returns a function that draws one frame.
function createFitPlot(figure, fit) {
  const { bars: barHeights, dots: points, names: categoryNames, marked: hasMarkers, whole: isInteger } = fit;
  const finalValues = fit.frames.at(-1).flatMap((curve) => curve.y).filter(Number.isFinite);
  const maxBarHeight = barHeights && Math.max(...barHeights);
  const maxY = categoryNames ? 1.04 : 1.12 * Math.min(2 * maxBarHeight, Math.max(maxBarHeight, ...finalValues));
  const [xRange, yRange] = barHeights ? [[fit.edges[0], fit.edges.at(-1)], [0, maxY]] : points.map(computePaddedRange);
  const chart = createChart(figure, xRange, yRange, fit.labels, { categoryNames, isInteger });
  barHeights?.forEach((barHeight, index) => {
    const left = chart.scaleX(fit.edges[index]), width = Math.max(chart.scaleX(fit.edges[index + 1]) - left - 1, 1);
    const y = chart.scaleY(barHeight), height = chart.scaleY(0) - y;
    appendElement(chart.staticLayer, "rect", { x: left + 0.5, y, width, height, fill: DATA_COLOR, opacity: 0.7 });
  });
  points?.[0].forEach((x, index) => chart.drawMarker(chart.staticLayer, x, points[1][index], { r: 2, fill: "#aab3bf" }));
  const caption = figure.querySelector("figcaption");
  caption.append("The data in gray, with ");
  data.colors.forEach((color, k) => {
    caption.append(k ? ", " : "");
    appendElement(caption, "b", { style: `color:${color}` }, `component ${k}`);
  });
  caption.append(barHeights && !categoryNames ? " and their sum in black." : ".");
  return (frameIndex) => {
    const layer = chart.frameLayer;
    layer.replaceChildren();
    for (const curve of fit.frames[frameIndex]) {
      const color = curve.component === null ? TEXT_COLOR : data.colors[curve.component], xs = curve.x ?? fit.x;
      chart.drawLine(layer, xs, curve.y, { stroke: color, "stroke-width": hasMarkers ? 1.3 : 2 });
      if (hasMarkers) curve.y.forEach((y, index) => chart.drawMarker(layer, xs[index], y, { fill: color }));
    }
  };
}

function createBoundPlot(figure, plot) {
  const { x: xs, objective: objectiveValues, here: currentIndices, next: nextIndices, summarised: isSubsampled } = plot;
  const labels = ["along the path of EM: 0 is the start, 1 the end", plot.label];
  const chart = createChart(figure, [xs[0], xs.at(-1)], plot.limits, labels);
  chart.drawLine(chart.staticLayer, xs, objectiveValues, { stroke: TEXT_COLOR, "stroke-width": 3, class: "objective" });
  const caption = figure.querySelector("figcaption");
  caption.append(`The ${plot.label} in black. The E-step raises the `);
  appendElement(caption, "b", { style: `color:${BOUND_COLOR}` }, "lower bound");
  caption.append(" at the current estimate ●, and the M-step moves to its maximum ○.");
  if (isSubsampled) caption.append(" Drawn from a subsample of the rows.");
  return (frameIndex) => {
    const layer = chart.frameLayer, bound = plot.bounds[frameIndex];
    const currentIndex = currentIndices[frameIndex], nextIndex = nextIndices[frameIndex];
    layer.replaceChildren();
    if (frameIndex) chart.drawLine(layer, xs, plot.bounds[frameIndex - 1], { stroke: BOUND_COLOR, opacity: 0.2, "stroke-width": 1.3 });
    for (const index of currentIndices.slice(0, frameIndex)) {
      chart.drawMarker(layer, xs[index], objectiveValues[index], { r: 2.5, fill: TEXT_COLOR });
    }
    chart.drawLine(layer, xs, bound, { stroke: BOUND_COLOR, class: "lower-bound" });
    if (nextIndex !== null) {
      const x = xs[nextIndex], y = bound[nextIndex];
      chart.drawLine(layer, [x, x], [y, objectiveValues[nextIndex]], { stroke: TEXT_COLOR, "stroke-width": 1, "stroke-dasharray": "3 2" });
      chart.drawMarker(layer, x, y, { r: 4.5, fill: "#fff", stroke: BOUND_COLOR, "stroke-width": 2, class: "next-estimate" });
    }
    chart.drawMarker(layer, xs[currentIndex], bound[currentIndex], { r: 4.5, fill: BOUND_COLOR, class: "current-estimate" });
  };
}

function appendTable(parent, { caption, rows, note }) {
  const figure = appendElement(parent, "figure", { class: "table" });
  appendElement(figure, "figcaption", {}, caption);
  const table = appendElement(appendElement(figure, "div", { class: "scroll" }), "table");
  const head = appendElement(table, "thead"), body = appendElement(table, "tbody");
  rows.forEach((cells, rowIndex) => {
    const row = appendElement(rowIndex ? body : head, "tr");
    cells.forEach((cell, columnIndex) => appendElement(row, rowIndex ? "td" : "th", columnIndex ? { class: "number" } : {}, cell));
  });
  if (note) appendElement(figure, "p", { class: "table-note" }, note);
}

const frameRenderers = Object.entries({ fit: createFitPlot, bound: createBoundPlot }).flatMap(([name, createPlot]) => {
  const figure = root.querySelector(`.${name}`);
  if (data[name]) return [createPlot(figure, data[name])];
  figure.remove();
  return [];
});

function renderFrame() {
  const frame = data.frames[slider.valueAsNumber], lastIteration = data.frames.at(-1).iteration;
  root.querySelector("output").textContent = frame.iteration ? `after step ${frame.iteration} of ${lastIteration}` : "the start";
  root.querySelector(".estimate").textContent = `Now: ${frame.estimate}.`;
  const sentences = root.querySelector(".sentences"), tables = root.querySelector(".tables");
  sentences.replaceChildren();
  tables.replaceChildren();
  for (const sentence of frame.sentences) appendElement(sentences, "p", {}, sentence);
  for (const table of frame.tables) appendTable(tables, table);
  for (const render of frameRenderers) render(slider.valueAsNumber);
}

let playbackTimer = null;

function pausePlayback() {
  clearInterval(playbackTimer);
  playbackTimer = null;
  playButton.textContent = "Play";
}

function startPlayback() {
  if (slider.value === slider.max) slider.value = 0;
  playButton.textContent = "Pause";
  renderFrame();
  playbackTimer = setInterval(() => {
    slider.stepUp();
    renderFrame();
    if (slider.value === slider.max) pausePlayback();
  }, Math.max(120, Math.min(900, 12000 / data.frames.length)));
}

playButton.addEventListener("click", () => (playbackTimer ? pausePlayback() : startPlayback()));
slider.addEventListener("input", () => {
  pausePlayback();
  renderFrame();
});
slider.max = data.frames.length - 1;
renderFrame();
