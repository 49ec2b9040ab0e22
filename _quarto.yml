project:
  type: website

format:
  html:
    theme: default # Other themes, and MathJax, load files from the network
    html-math-method: mathml
    toc: true
    code-overflow: wrap

website:
  search: true
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - index.ipynb
      - results.ipynb
      - section: The method
        contents: method/*
      - section: Goodness functions
        contents: goodness/*
      - section: The machinery
        contents: machinery/*
      - section: Experiments
        contents: experiments/*
      - section: Guides
        contents: guides/*

metadata-files: [nbdev.yml]
