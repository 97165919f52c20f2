// Inspecting one token, by pointer, keyboard or curve: its tooltip, cursor and image evidence.
// A target is { node, row, answer, step, svg, describe }.

const SNAP_DISTANCE = 8; // pixels from a click on the curve to a switch
const MIN_CLICKABLE_STEP_WIDTH = 1; // pixels
const TOOLTIP_GAP = 6; // pixels

let selectedTarget = null;
let pointerPosition = null;

function showTooltip({ node, describe }) {
  const tooltip = setText(getElement("tip"), describe());
  tooltip.hidden = false;
  const { left, top, right, bottom } = node.getBoundingClientRect();
  const [width, height] = [tooltip.offsetWidth + TOOLTIP_GAP, tooltip.offsetHeight + TOOLTIP_GAP];
  const maxLeft = document.documentElement.clientWidth - width;
  const maxTop = document.documentElement.clientHeight - height;
  // Below the token if it fits in the viewport, else above it, else beside it.
  let [x, y] = [left, bottom <= maxTop ? bottom + TOOLTIP_GAP : top - height];
  if (y < 0) [x, y] = [right <= maxLeft ? right + TOOLTIP_GAP : left - width, maxTop];
  tooltip.style.left = `${scrollX + Math.max(Math.min(x, maxLeft), 0)}px`;
  tooltip.style.top = `${scrollY + Math.max(y, 0)}px`;
}

function hideTooltip() {
  getElement("tip").hidden = true;
}

function showEvidence({ row, answer, step }) {
  document.querySelectorAll(".box, .share").forEach((node) => node.remove());
  if (!answer.evidence_indices || !row.boxes) return;
  const boxes = row.boxes.flatMap((imageBoxes, image) => imageBoxes.map((box) => [image, box]));
  const [frames, shares] = [getElement("pictures").children, answer.evidence_shares[step]];
  const totals = row.boxes.map(() => 0);
  answer.evidence_indices[step].forEach((boxIndex, rank) => {
    if (!boxes[boxIndex] || !shares[rank]) return;
    const [image, sides] = boxes[boxIndex];
    const [left, top, width, height] = sides.map((side) => `${100 * side}%`);
    const box = createElement("div", "box");
    Object.assign(box.style, { left, top, width, height, opacity: (0.7 * shares[rank]) / shares[0] });
    frames[image].append(box);
    totals[image] += shares[rank];
  });
  totals.forEach((total, image) => {
    frames[image].append(createElement("div", "share", `${Math.round(100 * total)}% of the evidence`));
  });
}

function inspectToken(target) {
  document.querySelectorAll(".cursor-line").forEach((cursor) => cursor.removeAttribute("d"));
  target.svg?.querySelector(".cursor-line").setAttribute("d", `M${target.step} 0V99`);
  showEvidence(target);
  showTooltip(target);
}

function clearSelection() {
  selectedTarget?.node.classList.remove("chosen");
  selectedTarget?.node.removeAttribute("aria-describedby");
  selectedTarget = null;
  hideTooltip();
}

function selectToken(target) {
  clearSelection();
  selectedTarget = target;
  const { node } = target;
  // Each answer is one tab stop, at its last selected token.
  node.closest("section").querySelector('[tabindex="0"]').tabIndex = -1;
  node.tabIndex = 0;
  node.classList.add("chosen");
  node.setAttribute("aria-describedby", "tip");
  node.focus({ preventScroll: true });
  node.scrollIntoView({ block: "nearest" });
  inspectToken(target);
}

// Scrolling and a change of row also fire mouseenter, on whatever ends up under a resting pointer.
const getPointerPosition = (event) => `${event.clientX},${event.clientY}`;
const hasPointerMoved = (event) => getPointerPosition(event) !== pointerPosition;

function findTargetOnAdjacentLine(targets, index, direction) {
  // A token's leading space can stay on the line before its word.
  const getRect = ({ node }) => [...node.getClientRects()].at(-1);
  const { left, top, height } = getRect(targets[index]);
  const line = [];
  for (let next = index + direction; targets[next]; next += direction) {
    const nextTop = getRect(targets[next]).top;
    if (line.length && Math.abs(nextTop - getRect(line[0]).top) > height / 2) break;
    if (Math.abs(nextTop - top) > height / 2) line.push(targets[next]);
  }
  const getDistance = (target) => Math.abs(getRect(target).left - left);
  return line.sort((first, second) => getDistance(first) - getDistance(second))[0];
}

const KEY_BINDINGS = {
  ArrowLeft: (targets, index) => targets[index - 1],
  ArrowRight: (targets, index) => targets[index + 1],
  ArrowUp: (targets, index) => findTargetOnAdjacentLine(targets, index, -1),
  ArrowDown: (targets, index) => findTargetOnAdjacentLine(targets, index, 1),
  Home: (targets) => targets[0],
  End: (targets) => targets.at(-1),
};

function bindTokens(targets) {
  targets.forEach((target, index) => {
    const { node } = target;
    node.tabIndex = index ? -1 : 0;
    node.onmouseenter = node.onmousemove = (event) => {
      if (hasPointerMoved(event)) inspectToken(target);
    };
    node.onmouseleave = () => (selectedTarget ? inspectToken(selectedTarget) : hideTooltip());
    node.onfocus = node.onclick = () => {
      if (selectedTarget !== target) selectToken(target);
    };
    node.onblur = () => {
      if (selectedTarget === target) clearSelection();
    };
    node.onkeydown = (event) => {
      // With a modifier, these keys belong to the browser: Alt+ArrowLeft goes back.
      if (!KEY_BINDINGS[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
      const nextTarget = KEY_BINDINGS[event.key](targets, index);
      if (!nextTarget) return;
      event.preventDefault();
      selectToken(nextTarget);
    };
  });
}

// A click snaps to a nearby switch only where single steps are too narrow to aim at.
function findClickedStep(event, answer) {
  const { left, width } = event.currentTarget.getBoundingClientRect();
  const stepWidth = width / answer.pieces.length;
  const getDistance = (step) => Math.abs(left + (step + 0.5) * stepWidth - event.clientX);
  const switches = stepWidth < MIN_CLICKABLE_STEP_WIDTH ? (answer.flags.switched ?? []) : [];
  const [nearestSwitch] = switches
    .filter((step) => getDistance(step) <= SNAP_DISTANCE)
    .sort((first, second) => getDistance(first) - getDistance(second));
  const step = Math.floor((event.clientX - left) / stepWidth);
  return nearestSwitch ?? Math.max(Math.min(step, answer.pieces.length - 1), 0);
}

addEventListener("mousemove", (event) => (pointerPosition = getPointerPosition(event)));
addEventListener("keydown", (event) => event.key === "Escape" && clearSelection());
addEventListener("resize", () => (selectedTarget ? showTooltip(selectedTarget) : hideTooltip()));
