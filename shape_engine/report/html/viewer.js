// The match viewer and the similarity viewer. Each shows two shapes with one camera; `side` is 0 for the left
// and 1 for the right. Names are untrusted, so they are inserted only as text nodes.

const data = JSON.parse(document.getElementById("data").textContent);
const TYPED_ARRAYS = { u1: Uint8Array, i1: Int8Array, u2: Uint16Array, i2: Int16Array };
const MATCH_MODES = ["Colours", "Texture", "Error"];
const CAMERA_HINT = "Drag to rotate; Ctrl and the wheel zoom.";
const MAX_CLICK_DISTANCE_PIXELS = 4;
const SUPERSAMPLE_DELAY_MS = 150;

const buffers = await Promise.all(data.arrays.map(async (base64) => {
  const stream = new Blob([Uint8Array.from(atob(base64), (c) => c.charCodeAt(0))]).stream();
  const response = new Response(stream.pipeThrough(new DecompressionStream("deflate")));
  return new Uint8Array(await response.arrayBuffer());
}));

/** The inverse of ViewerData._encode_array. Returns a row-major typed array with `columnCount` columns. */
function decodeArray({ index, dtype, columnCount }) {
  const bytes = buffers[index], TypedArray = TYPED_ARRAYS[dtype];
  const values = new TypedArray(bytes.length / TypedArray.BYTES_PER_ELEMENT);
  for (let column = 0, offset = 0; column < columnCount; column++) {
    for (let i = column, sum = 0; i < values.length; i += columnCount, offset++) {
      values[i] = sum += bytes[offset] + 256 * (bytes[values.length + offset] ?? 0);
    }
  }
  return values;
}

/** Returns the rows `indices` of a `table` with three columns. */
function gatherRows(table, indices) {
  const rows = new table.constructor(3 * indices.length);
  return rows.map((_, i) => table[3 * indices[Math.floor(i / 3)] + (i % 3)]);
}

function findMinIndex(values) {
  return values.indexOf(values.reduce((a, b) => Math.min(a, b)));
}

function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

/** Returns a colour bar that samples every 17th entry of `colourMap` (256, 3). */
function createLegend(colourMap, lowLabel, highLabel) {
  const stops = Array.from({ length: 16 }, (_, i) => `rgb(${colourMap.subarray(51 * i, 51 * i + 3)})`);
  const colourBar = createElement("i");
  colourBar.style.background = `linear-gradient(90deg, ${stops})`;
  return createElement("span", { className: "legend" }, lowLabel, colourBar, highLabel);
}

/** A subclass implements `initScene()` and `selectVertex(side, vertex)`, which both end in `updateView`. */
class Viewer {
  camera = { yaw: 0, pitch: 0, zoom: 1 };

  constructor(root, scenes, ...controls) {
    Object.assign(this, { root, scenes });
    const runIndices = [...new Set(scenes.map((scene) => scene.run))];
    const runOptions = runIndices.map((index) => new Option(data.runs[index], index));
    this.runSelect = createElement("select", { ariaLabel: "Run" }, ...runOptions);
    this.runSelect.onchange = () => this.openScene(+this.runSelect.value);
    this.pairSelect = createElement("select", { ariaLabel: "Pair" });
    this.pairSelect.onchange = () => this.openScene(this.scene.run, +this.pairSelect.value);
    this.rasterizers = [0, 1].map(() => new Rasterizer(createElement("canvas")));
    this.captions = [0, 1].map(() => createElement("figcaption"));
    this.footer = createElement("div", { className: "toolbar" });
    const figures = this.rasterizers
      .map(({ canvas }, side) => createElement("figure", {}, canvas, this.captions[side]));
    root.append(
      createElement("div", { className: "toolbar" }, this.runSelect, this.pairSelect, ...controls),
      createElement("div", { className: "viewport" }, ...figures),
      this.footer,
    );
    this.rasterizers.forEach((rasterizer, side) => this.addPointerHandlers(rasterizer, side));
    addEventListener("resize", () => this.drawShapes(true));
  }

  /** Opens the scene with `rank` of the run at `runIndex`, or else that run's first scene. */
  openScene(runIndex, rank) {
    const runScenes = this.scenes.filter((scene) => scene.run === runIndex);
    this.scene = runScenes.find((scene) => scene.rank === rank) ?? runScenes[0];
    this.pairSelect.replaceChildren(...runScenes.map((scene) => new Option(scene.title, scene.rank)));
    [this.runSelect.value, this.pairSelect.value] = [runIndex, this.scene.rank];
    this.shapes = this.scene.shapes.map(({ points, faces, step }) => ({
      points: Float32Array.from(decodeArray(points), (value) => value * step),
      faces: decodeArray(faces),
    }));
    this.initScene();
  }

  updateView(materials, subtitles, ...footerNodes) {
    this.materials = materials;
    this.scene.shapes.forEach(({ name, category }, side) => {
      const title = createElement("b", {}, name, category ? ` (${category})` : "");
      this.captions[side].replaceChildren(title, createElement("small", {}, subtitles[side]));
    });
    this.footer.replaceChildren(...footerNodes);
    this.drawShapes(true);
  }

  drawShapes(supersample) {
    this.rasterizers.forEach((rasterizer, side) => {
      rasterizer.draw(this.shapes[side], this.materials[side], this.camera, supersample);
    });
  }

  /** Draws at low resolution while the camera moves, and supersampled once it has stopped. */
  scheduleRedraw() {
    cancelAnimationFrame(this.frameId);
    clearTimeout(this.timeoutId);
    this.frameId = requestAnimationFrame(() => this.drawShapes(false));
    this.timeoutId = setTimeout(() => this.drawShapes(true), SUPERSAMPLE_DELAY_MS);
  }

  addPointerHandlers(rasterizer, side) {
    const { canvas } = rasterizer, { camera } = this;
    let previousEvent = null, dragDistance = 0;
    canvas.onpointerdown = (event) => {
      [previousEvent, dragDistance] = [event, 0];
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (!previousEvent) return;
      const dx = event.clientX - previousEvent.clientX, dy = event.clientY - previousEvent.clientY;
      [previousEvent, dragDistance] = [event, dragDistance + Math.hypot(dx, dy)];
      camera.yaw += dx / 100;
      camera.pitch = Math.max(-Math.PI / 2, Math.min(Math.PI / 2, camera.pitch + dy / 100));
      this.scheduleRedraw();
    };
    canvas.onpointerup = (event) => {
      const isClick = previousEvent && dragDistance < MAX_CLICK_DISTANCE_PIXELS;
      const vertex = isClick ? rasterizer.pickVertex(event.offsetX, event.offsetY) : -1;
      previousEvent = null;
      if (vertex >= 0) this.selectVertex(side, vertex);
    };
    canvas.onpointercancel = () => (previousEvent = null);
    canvas.onwheel = (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      camera.zoom = Math.max(0.5, Math.min(8, camera.zoom * Math.exp(-event.deltaY / 300)));
      this.scheduleRedraw();
    };
  }
}

/** Shows a vertex map, with its target on the left and its source on the right. */
class MatchViewer extends Viewer {
  mode = "Colours";

  constructor(root) {
    const buttons = MATCH_MODES.map((mode) => createElement("button", { value: mode }, mode));
    super(root, data.matches, ...buttons);
    this.modeButtons = buttons;
    for (const button of buttons) button.onclick = () => this.setMode(button.value);
  }

  initScene() {
    this.vertexMap = decodeArray(this.scene.map);
    this.markedVertices = [];
    this.setMode(this.mode);
  }

  selectVertex(side, vertex) {
    if (side === 1) this.markedVertices = [this.vertexMap[vertex], vertex];
    this.setMode(this.mode);
  }

  setMode(mode) {
    this.mode = mode;
    for (const button of this.modeButtons) button.ariaPressed = button.value === mode;
    const colours = decodeArray(this.scene.shapes[0].colours), { points } = this.shapes[0];
    const target = { colours }, source = { colours: gatherRows(colours, this.vertexMap) };
    let subtitle = `in the ${mode.toLowerCase()} of its matches`;
    let footerNodes = [`${CAMERA_HINT} Click the right-hand shape to see the match of a point.`];
    if (mode === "Texture") {
      target.textureCoords = points;
      source.textureCoords = gatherRows(points, this.vertexMap);
    } else if (mode === "Error") {
      const colourMap = decodeArray(data.colourMaps.hot_r);
      target.colours = colours.map(() => 235);
      source.colours = gatherRows(colourMap, decodeArray(this.scene.errors));
      subtitle = "the error of each match";
      footerNodes = [
        "A vertex with no ground truth shows the error of the nearest one that has some.",
        createLegend(colourMap, "0", `${data.maxError} or more`),
      ];
    }
    [target.markedVertex, source.markedVertex] = this.markedVertices;
    this.updateView([target, source], ["target", subtitle], ...footerNodes);
  }
}

/** Shows the descriptor distance from a selected vertex to every vertex of both shapes. */
class SimilarityViewer extends Viewer {
  constructor(root) {
    super(root, data.similarities);
  }

  /** Selects a front-facing vertex off the centre line, so that any symmetric counterpart is visible. */
  initScene() {
    this.descriptors = this.scene.descriptors.map(decodeArray);
    const { points } = this.shapes[0];
    const distances = new Float32Array(points.length / 3)
      .map((_, v) => Math.hypot(points[3 * v] + 0.3, points[3 * v + 1] - 0.5, points[3 * v + 2] - 1));
    this.selectVertex(0, findMinIndex(distances));
  }

  selectVertex(querySide, vertex) {
    const { columnCount } = this.scene.descriptors[0], colourMap = decodeArray(data.colourMaps.coolwarm);
    const query = this.descriptors[querySide].subarray(columnCount * vertex, columnCount * (vertex + 1));
    const computeDistances = (rows) => new Float32Array(rows.length / columnCount).map((_, v) => {
      let sum = 0;
      for (let c = 0; c < columnCount; c++) sum += (rows[columnCount * v + c] - query[c]) ** 2;
      return Math.sqrt(sum);
    });
    const distances = this.descriptors.map(computeDistances);
    // The colour scale ends at the upper quartile, so that outliers do not compress it.
    const sorted = distances[querySide].slice().sort();
    const maxDistance = sorted[Math.floor(0.75 * sorted.length)] || 1;
    const toColourIndex = (distance) => Math.min(255, Math.round((255 * distance) / maxDistance));
    const materials = distances.map((shapeDistances, side) => ({
      colours: gatherRows(colourMap, shapeDistances.map(toColourIndex)),
      markedVertex: side === querySide ? vertex : findMinIndex(shapeDistances),
    }));
    const subtitles = [0, 1].map((side) => `the ${side === querySide ? "selected" : "most similar"} point`);
    const percent = Math.round(100 * this.scene.variance);
    const note = `Drawn from ${columnCount} principal components, with ${percent}% of the variance.`;
    const legend = createLegend(colourMap, "similar", "dissimilar");
    this.updateView(materials, subtitles, `Click a point on either shape. ${note}`, legend);
  }
}

if (data.matches.length) {
  const viewer = new MatchViewer(document.getElementById("match-viewer"));
  viewer.openScene(data.matches[0].run);
  for (const button of document.querySelectorAll("#worst button")) {
    button.onclick = () => {
      viewer.openScene(...button.value.split(" ").map(Number));
      viewer.root.scrollIntoView({ block: "center" });
    };
  }
}
if (data.similarities.length) {
  new SimilarityViewer(document.getElementById("similarity-viewer")).openScene(data.similarities[0].run);
}
document.body.dataset.ready = "yes";
