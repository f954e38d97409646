// Runs before the first paint, so that a chosen theme never flashes the other one.
{
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const systemTheme = () => (system.matches ? "dark" : "light");

  const apply = () => {
    root.dataset.theme = localStorage.getItem("theme") ?? systemTheme();
    document.dispatchEvent(new Event("themed"));
  };

  apply();
  system.addEventListener("change", apply);
  addEventListener("storage", apply);
  document.addEventListener("click", (event) => {
    if (!event.target.closest("#theme")) return;
    const next = root.dataset.theme === "dark" ? "light" : "dark";
    // Choosing the system's own theme means following the system again.
    if (next === systemTheme()) localStorage.removeItem("theme");
    else localStorage.setItem("theme", next);
    apply();
  });
}
