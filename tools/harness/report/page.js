// The tooltip, values on hover in plots, the choice among plots, and unfolding for print.

const tooltip = document.getElementById("tooltip");

function showTooltip(event, lines) {
  tooltip.textContent = lines.join("\n");
  tooltip.hidden = false;
  const { clientWidth, clientHeight } = document.documentElement;
  const beside = (at, size, room) => (at + 14 + size > room ? Math.max(0, at - 14 - size) : at + 14);
  tooltip.style.left = `${beside(event.clientX, tooltip.offsetWidth, clientWidth)}px`;
  tooltip.style.top = `${beside(event.clientY, tooltip.offsetHeight, clientHeight)}px`;
}

function hideTooltip() {
  tooltip.hidden = true;
}

function enableHover(chart) {
  const REACH = 60;
  const svg = chart.querySelector(".plot svg");
  const tips = JSON.parse(chart.dataset.tips);
  const ring = svg.appendChild(document.createElementNS(svg.namespaceURI, "circle"));
  ring.classList.add("ring");
  const leave = () => {
    ring.setAttribute("r", 0);
    hideTooltip();
  };
  svg.addEventListener("pointerleave", leave);
  svg.addEventListener("pointermove", (event) => {
    const pointer = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    const outside = (at, from, to) => Math.max(from - at, 0, at - to);
    const distance = ([[left, top], [right, bottom]]) =>
      Math.hypot(outside(pointer.x, left, right), outside(pointer.y, top, bottom));
    // Of points that coincide, the last is drawn on top.
    const nearest = tips.reduce((best, tip) => (distance(tip) <= distance(best) ? tip : best));
    if (distance(nearest) > REACH) return leave();
    const [[cx, cy], [right], text] = nearest;
    for (const [name, value] of Object.entries({ cx, cy, r: cx === right ? 13 : 0 })) ring.setAttribute(name, value);
    showTooltip(event, [text]);
  });
}

document.querySelectorAll(".chart").forEach(enableHover);

for (const element of document.querySelectorAll("[data-tip]")) {
  element.addEventListener("pointermove", (event) => showTooltip(event, [element.dataset.tip]));
  element.addEventListener("pointerleave", hideTooltip);
}

for (const select of document.querySelectorAll(".chooser select")) {
  const choices = select.parentElement.querySelectorAll(":scope > div");
  const choose = () => choices.forEach((choice, index) => (choice.hidden = index !== select.selectedIndex));
  select.addEventListener("change", choose);
  // Going back, a browser may restore the menu after this has run, and sends no change.
  addEventListener("pageshow", () => setTimeout(choose));
  choose();
}

addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open])");
  folded.forEach((details) => (details.open = true));
  addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)), { once: true });
});
