// Draws a figure, and redraws it in place when it changes. Streamlit's own Plotly element is built
// anew and laid out several times for each change.

const PHONE_WIDTH = 480;
const LEGEND_ROW_HEIGHT = 30;
const TAP_RADIUS = 10;

function loadPlotly(source) {
  window.plotlyLoaded ??= new Promise((resolve, reject) => {
    const script = document.createElement("script");
    script.onload = resolve;
    script.onerror = (error) => {
      window.plotlyLoaded = null;
      script.remove();
      reject(error);
    };
    document.head.append(Object.assign(script, { src: source }));
  });
  return window.plotlyLoaded;
}

// Lays the figure's own `narrow` settings over it, and lets ticks turn and titles wrap.
function fitToPhone(layout) {
  for (const [name, axis] of Object.entries(layout)) {
    if (!name.startsWith("xaxis")) continue;
    axis.tickangle = "auto";
    const most = layout.margin.l > 100 ? 24 : 42;
    const line = new RegExp(`(?=.{${most}}.)(.{1,${most}}) `, "g");
    axis.title.text = axis.title.text.replace(line, "$1<br>");
  }
  for (const [name, value] of Object.entries(layout.meta?.narrow ?? {})) {
    layout[name] = value.constructor === Object ? { ...layout[name], ...value } : value;
  }
}

// Plotly takes the end of any touch for a click, even of one that scrolled the page or the chart.
function noteSwipes(frame) {
  if ("wasSwiped" in frame) return;
  frame.wasSwiped = false;
  let first;
  const listen = (type, action) =>
    frame.addEventListener(type, action, { capture: true, passive: true });
  listen("pointerdown", (event) => {
    first = event;
    frame.wasSwiped = false;
  });
  listen("touchmove", ({ touches: [{ clientX, clientY }] }) => {
    frame.wasSwiped ||= Math.hypot(clientX - first.clientX, clientY - first.clientY) > TAP_RADIUS;
  });
}

// A backend's name explains itself on hover, on an axis and in the legend.
function explainBackends(plot, about) {
  for (const label of plot.querySelectorAll(".xtick, .ytick, .legend .traces")) {
    label.querySelector(":scope > title")?.remove();
    const text = label.querySelector("text")?.dataset.unformatted ?? "";
    const [name] = text.replaceAll("-<br>", "-").split(/[\s:<]/);
    if (!Object.hasOwn(about, name)) continue;
    const title = document.createElementNS("http://www.w3.org/2000/svg", "title");
    title.textContent = about[name];
    label.append(title);
    label.style.pointerEvents = "all";
  }
}

export default function ({ data, parentElement, setTriggerValue }) {
  const frame = parentElement.querySelector(".chart");
  const plot = frame.firstElementChild;
  plot.wanted = data.figure;
  noteSwipes(frame);
  if (!plot.drawn) frame.style.minHeight = `${JSON.parse(data.figure).layout.height}px`;

  const draw = async () => {
    await loadPlotly(data.plotly);
    if (!plot.drawn) await new Promise((go) => setTimeout(go)); // each shows once it is drawn
    const room = frame.clientWidth;
    const state = `${room} ${plot.wanted}`;
    if (!room || state === plot.drawn) return;
    plot.drawn = state;
    const { data: traces, layout } = JSON.parse(plot.wanted);
    layout.font.family = getComputedStyle(frame).fontFamily;
    layout.width = Math.max(room, layout.meta?.min_width ?? 0);
    if (room < Math.max(PHONE_WIDTH, layout.meta?.narrow_under ?? 0)) fitToPhone(layout);
    await Plotly.react(plot, traces, layout, { displayModeBar: false });
    // A legend of several rows would take its room from the plot.
    const extra = (plot.querySelector(".legend .bg")?.getBBox().height ?? 0) - LEGEND_ROW_HEIGHT;
    if (extra > LEGEND_ROW_HEIGHT) await Plotly.relayout(plot, { height: layout.height + extra });
    frame.style.minHeight = "";
    explainBackends(plot, data.about);
    plot.removeAllListeners("plotly_click");
    plot.on("plotly_click", ({ points }) => {
      const id = points[0].customdata?.[0];
      if (id && data.clickable && !frame.wasSwiped) setTriggerValue("point", id);
    });
  };

  const resizes = new ResizeObserver(draw);
  frame.resizes?.disconnect();
  frame.resizes = resizes;
  resizes.observe(frame); // it also fires once at the start
  return () => {
    resizes.disconnect();
    if (!frame.isConnected) window.Plotly?.purge(plot);
  };
}
