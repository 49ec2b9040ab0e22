"""Lists each module of the package in a built site, under source/, with an anchor at each line."""

import sys
from pathlib import Path

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

ROOT = Path(__file__).parent.parent
FORMATTER = HtmlFormatter(linenos="inline", linespans="L")
PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{name}</title>
<style>
{colours}
body {{ font-family: sans-serif; }}
pre {{ overflow-x: auto; font-size: 0.8rem; }}
pre > span[id] {{ display: block; }}
.linenos {{ user-select: none; }}
:target {{ background: #fff3cd; scroll-margin-top: 3rem; }}
</style>
<p><a href="{home}index.html">scsf_nb</a> · <code>{name}</code></p>
{code}
</html>
"""

for module in (ROOT / "scsf_nb").rglob("[!_]*.py"):
    name = module.relative_to(ROOT)
    page = Path(sys.argv[1], "source", name.with_suffix(".html"))
    code = highlight(module.read_text(encoding="utf-8"), PythonLexer(stripnl=False), FORMATTER)
    text = PAGE.format(
        name=name.as_posix(), colours=FORMATTER.get_style_defs(), home="../" * len(name.parts), code=code
    )
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(text, encoding="utf-8")
