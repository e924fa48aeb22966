// Loads plotly.js once for all charts. After a failure, the next chart tries again.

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
