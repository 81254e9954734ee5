// Polls the server-rendered timeline, and replaces the regions marked data-live.

const POLL_INTERVAL_MS = 1000;
const indicator = document.getElementById("live-status");

function setStatus(state, text) {
  if (indicator.textContent === text) return;
  indicator.className = `live-status ${state}`;
  indicator.textContent = text;
}

// Unlike fetch, this parses a page without a DOM sink that Trusted Types would block.
function fetchPage() {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("GET", location.href);
    request.setRequestHeader("If-None-Match", indicator.dataset.etag);
    request.responseType = "document";
    request.overrideMimeType("text/html"); // An empty 304 would be parsed as broken XML.
    request.onloadend = () => resolve(request);
    request.send();
  });
}

function replaceLiveRegions(newPage) {
  const focused = document.activeElement.closest("[data-live] a");
  const focusedRegionId = focused?.closest("[data-live]").id;
  const previousIds = new Set([...document.querySelectorAll(".row")].map((row) => row.id));
  // Scroll anchoring: keep the first visible row at the same viewport offset.
  const anchor = scrollY > 0 && [...document.querySelectorAll(".row")].find((row) => getViewportTop(row) >= 0);
  const anchorTop = anchor && getViewportTop(anchor);
  for (const region of document.querySelectorAll("[data-live]")) {
    region.replaceChildren(...newPage.getElementById(region.id).childNodes);
  }
  for (const row of document.querySelectorAll(".row")) row.classList.toggle("inserted", !previousIds.has(row.id));
  const newAnchor = anchor && document.getElementById(anchor.id);
  if (newAnchor) scrollBy(0, getViewportTop(newAnchor) - anchorTop);
  const links = focused ? [...document.getElementById(focusedRegionId).querySelectorAll("a")] : [];
  const getRowId = (link) => link.closest(".row")?.id;
  links.find((link) => link.href === focused.href && getRowId(link) === getRowId(focused))?.focus({ preventScroll: true });
}

function getViewportTop(element) {
  return element.getBoundingClientRect().top;
}

// Replacing the text would drop a selection, or lose a click between the press and the release.
function isUserInteracting() {
  const { isCollapsed, anchorNode } = getSelection();
  const isSelecting = !isCollapsed && anchorNode.parentElement?.closest(".row, .turn, #status");
  return (isSelecting && document.hasFocus()) || document.querySelector("[data-live]:active");
}

async function refreshPage() {
  const { status, response } = await fetchPage();
  const etag = response?.getElementById("live-status")?.dataset.etag;
  if (status === 0) return setStatus("disconnected", "Stopped: run txfs ui again");
  if (status !== 304 && !etag) return setStatus("disconnected", "Not updating: reload the page");
  if (etag && isUserInteracting()) return setStatus("", "Paused while you select");
  if (etag) {
    replaceLiveRegions(response);
    indicator.dataset.etag = etag;
  }
  setStatus("connected", "Live");
}

// Highlight a change's chart marker and its row together.
function highlightChange(event) {
  const change = event.target.closest("[data-change]")?.dataset.change;
  for (const element of document.querySelectorAll(`.highlighted, [data-change="${Number(change)}"]`)) {
    element.classList.toggle("highlighted", element.dataset.change === change);
  }
}

document.addEventListener("mouseover", highlightChange);
document.addEventListener("focusin", highlightChange);

if (indicator) setStatus("connected", "Live");
while (indicator) {
  await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
  if (!document.hidden) await refreshPage();
}
