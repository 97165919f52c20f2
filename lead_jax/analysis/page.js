// Navigation: the list of rows, the filter, the search, and their state in the URL fragment.

const rowSummaries = readJson("index").map(([label, question, tags], index) => ({ index, label, question, tags }));
const [rowList, filterSelect, searchInput] = ["rows", "filter", "search"].map(getElement);

let displayedRow = null;
let selectedRow = null; // the user's choice, which returns once a filter or search stops hiding it
let lastDisplayedRow = null;
let isEditingSearch = false;

function getSearchText(summary) {
  if (summary.searchText === undefined) {
    const { label, question, prompts, answers } = readJson(`row-${summary.index}`);
    const promptTexts = prompts.flatMap(([turns]) => turns).flatMap(([, parts]) => parts);
    const answerTexts = answers.map((answer) => answer.pieces.join(""));
    summary.searchText = [label, question, ...promptTexts, ...answerTexts].join("\n").toLowerCase();
  }
  return summary.searchText;
}

// Returns the rows that match the filter and the search.
function updateRowList() {
  const [tag, query] = [filterSelect.value, searchInput.value.toLowerCase()];
  const matches = rowSummaries.filter(
    (summary) => (!tag || summary.tags.includes(tag)) && (!query || getSearchText(summary).includes(query)),
  );
  rowList.replaceChildren();
  for (const { index, label, tags, question } of matches) {
    const text = [label, ...tags, question].join(" · ");
    rowList.append(Object.assign(createElement("option", "", text), { value: index }));
  }
  return matches;
}

// Without a row, the page shows `emptyMessage`.
function displayRow(summary = null, emptyMessage = rowSummaries.length ? "No rows match." : "No rows.") {
  setText(getElement("message"), summary ? "" : emptyMessage);
  getElement("case").hidden = !summary;
  rowList.value = summary?.index ?? "";
  if (summary === displayedRow) return;
  displayedRow = summary;
  clearSelection();
  if (!summary) return;
  renderRow(readJson(`row-${summary.index}`));
  if (lastDisplayedRow) for (const scroller of [window, getElement("request")]) scroller.scrollTo(0, 0);
  lastDisplayedRow = summary;
}

// All the keystrokes of one search share a history entry.
function saveState(isSearchEdit = false) {
  const state = { row: lastDisplayedRow?.label, filter: filterSelect.value, search: searchInput.value };
  const fragment = `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;
  const method = isSearchEdit && isEditingSearch ? "replaceState" : "pushState";
  isEditingSearch = isSearchEdit;
  // A notebook's sandboxed frame has no URL of its own.
  if (location.protocol !== "about:" && fragment !== location.hash) history[method](null, "", fragment);
}

function restoreState() {
  const state = new URLSearchParams(location.hash.slice(1));
  const [label, tag] = [state.get("row"), state.get("filter") ?? ""];
  if (![...filterSelect.options].some((option) => option.value === tag)) {
    filterSelect.append(Object.assign(createElement("option", "", `${tag} (0)`), { value: tag }));
  }
  filterSelect.value = tag;
  searchInput.value = state.get("search") ?? "";
  isEditingSearch = false;
  selectedRow = rowSummaries.find((summary) => summary.label === label);
  const matches = updateRowList();
  // The URL of a one-row page can hold a filter too, and the user must be able to clear it.
  document.querySelector("nav").hidden = rowSummaries.length < 2 && !location.hash;
  if (label && !selectedRow) displayRow(null, `Row ${JSON.stringify(label)} is not in this report.`);
  else displayRow(matches.length ? (selectedRow ?? matches[0]) : null);
}

function applyFilters(event) {
  const matches = updateRowList();
  displayRow([selectedRow, lastDisplayedRow].find((summary) => matches.includes(summary)) ?? matches[0]);
  saveState(event.target === searchInput);
}

// A click on the row that is already highlighted fires no change event, but is still a choice.
function selectListedRow() {
  if (rowList.value === "") return;
  selectedRow = rowSummaries[rowList.value];
  displayRow(selectedRow);
  saveState();
}

for (const node of document.querySelectorAll("title, .note")) setText(node, node.textContent);
filterSelect.onchange = searchInput.oninput = applyFilters;
rowList.onchange = rowList.onclick = selectListedRow;
addEventListener("hashchange", restoreState);
restoreState();
