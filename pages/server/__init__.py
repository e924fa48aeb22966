"""What the server does beside drawing pages: who may write, and serving plotly.js."""
