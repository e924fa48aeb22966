// Draws a figure, and redraws it in place when it changes. Streamlit's own Plotly element is built
// anew and laid out several times for each change. charts.py appends it to the files that it calls.

const TAP_RADIUS = 10;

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
    await plotToFit(frame, plot.wanted);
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
