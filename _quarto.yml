project:
  type: website

format:
  html:
    theme: default # Other themes, and MathJax, load files from the network
    html-math-method: mathml
    css: site.css
    toc: true
    code-overflow: wrap
    grid:
      body-width: 900px

filters: [site.lua]

website:
  search: true
  page-navigation: true
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - text: What it is
        href: index.ipynb
      - start.ipynb
      - section: The method
        contents: method/*
      - section: Goodness functions
        contents:
          - goodness/05_gallery.ipynb
          - goodness/01_distance.ipynb
          - goodness/02_biological.ipynb
          - goodness/03_information.ipynb
          - goodness/04_statistical.ipynb
          - goodness/06_portraits.ipynb
      - section: Explorers
        contents: explorers/*
      - section: Results and claims
        contents: results/*
      - paper_map.ipynb
      - section: Guides
        contents: guides/*
      - section: Reference
        contents:
          - reference.ipynb
          - section: The machinery
            contents: machinery/*
          - section: Reproducing
            contents: reproduce/*
          - section: Experiments
            contents: experiments/*

metadata-files: [nbdev.yml]
