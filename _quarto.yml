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
      - section: Results and claims
        contents: results/*
      - section: Guides
        contents: guides/*
      - section: The method
        contents:
          - auto: ["method/0*.ipynb", "method/1[0-47-9]_*.ipynb"]
          - auto: [train/*_schedule.ipynb, train/*_trainer.ipynb, train/*_probes.ipynb, train/*_controls.ipynb]
          - paper_map.ipynb
      - section: Goodness functions
        contents: method/gallery/*
      - section: Explorers
        contents:
          - auto: "explore/0[0-4]_*.ipynb"
      - section: Reference
        contents:
          - reference.ipynb
          - settings.ipynb
          - glossary.ipynb
          - section: The calls
            contents: api/*
          - section: Experiments
            contents: experiments/*
      - section: Inside the library
        contents:
          - section: core
            contents: core/*
          - section: runtime
            contents: runtime/*
          - section: data
            contents: data/*
          - section: method
            contents:
              - auto: [method/*_modules.ipynb, method/*_pieces.ipynb]
          - section: train
            contents:
              - auto: ["train/0[2-689]_*.ipynb", "train/1[02-689]_*.ipynb"]
          - section: run
            contents: run/*
          - section: viz
            contents: viz/*
          - section: studies
            contents: studies/*
          - section: explore
            contents:
              - auto: "explore/0[5-9]_*.ipynb"
          - section: Public modules
            contents: public/*

metadata-files: [nbdev.yml]
