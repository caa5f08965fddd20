"""A document as one HTML file that needs no network. `page.html` has the layout, and the script."""

import html
from functools import partial
from importlib.resources import files
from importlib.util import find_spec
from itertools import groupby
from typing import Any

from swanlab_ext._version import __version__
from swanlab_ext.errors import UsageError
from swanlab_ext.language import say
from swanlab_ext.model.series import Series
from swanlab_ext.report.document import Block, Document, Plot, printable

_POINTS_PER_PAGE = 200_000  # about 4 MB, beside Plotly's 5
_POINTS_PER_LINE = 4_000
_MOST_SAVES = 40


def require_page_libraries() -> None:
    if not (find_spec("plotly") and find_spec("jinja2")):
        raise UsageError(
            say("An HTML page needs the report extra: pip install 'swanlab-ext[report]'. Markdown does not.")
        )


def render_page(document: Document, language: str = "en") -> str:
    import jinja2
    from plotly.offline import get_plotlyjs

    plots = [block for page in (document, *document.pages) for block in page.blocks if isinstance(block, Plot)]
    lines = sum(len(plot.lines) for plot in plots)
    points = max(50, min(_POINTS_PER_LINE, _POINTS_PER_PAGE // max(lines, 1)))
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(
        shown=partial(printable, language=language), figure=partial(_figure, points, language), grouped=_grouped
    )
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    words = {
        "filter": say("Filter by name, cause, model or date"),
        "marked": say("Only those that need attention"),
        "back": say("All runs"),
        "no_script": say("Plots, sorting and filtering need JavaScript."),
        "footer": say(
            "Made by swanlab-ext {version}. Drag across a plot to zoom in, and double-click to zoom out.",
            version=__version__,
        ),
    }
    return template.render(document=document, language=language, plotly=get_plotlyjs(), words=words)


def _grouped(blocks: list[Block]) -> list[tuple[str, list[Block]]]:
    drawn = [block for block in blocks if not isinstance(block, Plot) or any(block.lines.values())]
    return [(kind, list(group)) for kind, group in groupby(drawn, lambda block: type(block).__name__)]


def _figure(points: int, language: str, plot: Plot) -> dict[str, Any]:
    def label(text: str) -> str:
        return html.escape(printable(text, language), quote=False)  # Plotly reads some HTML in its labels

    def trace(name: str, series: Series) -> dict[str, Any]:
        shown = series.thinned(points)
        values = [float(f"{value:.6g}") for value in shown.values.tolist()]
        return {"name": label(name), "x": shown.steps.tolist(), "y": values}

    is_thinned = any(len(series) > points for series in plot.lines.values())
    return {
        "traces": [trace(*line) for line in plot.lines.items()],
        "limits": [trace(*line) for line in plot.limits],
        "marks": [mark._replace(label=label(mark.label)) for mark in plot.marks],
        "ceiling": plot.ceiling,
        "saves": {"name": label(say("checkpoint saved")), "x": plot.saves[:: -(len(plot.saves) // _MOST_SAVES + 1)]},
        "axis": label(
            say("{axis} (fewer points, with the highs and lows)", axis=plot.axis) if is_thinned else plot.axis
        ),
    }
