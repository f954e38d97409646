// Tooltips, menus, the dialog, toasts and shortcuts.
{
  const dialog = document.getElementById("dialog");
  const toasts = document.getElementById("toasts");

  function placeBelow(popover, anchor) {
    const { left, top, bottom } = anchor.getBoundingClientRect();
    const { width, height } = popover.getBoundingClientRect();
    const fitsBelow = bottom + height + 14 < innerHeight;
    popover.style.left = `${Math.max(8, Math.min(left, document.documentElement.clientWidth - width - 8))}px`;
    popover.style.top = `${fitsBelow ? bottom + 6 : top - height - 6}px`;
  }

  function explain(event) {
    const term = event.target.closest?.(".term");
    const open = document.querySelector(".tip:popover-open");
    const tip = term && document.getElementById(term.getAttribute("aria-describedby"));
    if (open && open !== tip && !open.contains(event.target)) open.hidePopover();
    if (!tip) return;
    // Everything outside a modal dialog is inert.
    (term.closest("dialog") ?? document.body).append(tip);
    tip.showPopover();
    placeBelow(tip, term);
  }

  for (const type of ["mouseover", "focusin", "click"]) document.addEventListener(type, explain);

  document.addEventListener("click", ({ target }) => {
    if (target.closest("[data-close]")) dialog.close();
  });

  // Menus

  const closeMenus = (except) => {
    for (const menu of document.querySelectorAll(".menu[open]")) if (!menu.contains(except)) menu.open = false;
  };
  document.addEventListener("click", ({ target }) => closeMenus(target.closest(".menu-items > *") ? null : target));

  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") closeMenus(null);
    const search = document.querySelector("input[type=search]");
    if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
      event.preventDefault();
      search.select();
    }
  });

  // Forms

  function toast(message, tone = "") {
    toasts.append(Object.assign(document.createElement("p"), { className: `toast ${tone}`, textContent: message }));
  }

  toasts.addEventListener("animationend", ({ target }) => target.remove());

  document.addEventListener("htmx:afterSwap", ({ target }) => {
    if (target.id === "dialog-body") dialog.showModal();
    if (target.id !== "page") target.querySelector("[aria-invalid=true]")?.focus();
  });

  document.addEventListener("saved", ({ detail: { message } }) => {
    dialog.close();
    if (message) toast(message);
  });

  document.addEventListener("htmx:afterRequest", ({ target, detail: { xhr, successful } }) => {
    if (successful || target.id === "page") return;
    const causes = {
      0: "Apportion did not answer.",
      401: "Your session has ended.",
      403: "You are not allowed to do that.",
      404: "That no longer exists.",
    };
    toast(causes[xhr.status] ?? `The request failed with status ${xhr.status}.`, "bad");
  });

  document.addEventListener("click", ({ target }) => {
    const example = target.closest("[data-example]");
    if (!example) return;
    const field = example.form.querySelector("textarea");
    field.value += (field.value.trim() ? "\n---\n" : "") + example.dataset.example;
    field.dispatchEvent(new Event("input", { bubbles: true }));
  });
}
