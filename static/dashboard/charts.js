// Draws each .chart from its data-figure, whose colours name the stylesheet's variables.
{
  const drawn = new WeakMap();
  const config = { displayModeBar: false, responsive: true, showSendToCloud: false, showTips: false };

  function colour(variable) {
    const probe = document.getElementById("colour-probe");
    probe.style.color = variable;
    return getComputedStyle(probe).color;
  }

  async function draw(chart) {
    const state = document.documentElement.dataset.theme + chart.dataset.figure;
    // Drawing again would take away the tooltip or the drag under the pointer.
    if (drawn.get(chart) === state || chart.querySelector(".hovertext, .hoverlayer .legend, .zoombox")) return;
    const first = !drawn.has(chart);
    drawn.set(chart, state);

    const colours = {};
    const { data, layout } = JSON.parse(chart.dataset.figure, (key, value) =>
      value?.variable ? (colours[value.variable] ??= colour(`var(--${value.variable})`)) : value,
    );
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
