// Keyboard shortcuts. A control declares its key in data-key; one in the focused data-item takes precedence.

function moveFocus(offset) {
  const items = [...document.querySelectorAll("[data-item]")];
  const index = items.indexOf(document.activeElement.closest("[data-item]"));
  const next = index < 0 ? items.find((item) => item.getBoundingClientRect().top >= 0) : items[index + offset];
  next?.querySelector(".title").focus();
}

function findControl(key) {
  const controls = [...document.querySelectorAll("[data-key]")].filter((element) => element.dataset.key === key);
  const findInItem = (item) => controls.find((element) => element.closest("[data-item]") === item);
  return findInItem(document.activeElement.closest("[data-item]")) ?? findInItem(null) ?? (key !== "u" && controls[0]);
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const control = findControl(event.key);
  if (event.key === "j" || event.key === "k") moveFocus(event.key === "j" ? 1 : -1);
  else if (!control) return;
  else if (control.form) control.focus(); // No single key changes a file.
  else control.click();
  event.preventDefault();
});

// A second click would submit a stale preview.
document.addEventListener("submit", (event) => {
  if (event.target.method === "post") event.submitter.disabled = true;
});
