// Asks for a form's preview as the form changes, and keeps a weight and its slider equal.
{
  const PACE_MS = 200; // At most this often, and all through a drag.
  const timers = new WeakMap();
  const obsolete = new WeakSet(); // Panels whose form was sent or reset since they last asked.
  let chosen; // The resource that the user picked.

  function ask(panel, delay) {
    obsolete.delete(panel);
    panel.classList.add("behind");
    if (timers.has(panel)) return;
    const send = () => {
      timers.delete(panel);
      if (!obsolete.has(panel)) htmx.trigger(panel, "preview");
    };
    timers.set(panel, setTimeout(send, delay));
  }

  function show(panel) {
    const buttons = [...panel.querySelectorAll("[data-shows]")];
    if (!buttons.some((button) => button.dataset.shows === chosen)) return;
    for (const button of buttons) button.ariaPressed = button.dataset.shows === chosen;
    for (const table of panel.querySelectorAll("[data-resource]")) table.hidden = table.dataset.resource !== chosen;
  }

  document.addEventListener("input", ({ target }) => {
    const [text, slider] = target.closest(".dragged")?.querySelectorAll("input:not([type=hidden])") ?? [];
    if (target === slider) text.value = slider.value;
    else if (slider && /^\d{1,5}$/.test(text.value)) {
      slider.max = Math.max(slider.max, text.value);
      slider.value = text.value;
    }
    const panel = target.form?.querySelector("[data-preview]");
    if (!panel || panel.contains(target) || target.matches("[hx-post]")) return;
    if (panel.dataset.preview === "on-input") ask(panel, PACE_MS);
    else panel.replaceChildren();
  });

  document.addEventListener("click", ({ target }) => {
    if (target.matches("[data-asks]")) ask(target.form.querySelector("[data-preview]"), 0);
    if (!target.matches("[data-shows]")) return;
    chosen = target.dataset.shows;
    show(target.closest("[data-preview]"));
  });

  for (const type of ["submit", "reset"]) {
    document.addEventListener(type, ({ target }) => target.querySelectorAll("[data-preview]").forEach((panel) => obsolete.add(panel)));
  }

  document.addEventListener("htmx:beforeSwap", ({ detail }) => (detail.shouldSwap &&= !obsolete.has(detail.target)));
  document.addEventListener("htmx:afterSwap", ({ target }) => {
    if (target.matches("[data-preview]")) show(target);
    if (target.matches("[data-preview=on-request]")) target.closest("form").lastElementChild.scrollIntoView({ block: "nearest" });
  });
  document.addEventListener("htmx:beforeRequest", ({ target }) => target.matches("[data-preview]") && target.classList.add("behind"));
  document.addEventListener("htmx:afterRequest", ({ target }) => timers.has(target) || target.classList.remove("behind"));
}
