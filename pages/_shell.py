"""What surrounds every page: the navigation, the style sheet, and errors meant for the user."""

from pathlib import Path

import streamlit as st

from attncore.errors import InputError
from attncore.paths import PACKAGE
from pages.server.middleware import PLOTLY_SCRIPT
from pages.widgets import data, query, text

HERE = Path(__file__).parent
PAGES = [
    st.Page("overview/overview.py", title="Overview", default=True),
    st.Page("run/run.py", title="Run"),
    st.Page("explore.py", title="Explore"),
    st.Page("correctness.py", title="Correctness"),
    st.Page("video.py", title="Video"),
    st.Page("advisor/advisor.py", title="Advisor"),
    st.Page("compare.py", title="Compare"),
    st.Page("results/results.py", title="Results"),
    st.Page("backends.py", title="Backends"),
]

page = st.navigation(PAGES, position="top")
st.set_page_config(f"{page.title} · attncore", str(HERE / "assets/icon.svg"), layout="wide")
st.logo(str(HERE / "assets/logo.svg"))
st.html(HERE / "assets/style.css")
st.html(PACKAGE / "report/markup.css")
scripts = [(HERE / "assets" / name).read_text() for name in ("history.js", "load_plotly.js")]
scripts.append(f'loadPlotly("{PLOTLY_SCRIPT}");')  # it loads while the page works out its charts
st.html(f"<script>{''.join(scripts)}</script>", unsafe_allow_javascript=True)
went_back_or_forward = query.open_page(page.url_path, resumes=page.title in ("Run", "Advisor"))
if opened := query.get("open"):
    data.choose(opened)
data.keep_choice(went_back_or_forward)
try:
    page.run()
except InputError as error:
    text.notice(str(error), "bad")
