"""A document as one HTML file that needs no network."""

import html
from importlib.resources import files
from importlib.util import find_spec
from itertools import groupby
from typing import Any

from swanlab_ext._version import __version__
from swanlab_ext.errors import UsageError
from swanlab_ext.report.document import Document, Plot, printable

_POINTS_PER_PAGE = 200_000  # about 4 MB, beside Plotly's 5
_POINTS_PER_LINE = 4_000


def require_page_libraries() -> None:
    if not (find_spec("plotly") and find_spec("jinja2")):
        raise UsageError("An HTML page needs the report extra: pip install 'swanlab-ext[report]'. Markdown does not.")


def render_page(document: Document) -> str:
    require_page_libraries()
    import jinja2
    from plotly.offline import get_plotlyjs

    blocks = [block for block in document.blocks if not isinstance(block, Plot) or any(block.lines.values())]
    lines = sum(len(block.lines) for block in blocks if isinstance(block, Plot))
    points = max(50, min(_POINTS_PER_LINE, _POINTS_PER_PAGE // max(lines, 1)))
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(printable=printable, figure=lambda plot: _figure(plot, points))
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    groups = [(kind, list(group)) for kind, group in groupby(blocks, lambda block: type(block).__name__)]
    return template.render(title=document.title, groups=groups, plotly=get_plotlyjs(), version=__version__)


def _figure(plot: Plot, points: int) -> dict[str, Any]:
    traces = []
    for name, series in plot.lines.items():
        shown = series.thinned(points)
        values = [float(f"{value:.6g}") for value in shown.values.tolist()]
        # Plotly reads some HTML in its labels.
        traces.append({"name": html.escape(printable(name), quote=False), "x": shown.steps.tolist(), "y": values})
    thinned = any(len(series) > points for series in plot.lines.values())
    return {"traces": traces, "marks": plot.marks, "ceiling": plot.ceiling, "thinned": thinned}
