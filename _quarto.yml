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
          - auto: [method/*.ipynb, "!method/*_modules.ipynb", "!method/*_pieces.ipynb"]
          - auto: [train/*_schedule.ipynb, train/*_trainer.ipynb, train/*_probes.ipynb, train/*_controls.ipynb]
          - paper_map.ipynb
      - section: Goodness functions
        contents: method/gallery/*
      - section: Explorers
        contents:
          - auto: [explore/00_*, explore/01_*, explore/02_*, explore/03_*, explore/04_*]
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
              - auto: [train/*, "!train/*_schedule.ipynb", "!train/*_trainer.ipynb", "!train/*_probes.ipynb", "!train/*_controls.ipynb"]
          - section: run
            contents: run/*
          - section: viz
            contents: viz/*
          - section: studies
            contents: studies/*
          - section: explore
            contents:
              - auto: [explore/*, "!explore/00_*", "!explore/01_*", "!explore/02_*", "!explore/03_*", "!explore/04_*"]
          - section: Public modules
            contents: public/*

metadata-files: [nbdev.yml]
