// Draws a figure to fit its frame, in the dashboard and in the HTML report.

const PHONE_WIDTH = 480;
const LEGEND_ROW_HEIGHT = 30;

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

async function plotToFit(frame, figure) {
  const plot = frame.firstElementChild;
  const room = frame.clientWidth;
  const { data, layout } = JSON.parse(figure);
  layout.font.family = getComputedStyle(frame).fontFamily;
  layout.width = Math.max(room, layout.meta?.min_width ?? 0);
  if (room < Math.max(PHONE_WIDTH, layout.meta?.narrow_under ?? 0)) fitToPhone(layout);
  await Plotly.react(plot, data, layout, { displayModeBar: false });
  // A legend of several rows would take its room from the plot.
  const extra = (plot.querySelector(".legend .bg")?.getBBox().height ?? 0) - LEGEND_ROW_HEIGHT;
  if (extra > LEGEND_ROW_HEIGHT) await Plotly.relayout(plot, { height: layout.height + extra });
}
