// Draws a figure, and redraws it in place when it changes. Streamlit's own Plotly element is built
// anew and laid out several times for each change.

function loadPlotly(source) {
  window.plotlyLoaded ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: source });
    script.onload = resolve;
    script.onerror = (error) => {
      window.plotlyLoaded = null;
      reject(error);
    };
    document.head.append(script);
  });
  return window.plotlyLoaded;
}

export default function ({ data, parentElement, setTriggerValue }) {
  const holder = parentElement.querySelector(".chart");
  holder.wanted = data.figure;

  const draw = async () => {
    await loadPlotly(data.plotly);
    if (!holder.drawn) await new Promise((go) => setTimeout(go)); // each shows once it is drawn
    const width = holder.clientWidth;
    const state = `${width} ${holder.wanted}`;
    if (!width || state === holder.drawn) return;
    holder.drawn = state;
    const figure = JSON.parse(holder.wanted);
    figure.layout.font.family = getComputedStyle(holder).fontFamily;
    await Plotly.react(holder, figure.data, { ...figure.layout, width }, { displayModeBar: false });
    holder.removeAllListeners("plotly_click");
    holder.on("plotly_click", ({ points }) => {
      const id = points[0].customdata?.[0];
      if (id && data.clickable) setTriggerValue("point", id);
    });
  };

  const resizes = new ResizeObserver(draw);
  holder.resizes?.disconnect();
  holder.resizes = resizes;
  resizes.observe(holder); // it also fires once at the start
  return () => {
    resizes.disconnect();
    if (!holder.isConnected) window.Plotly?.purge(holder);
  };
}
