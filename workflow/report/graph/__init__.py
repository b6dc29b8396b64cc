"""The graph of steps, as SVG, DOT or Mermaid."""
