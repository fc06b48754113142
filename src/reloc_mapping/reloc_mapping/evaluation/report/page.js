"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const COLOURS = { captured: "#8793a5", strong: "#0072b2", weak: "#e69f00", refused: "#c2185b" };
const PLOT = { left: 36, right: 284, top: 12, bottom: 164 };
const MAX_SCALE_BAR_PIXELS = 160;

function addText(parent, tag, text) {
  return Object.assign(parent.appendChild(document.createElement(tag)), { textContent: text });
}

function fillTable(table, rows, ifEmpty) {
  for (const cells of rows) {
    const row = table.insertRow();
    for (const cell of cells) addText(row, "td", cell);
  }
  if (!rows.length) table.replaceWith(addText(document.body, "p", ifEmpty));
}

function addImageRows(table, images) {
  const rows = [...table.rows].slice(1);
  images.forEach((jpeg, i) => {
    if (!jpeg) return;
    const cell = Object.assign(table.insertRow(rows[i].rowIndex + 1).insertCell(), { colSpan: rows[i].cells.length });
    const alt = "The image with its landmarks, beside the keyframe that holds most of them";
    cell.append(Object.assign(new Image(), { src: `data:image/jpeg;base64,${jpeg}`, alt }));
  });
}

function addShape(svg, tag, attributes, text = "") {
  const shape = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  shape.textContent = text;
}

// Plot coordinates run from 0 to 1.
const plotX = (share) => PLOT.left + share * (PLOT.right - PLOT.left);
const plotY = (share) => PLOT.bottom - share * (PLOT.bottom - PLOT.top);

function addLine(svg, points, stroke, width = 1) {
  const path = points.map(([x, y]) => `${plotX(x)},${plotY(y)}`).join(" ");
  addShape(svg, "polyline", { points: path, fill: "none", stroke, "stroke-width": width });
}

function addAxes(svg, ticks, label, top, verticalLabel) {
  addLine(svg, [[0, 1], [0, 0], [1, 0]], COLOURS.captured);
  const middle = { "text-anchor": "middle" };
  ticks.forEach((tick, i) => addShape(svg, "text", { x: plotX(i / 2), y: PLOT.bottom + 14, ...middle }, tick));
  addShape(svg, "text", { x: plotX(0.5), y: PLOT.bottom + 30, ...middle }, label);
  addShape(svg, "text", { x: PLOT.left - 4, y: PLOT.top + 4, "text-anchor": "end" }, top);
  addShape(svg, "text", { transform: `translate(${PLOT.left - 10} ${plotY(0.5)}) rotate(-90)`, ...middle }, verticalLabel);
}

function drawHistogram(svg, { counts, top, unit }) {
  const most = Math.max(1, ...counts);
  const width = plotX(1 / counts.length) - PLOT.left - 1;
  counts.forEach((count, i) => {
    const y = plotY(count / most);
    addShape(svg, "rect", { x: plotX(i / counts.length), y, width, height: PLOT.bottom - y, fill: COLOURS.strong });
  });
  addAxes(svg, [0, top / 2, `${top}+`], unit, most, "images");
}

function drawCalibration(svg, curves) {
  addAxes(svg, ["0%", "50%", "100%"], "the ellipsoid's stated probability", "100%", "answers inside it");
  addLine(svg, [[0, 0], [1, 1]], "#c5ccd6");
  Object.entries(curves).forEach(([name, shares], n) => {
    const colour = [COLOURS.strong, COLOURS.weak][n];
    addLine(svg, shares.map((share, i) => [i / (shares.length - 1), share]), colour, 2);
    addShape(svg, "text", { x: plotX(0.75), y: plotY(0.2 - 0.1 * n), style: `fill: ${colour}` }, name);
  });
}

function showScene(canvas, { points, cameras, axes, radius, unit }) {
  const context = canvas.getContext("2d");
  let yaw = 0.3, pitch = 0.8, zoom = 1;

  const getPixelsPerRadius = () => 0.62 * zoom * Math.min(canvas.clientWidth, canvas.clientHeight);

  // Orthographic, so that one scale bar holds at every depth.
  function project([x, y, z], size = getPixelsPerRadius(), origin = [canvas.clientWidth / 2, canvas.clientHeight / 2]) {
    const across = x * Math.cos(yaw) - y * Math.sin(yaw), away = x * Math.sin(yaw) + y * Math.cos(yaw);
    const up = z * Math.cos(pitch) + away * Math.sin(pitch);
    return [origin[0] + size * across, origin[1] - size * up];
  }

  function strokePath(...vertices) {
    context.beginPath();
    for (const vertex of vertices) context.lineTo(...vertex);
    context.stroke();
  }

  function drawAxes() {
    const origin = [75, canvas.clientHeight - 65];
    for (const [label, direction] of Object.entries(axes)) {
      strokePath(origin, project(direction, 38, origin));
      context.fillText(label, ...project(direction, 52, origin));
    }
  }

  function drawScaleBar() {
    const maxLength = (MAX_SCALE_BAR_PIXELS * radius) / getPixelsPerRadius();
    const power = 10 ** Math.floor(Math.log10(maxLength));
    const length = power * ([5, 2].find((digit) => digit * power <= maxLength) ?? 1);
    const right = canvas.clientWidth - 30, left = right - (MAX_SCALE_BAR_PIXELS * length) / maxLength;
    const y = canvas.clientHeight - 20;
    strokePath([left, y - 5], [left, y], [right, y], [right, y - 5]);
    context.fillText(`${Number(length.toPrecision(1))} ${unit}`, (left + right) / 2, y - 14);
  }

  function draw() {
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    context.scale(devicePixelRatio, devicePixelRatio);
    context.fillStyle = "#1c243055";
    for (const point of points) context.fillRect(...project(point), 1.3, 1.3);
    for (const [grade, colour] of Object.entries(COLOURS)) {
      context.fillStyle = context.strokeStyle = colour;
      for (const { at, looks } of cameras.filter((camera) => camera.grade === grade)) {
        context.beginPath();
        context.arc(...project(at), grade === "captured" ? 2 : 3.2, 0, 2 * Math.PI);
        context.fill();
        context.moveTo(...project(at));
        context.lineTo(...project(at.map((value, i) => value + (0.05 * looks[i]) / zoom)));
        context.stroke();
      }
    }
    context.fillStyle = context.strokeStyle = "#1c2430";
    Object.assign(context, { font: "13px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
    drawAxes();
    drawScaleBar();
  }

  canvas.onpointermove = (event) => {
    if (event.buttons) {
      yaw += event.movementX / 150;
      pitch = Math.max(-1.57, Math.min(1.57, pitch + event.movementY / 150));
      return draw();
    }
    const near = cameras.findLast(({ at }) => {
      const [x, y] = project(at);
      return Math.hypot(x - event.offsetX, y - event.offsetY) < 5;
    });
    if (near) byId("pointed").textContent = `${near.name}: ${near.grade}`;
  };
  canvas.onwheel = (event) => {
    event.preventDefault();
    zoom *= Math.exp(-event.deltaY / 500);
    draw();
  };
  addEventListener("resize", draw);
  draw();
}

function showEvaluation() {
  fillTable(byId("gaps"), data.gaps, "Nowhere among the views tested: each was located well.");
  fillTable(byId("worst"), data.worst, "None.");
  if (data.worst.length) addImageRows(byId("worst"), data.worst_images);
  drawHistogram(byId("position"), data.position);
  drawHistogram(byId("rotation"), data.rotation);
  drawCalibration(byId("calibration"), data.calibration);
}

const hasEvaluation = "worst" in data;
document.title = byId("title").textContent = data.title;
byId("verdict").textContent = data.verdict;
byId("facts").textContent = data.facts.join(" ");
for (const note of data.notes) addText(byId("notes"), "li", note);
for (const [grade, colour] of Object.entries(hasEvaluation ? COLOURS : { captured: COLOURS.captured })) {
  const count = data.scene.cameras.filter((camera) => camera.grade === grade).length;
  addText(byId("legend"), "span", `● ${count} ${grade}${grade === "weak" ? ` (${data.weak})` : ""}`).style.color = colour;
}
if (hasEvaluation) showEvaluation();
else for (const element of document.querySelectorAll(".evaluation")) element.remove();
showScene(byId("scene"), data.scene);
document.body.dataset.drawn = "yes";
