// Draws each .chart from its data-figure, whose colours name the stylesheet's variables.
{
  const drawn = new WeakMap();
  const config = { displayModeBar: false, responsive: true, showSendToCloud: false, showTips: false };
  const source = document.currentScript.dataset.plotly;
  let loading;

  // Plotly is large, so it is fetched only for a page that has a chart.
  const loadPlotly = () =>
    (loading ??= new Promise((onload) => {
      document.head.append(Object.assign(document.createElement("script"), { src: source, onload }));
    }));

  function colour(variable) {
    const probe = document.getElementById("colour-probe");
    probe.style.color = variable;
    return getComputedStyle(probe).color;
  }

  async function draw(chart) {
    await loadPlotly();
    const state = document.documentElement.dataset.theme + chart.dataset.figure;
    // Drawing again would take away the tooltip or the drag under the pointer.
    const inUse = chart.querySelector(":scope:hover .hoverlayer > *") || document.querySelector(".dragcover");
    if (drawn.get(chart) === state || inUse) return;
    const first = !drawn.has(chart);
    drawn.set(chart, state);

    const colours = {};
    const { data, layout } = JSON.parse(chart.dataset.figure, (key, value) =>
      value?.variable ? (colours[value.variable] ??= colour(`var(--${value.variable})`)) : value,
    );
    layout.uirevision = location.href; // The zoom is kept until the address changes.
    chart.style.height = `${layout.height}px`;
    layout.font.family = layout.hoverlabel.font.family = getComputedStyle(chart).fontFamily;
    await Plotly.react(chart, data, layout, config);
    if (!first) return;

    const follow = ({ points: [point] }) => {
      if (point.customdata) location.assign(point.customdata);
      return false;
    };
    chart.on("plotly_click", follow);
    chart.on("plotly_icicleclick", follow);
    chart.on("plotly_unhover", () => setTimeout(draw, 100, chart));
  }

  const drawAll = () => document.querySelectorAll(".chart").forEach(draw);
  document.addEventListener("morphed", drawAll);
  document.addEventListener("themed", drawAll);
  drawAll();
}
