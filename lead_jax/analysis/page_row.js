// Rendering one row: its id, images, prompt, answers and legend.

const FULL_SHADE_ENTROPY = 4; // nats
const MAX_RANGE_LABEL_LENGTH = 40;
// The trace flags that have a style, with their legend labels. The tooltip names all flags.
const FLAG_LABELS = {
  latent: "latent",
  switched: "switch",
  divergent: "divergent",
  hallucinated: "hallucinated",
  forced: "forced",
  thinking: "thinking",
  left_unsupported: "failing claim that verified left in",
  left_unchecked: "not checked by verified",
  answer_cut: "verified cut the answer here",
};
// Where ranges share a token, the first of these statuses sets its style.
const STATUS_LABELS = {
  unsupported: "fails the self-check",
  supported: "passes the self-check",
  unchecked: "no verdict",
};
const REASON_LABELS = { no_claim: "no claim found" };

const runNames = readJson("names");

const formatName = (name) => name.replaceAll("_", " ");
const hasTrace = (answer) => "entropy" in answer.numbers;

function truncateText(text, maxLength) {
  const characters = [...text.trim()];
  return characters.slice(0, maxLength).join("") + (characters.length > maxLength ? "…" : "");
}

function formatVerdict({ status, support, reason }) {
  if (status === "unchecked") return `no verdict, ${REASON_LABELS[reason] ?? formatName(reason)}`;
  return `${status}, support ${support}`;
}

function createAxis(className, labels) {
  return createContainer("div", className, labels.map((label) => createElement("div", "", label)));
}

function createCurve(answer) {
  const { entropy, reference_entropy: reference } = answer.numbers;
  const top = Math.ceil(entropy.reduce((maximum, value) => Math.max(maximum, value), FULL_SHADE_ENTROPY));
  const viewBox = `-0.5 0 ${entropy.length} ${top}`;
  const svg = createSvgElement("svg", { viewBox, preserveAspectRatio: "none", role: "img", "aria-label": "Entropy by token" });
  const createLine = (className, values) => {
    const points = values.map((value, step) => `${step},${top - value}`).join(" ");
    return createSvgElement("polyline", { class: className, points });
  };
  const bars = (answer.flags.switched ?? []).map((step) => `M${step} 0V${top}`).join("");
  if (bars) svg.append(createSvgElement("path", { class: "switch-line", d: bars }));
  svg.append(createLine("entropy-line", entropy));
  if (reference) svg.append(createLine("reference-line", reference));
  svg.append(createSvgElement("path", { class: "cursor-line" }));
  const lastStep = entropy.length - 1;
  const stepLabels = ["token 0", lastStep % 2 && lastStep < 100 ? "" : Math.round(lastStep / 2), lastStep];
  const entropyAxis = createAxis("nats", [`${top} nats`, top / 2, 0]);
  return createContainer("figure", "curve", [entropyAxis, svg, createAxis("steps", stepLabels)]);
}

function describePiece(answer, step, { flags, ranges }) {
  const trimmed = answer.trimmed?.[step];
  const lines = hasTrace(answer) ? [`${step}: ${JSON.stringify(trimmed ?? answer.pieces[step])}`] : [];
  if (trimmed !== undefined) lines.push("cut from the answer by a stop string");
  for (const range of ranges) {
    lines.push(`${truncateText(range.label, MAX_RANGE_LABEL_LENGTH)}: ${formatVerdict(range)}`);
  }
  for (const [name, values] of Object.entries(answer.numbers)) lines.push(`${formatName(name)} ${values[step]}`);
  if (flags.length) lines.push(flags.map(formatName).join(", "));
  answer.alternatives?.[step].forEach((piece, rank) => {
    const probability = answer.probabilities[step][rank];
    if (probability) lines.push(`${(100 * probability).toFixed(1).padStart(5)}% ${JSON.stringify(piece)}`);
  });
  return lines.join("\n");
}

function groupAnnotationsByStep(answer) {
  const annotations = answer.pieces.map(() => ({ flags: [], ranges: [] }));
  for (const [name, steps] of Object.entries(answer.flags)) {
    for (const step of new Set(steps)) annotations[step].flags.push(name);
  }
  for (const range of answer.check?.ranges ?? []) {
    for (const step of range.steps) annotations[step].ranges.push(range);
  }
  return annotations;
}

function createPiece(answer, step, { flags, ranges }) {
  const piece = answer.pieces[step];
  const node = createElement("span", flags.filter((name) => name in FLAG_LABELS).join(" "), piece);
  node.classList.toggle("break", hasTrace(answer) && /^[\r\n]+$/.test(piece));
  const status = Object.keys(STATUS_LABELS).find((name) => ranges.some((range) => range.status === name));
  if (status) node.classList.add(status);
  const shade = Math.max(Math.min((answer.numbers.entropy?.[step] ?? 0) / FULL_SHADE_ENTROPY, 1), 0);
  node.style.setProperty("--entropy", `${100 * shade}%`);
  return node;
}

function createStatusElement(tag, className, status, text) {
  const node = createElement(tag, className, text);
  node.dataset.status = status;
  return node;
}

function createCheckSummary({ status, error, ranges }) {
  const counts = Object.entries(Object.groupBy(ranges, (range) => range.status)).map(
    ([name, group]) => `${group.length} ${name === "unchecked" ? "without a verdict" : name}`,
  );
  const summary = createElement("p", "check-summary", ` ${error ?? (counts.join(", ") || "no claim found")}`);
  summary.prepend(createStatusElement("b", "status", status, status));
  return summary;
}

// Failing claims come first, and repeated mentions share an item.
function createRangeList({ ranges }) {
  const sorted = Object.keys(STATUS_LABELS).flatMap((status) => ranges.filter((range) => range.status === status));
  const groups = Map.groupBy(sorted, (range) => `${formatVerdict(range)}\n${range.label}`);
  const items = [...groups.values()].map((group) => {
    const [range] = group;
    const repeats = group.length > 1 ? ` (${group.length} times)` : "";
    const item = createStatusElement("li", "", range.status, `: ${formatVerdict(range)}${repeats}`);
    item.prepend(createElement("bdi", "", truncateText(range.label, MAX_RANGE_LABEL_LENGTH)));
    return item;
  });
  return createContainer("ul", "ranges", items);
}

function createAnswerTitle(answer, runName) {
  const facts = [
    [answer.verdict && formatName(answer.verdict), answer.read].filter(Boolean).join(": "),
    hasTrace(answer) && `${answer.pieces.length} tokens`,
    answer.is_trace_lost && "no intact trace",
    !answer.pieces.some(Boolean) && "no text",
    answer.ending,
    answer.verification,
  ];
  const title = createElement("h2", "", runName);
  title.append(createElement("small", "", facts.filter(Boolean).join(" · ")));
  return title;
}

function createAnswer(row, answer, runName) {
  const curve = hasTrace(answer) ? createCurve(answer) : null;
  const svg = curve?.querySelector("svg");
  const annotations = groupAnnotationsByStep(answer);
  const nodes = annotations.map((annotation, step) => createPiece(answer, step, annotation));
  const texts =
    curve && row.parting !== null
      ? [
          createContainer("div", "text shared", nodes.slice(0, row.parting)),
          createContainer("div", "text parted", nodes.slice(row.parting)),
        ]
      : [createContainer("div", "text", nodes)];
  const targets = nodes.flatMap((node, step) => {
    const { flags, ranges } = annotations[step];
    const describe = () => describePiece(answer, step, annotations[step]);
    return curve || flags.length || ranges.length ? [{ node, row, answer, step, svg, describe }] : [];
  });
  bindTokens(targets);
  if (svg) svg.onclick = (event) => selectToken(targets[findClickedStep(event, answer)]);

  const { check } = answer;
  const header = [createAnswerTitle(answer, runName), check && createCheckSummary(check)];
  const body = [curve, ...texts, check && createRangeList(check)];
  const blocks = [header, body].map((children) => createContainer("div", "", children.filter(Boolean)));
  return createContainer("section", "", blocks);
}

// A lone user turn needs no role, and images at its start need no position.
function createPrompt(turns) {
  const isLoneTurn = turns.length === 1;
  let imageCount = 0;
  return turns.flatMap(([role, parts]) => {
    const showsPositions = !isLoneTurn || parts.lastIndexOf(null) > parts.findIndex((part) => part !== null);
    const children = parts.map((part) => {
      if (part !== null) return createElement("span", "", part);
      return showsPositions ? createElement("span", "image-position", `[image ${++imageCount}]`) : "";
    });
    const turn = createContainer("div", "turn", children);
    return isLoneTurn ? [turn] : [createElement("div", "role", role), turn];
  });
}

function createImageFrame(imageIndex, position) {
  const src = readJson(`picture-${imageIndex}`);
  const image = src && Object.assign(createElement("img"), { src, alt: `Image ${position + 1}` });
  return createContainer("div", "picture", [image || "(picture not found)"]);
}

function createLegend(row) {
  const isShown = (selector) => getElement("answers").querySelector(selector) !== null;
  const samples = [
    ["svg", "ramp", `entropy, 0 to ${FULL_SHADE_ENTROPY} nats`],
    ...Object.entries({ ...FLAG_LABELS, ...STATUS_LABELS }).map(([name, label]) => [`.text .${name}`, name, label]),
    [".text span:empty", "", "· a token that adds no character"],
  ].flatMap(([selector, className, label]) => (isShown(selector) ? [createElement("span", className, label)] : []));
  const hasEvidence = row.boxes?.length && row.answers.some((answer) => answer.evidence_indices);
  const sentences = [
    isShown("svg") && "The curve is entropy; click it to select a token.",
    isShown(".reference-line") && "The dashed line is the reference entropy.",
    isShown(".switch-line") && "A bar marks each switch.",
    isShown("[tabindex]") && "For details, point at the text, or press Tab and then the arrow keys.",
    hasEvidence && "Yellow boxes show the image regions that support the token most, and each image's label adds up their shares.",
  ];
  return [createContainer("p", "", samples), createElement("p", "", sentences.filter(Boolean).join(" "))];
}

function renderRow(row) {
  setText(getElement("label"), `id ${row.label}`);
  const prompts = row.prompts.flatMap(([turns], runIndex) => [
    row.prompts.length > 1 ? createElement("h3", "", runNames[runIndex]) : "",
    ...createPrompt(turns),
  ]);
  getElement("question").replaceChildren(...prompts);
  const renderedPrompts = row.prompts.flatMap(([, rendered], runIndex) => {
    const title = `After the chat template${row.prompts.length > 1 ? `, in ${runNames[runIndex]}` : ""}`;
    const children = [createElement("summary", "", title), createElement("pre", "", rendered)];
    return rendered === null ? [] : [createContainer("details", "", children)];
  });
  getElement("rendered").replaceChildren(...renderedPrompts);
  setText(getElement("gold"), row.gold === null ? "" : `Gold: ${row.gold}`);
  getElement("pictures").style.setProperty("--count", row.pictures.length);
  getElement("pictures").replaceChildren(...row.pictures.map(createImageFrame));
  const answers = row.answers.map((answer, runIndex) => createAnswer(row, answer, runNames[runIndex]));
  getElement("answers").replaceChildren(...answers);
  getElement("legend").replaceChildren(...createLegend(row));
}
