// Makes one entry in the browser's history for each thing that the user does.
//
// Streamlit makes one for each change of the URL. A page that writes its defaults there as it opens
// would leave several, under the path of the page before it, and Back would land on those.
if (!history.attncoreMerges) {
  history.attncoreMerges = true;
  const pushState = history.pushState.bind(history);
  let userHasActed = false;
  for (const event of ["click", "keydown", "pointerdown"]) {
    addEventListener(event, () => (userHasActed = true), { capture: true });
  }
  history.pushState = (...entry) => {
    if (userHasActed) pushState(...entry);
    else history.replaceState(...entry);
    userHasActed = false;
  };
}
