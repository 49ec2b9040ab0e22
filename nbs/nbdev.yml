project:
  output-dir: _docs

website:
  title: "scsf-nb"
  site-url: "/"
  description: "Forward-Forward learning: label-free SCSF features and 21 goodness functions"
  repo-branch: main
  repo-url: ""

format-links:
  - html
  - format: commonmark
    text: Markdown
