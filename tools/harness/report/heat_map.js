// Paints the cells that heat_map.rs packed. It shares a module with page.js.

const MARGIN = { left: 104, top: 96, right: 84, bottom: 8 };
const LARGEST_CELL = 84;
const SMALLEST_DOT = 2;
const PRINTED = { width: 460, density: 3 };
const [INK, UNMEASURED, ALARM] = [[70, 78, 90], [232, 234, 238], [226, 44, 26]];

const css = (colour) => `rgb(${colour})`;
const figure = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;

async function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const cells = await new Response(stream).json();
  const total = (steps, rank = 0) => new Float64Array(steps).map((step) => (rank += step));
  return { ...cells, src: total(cells.src_steps), dst: total(cells.dst_steps) };
}

// Sorted ranks as [first, one past the last] of each unbroken run.
function runs(ranks) {
  const found = [];
  for (const rank of [...ranks].sort((a, b) => a - b)) {
    if (found.at(-1)?.[1] === rank) found.at(-1)[1]++;
    else found.push([rank, rank + 1]);
  }
  return found;
}

class HeatMap {
  constructor(element, cells) {
    this.cells = cells;
    this.scale = JSON.parse(element.dataset.scale);
    this.values = cells.values[this.scale.metric];
    this.cleared = new Set(cells.cleared[this.scale.metric]);
    // A finding about the other map's metric is left to that map.
    this.marks = cells.marks.filter(({ metric }) => metric === this.scale.metric || !(metric in cells.values));
    this.canvas = element.querySelector("canvas");
    this.pen = this.canvas.getContext("2d");
    this.button = element.querySelector("button");
    this.whole = { src: 0, dst: 0, span: cells.ranks };

    this.button.addEventListener("click", () => this.show(this.whole));
    this.canvas.addEventListener("pointerdown", (event) => this.startDrag(event));
    this.canvas.addEventListener("pointermove", (event) => (this.drag ? this.moveDrag(event) : this.hover(event)));
    this.canvas.addEventListener("pointerup", (event) => this.endDrag(event));
    this.canvas.addEventListener("pointercancel", () => (this.drag = null));
    this.canvas.addEventListener("pointerleave", hideTooltip);
    for (const event of ["resize", "afterprint"]) addEventListener(event, () => this.show(this.view));
    addEventListener("beforeprint", () => this.layOut(PRINTED.width, PRINTED.density));
    this.show(this.whole);
  }

  // 0 is the worst of the scale and 1 the best, by ratio.
  goodness(row) {
    const { hosts, src, dst, has_both_kinds } = this.cells;
    const isWithin = has_both_kinds && hosts[src[row]] === hosts[dst[row]];
    const [worst, best] = isWithin ? this.scale.span_within : this.scale.span;
    return Math.min(1, Math.max(0, Math.log(this.values[row] / worst) / Math.log(best / worst))) || 0;
  }

  colour(row) {
    if (row < 0) return UNMEASURED;
    if (this.values[row] === null) return this.cells.failed[row] ? ALARM : UNMEASURED;
    const { colours } = this.scale;
    return colours[Math.round(this.goodness(row) * (colours.length - 1))];
  }

  show(view) {
    this.view = view;
    this.button.hidden = view.span === this.whole.span;
    this.canvas.style.width = "100%";
    this.layOut(this.canvas.clientWidth, devicePixelRatio);
  }

  layOut(available, density) {
    const room = available - MARGIN.left - MARGIN.right;
    this.density = density;
    this.side = Math.max(120, Math.min(room, this.whole.span * LARGEST_CELL));
    this.dots = Math.min(this.view.span, Math.floor(this.side / SMALLEST_DOT));
    const width = MARGIN.left + this.side + MARGIN.right;
    this.canvas.style.width = `${width}px`;
    this.canvas.width = width * density;
    this.canvas.height = (MARGIN.top + this.side + MARGIN.bottom) * density;
    this.chooseRows();
    this.paint();
  }

  // Gives each dot the worst of its rows, so that one bad pair in a million stays visible.
  chooseRows() {
    const { cells, values, view, dots } = this;
    const badness = (row) => (values[row] === null ? (cells.failed[row] ? Infinity : -Infinity) : -this.goodness(row));
    this.rows = new Int32Array(dots * dots).fill(-1);
    for (let row = 0; row < values.length; row++) {
      const y = Math.floor(((cells.src[row] - view.src) * dots) / view.span);
      const x = Math.floor(((cells.dst[row] - view.dst) * dots) / view.span);
      if (x < 0 || y < 0 || x >= dots || y >= dots) continue;
      const held = this.rows[y * dots + x];
      if (held < 0 || badness(row) > badness(held)) this.rows[y * dots + x] = row;
    }
    const image = new ImageData(dots, dots);
    image.data.fill(255);
    this.rows.forEach((row, dot) => image.data.set(this.colour(row), dot * 4));
    this.picture = new OffscreenCanvas(dots, dots);
    this.picture.getContext("2d").putImageData(image, 0, 0);
  }

  paint() {
    const { pen, side } = this;
    pen.reset();
    pen.scale(this.density, this.density);
    pen.translate(MARGIN.left, MARGIN.top);
    pen.font = `12px ${getComputedStyle(this.canvas).fontFamily}`;
    pen.textBaseline = "middle";
    pen.imageSmoothingEnabled = false;
    pen.drawImage(this.picture, 0, 0, side, side);
    this.paintCells();
    this.paintAxes();
    this.paintScale();
    this.paintMarks();
  }

  // Borders, and then figures, once cells are large enough for them.
  paintCells() {
    const { pen, side, dots } = this;
    const cell = side / dots;
    if (cell < 12) return;
    pen.fillStyle = "white";
    for (let line = 1; line < dots; line++) {
      pen.fillRect(Math.round(line * cell), 0, 1, side);
      pen.fillRect(0, Math.round(line * cell), side, 1);
    }
    if (cell < 38) return;
    pen.textAlign = "center";
    this.rows.forEach((row, dot) => {
      const value = this.values[row] ?? null;
      if (value === null && !this.cells.failed[row]) return;
      pen.fillStyle = value !== null && this.goodness(row) > 0.55 ? "black" : "white";
      const [x, y] = [dot % dots, Math.floor(dot / dots)].map((index) => (index + 0.5) * cell);
      const doubt = (this.cells.cut_short[row] ? "*" : "") + (this.cleared.has(row) ? "?" : "");
      pen.fillText(value === null ? "failed" : figure(value) + doubt, x, y, cell - 6);
    });
  }

  paintAxes() {
    const { pen, side, view } = this;
    const cell = side / view.span;
    const step = 2 ** Math.max(0, Math.ceil(Math.log2(17 / cell)));
    const write = (text, x, y, align, upright) => {
      pen.save();
      pen.translate(x, y);
      if (upright) pen.rotate(-Math.PI / 2);
      pen.textAlign = align;
      pen.fillText(text, 0, 0);
      pen.restore();
    };
    // Gives the room that the labels take, which is where the axis has its title.
    const labels = (first, draw) => {
      let longest = 0;
      for (let rank = Math.ceil(first / step) * step; rank < first + view.span; rank += step) {
        const name = this.shortName(rank);
        draw(name, (rank - first + 0.5) * cell);
        longest = Math.max(longest, pen.measureText(name).width);
      }
      return longest + 17;
    };
    pen.fillStyle = css(INK);
    const left = labels(view.src, (name, at) => write(name, -7, at, "right"));
    const top = labels(view.dst, (name, at) => write(name, at, -7, "left", true));
    write("Sender (rank, host)", -left - 4, side / 2, "center", true);
    write("Receiver (rank, host)", side / 2, -top, "center");
  }

  // Host names tend to differ at the end of their first part, so that is what is kept.
  shortName(rank) {
    const fits = (text) => this.pen.measureText(text).width <= MARGIN.top - 24;
    const host = [...(this.cells.hosts[rank] ?? "").replace(/(?<=^\D[^.]*)\..*/s, "")].slice(-20);
    let name = `${rank} ${host.join("")}`;
    while (!fits(name) && host.shift()) name = `${rank} …${host.join("")}`;
    return name.trim();
  }

  paintScale() {
    const { pen, side } = this;
    const { colours, span: [worst, best] } = this.scale;
    const shades = pen.createLinearGradient(0, side, 0, 0);
    colours.forEach((colour, index) => shades.addColorStop(index / (colours.length - 1), css(colour)));
    pen.fillStyle = shades;
    pen.fillRect(side + 14, 0, 12, side);
    pen.fillStyle = css(INK);
    pen.textAlign = "left";
    pen.fillText(this.scale.unit, side + 14, -16);
    if (this.values.every((value) => value === null)) return;
    for (const share of [0, 0.25, 0.5, 0.75, 1]) {
      pen.fillText(figure(worst * (best / worst) ** share), side + 32, side * (1 - share));
    }
  }

  paintMarks() {
    const LEAST = 11;
    const { pen, side, view } = this;
    const stretches = (ranks, first) =>
      (ranks ? runs(ranks) : [[0, this.whole.span]])
        .map((run) => run.map((rank) => (Math.min(view.span, Math.max(0, rank - first)) * side) / view.span))
        .filter(([from, to]) => to > from)
        .map(([from, to]) => [Math.min(from, (from + to - LEAST) / 2), Math.max(to - from, LEAST)]);
    const outlines = new Path2D();
    for (const [senders, receivers] of this.marks.flatMap((mark) => mark.blocks)) {
      for (const [y, height] of stretches(senders, view.src)) {
        for (const [x, width] of stretches(receivers, view.dst)) outlines.rect(x, y, width, height);
      }
    }
    for (const [width, colour] of [[5, "white"], [2.5, css(ALARM)]]) {
      Object.assign(pen, { lineWidth: width, strokeStyle: colour });
      pen.stroke(outlines);
    }
  }

  // The pointer's place on the map, from 0 to 1 each way.
  locate(event) {
    return { x: (event.offsetX - MARGIN.left) / this.side, y: (event.offsetY - MARGIN.top) / this.side };
  }

  hover(event) {
    const { cells, view, dots } = this;
    const { x, y } = this.locate(event);
    if (Math.min(x, y) < 0 || Math.max(x, y) >= 1) return hideTooltip();
    const row = this.rows[Math.floor(y * dots) * dots + Math.floor(x * dots)];
    const src = cells.src[row] ?? view.src + Math.floor(y * view.span);
    const dst = cells.dst[row] ?? view.dst + Math.floor(x * view.span);
    const name = (rank) => (rank in cells.hosts ? `rank ${rank} (${cells.hosts[rank]})` : `rank ${rank}`);
    const value = this.values[row] ?? null;
    const missing = cells.failed[row] ? "Failed" : "Not measured";
    const covers = ([senders, receivers]) => (senders?.includes(src) ?? true) && (receivers?.includes(dst) ?? true);
    const extra = (column, describe) => Number.isFinite(column[row]) && describe(column[row]);
    const lines = [
      `${name(src)} → ${name(dst)}`,
      value === null ? missing : `${figure(value)} ${this.scale.unit}`,
      dots < view.span && row >= 0 && "The worst pair in this dot",
      this.cleared.has(row) && "Slow only once, so no finding",
      cells.cut_short[row] && "Cut short to fit --pair-time",
      extra(cells.p99_us, (us) => `99th percentile of latency: ${figure(us)} µs`),
      extra(cells.retransmitted, (share) => `Packets sent again: ${figure(100 * share)}%`),
      extra(cells.cpu_wait, (share) => `Waited for a CPU: ${figure(100 * share)}% of the time`),
      cells.notes[row],
      ...this.marks.filter((mark) => src !== dst && mark.blocks.some(covers)).map((mark) => mark.text),
    ];
    showTooltip(event, lines.filter(Boolean));
  }

  startDrag(event) {
    if (event.button !== 0) return;
    this.drag = this.locate(event);
    this.canvas.setPointerCapture(event.pointerId);
  }

  // The least square of ranks that holds every cell the drag has touched.
  selection(event) {
    const { view, drag } = this;
    const end = this.locate(event);
    const share = Math.max(Math.abs(end.x - drag.x), Math.abs(end.y - drag.y));
    if (share * this.side < 6) return view;
    const cell = (at) => Math.min(view.span - 1, Math.max(0, Math.floor(at * view.span)));
    const [rows, columns] = ["y", "x"].map((axis) => [cell(drag[axis]), cell(end[axis])].sort((a, b) => a - b));
    const span = Math.min(view.span, Math.max(2, ...[rows, columns].map(([first, last]) => last - first + 1)));
    const offset = ([first]) => Math.min(view.span - span, first);
    return { src: view.src + offset(rows), dst: view.dst + offset(columns), span };
  }

  moveDrag(event) {
    const { pen, view } = this;
    const { src, dst, span } = this.selection(event);
    const cell = this.side / view.span;
    hideTooltip();
    this.paint();
    Object.assign(pen, { lineWidth: 1.5, strokeStyle: "black" });
    pen.strokeRect((dst - view.dst) * cell, (src - view.src) * cell, span * cell, span * cell);
  }

  endDrag(event) {
    if (!this.drag) return;
    this.show(this.selection(event));
    this.drag = null;
    this.hover(event);
  }
}

for (const maps of document.querySelectorAll(".maps")) {
  const cells = await unpack(maps.dataset.cells);
  for (const element of maps.querySelectorAll(".map")) new HeatMap(element, cells);
}
document.body.classList.add("ready");
