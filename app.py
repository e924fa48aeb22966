"""The dashboard: `streamlit run app.py`, or `attncore app` from anywhere."""

import streamlit as st

from pages.server.middleware import MIDDLEWARE, lifespan

app = st.App("pages/_shell.py", lifespan=lifespan, middleware=MIDDLEWARE)
