"""A self-contained HTML page of text, tables and figures."""

import base64
import io
import warnings
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

_WIDE_INCHES = 7


class Page:
    """All text is escaped. Figures are images, so nothing in them can run either."""

    def __init__(self, title: str, verdict: str, facts: Iterable[tuple[str, str]] = ()) -> None:
        self._head = {"title": title, "verdict": verdict, "facts": list(facts), "version": version("spikewright")}
        self._sections: list[dict[str, Any]] = []

    def section(self, heading: str, text: str = "") -> None:
        self._sections.append({"heading": heading, "text": text, "parts": []})

    def table(self, caption: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self._sections[-1]["parts"].append({"caption": caption, "header": header, "rows": list(rows)})

    def figure(self, caption: str, figure: Figure) -> None:
        content = io.BytesIO()
        # Text stays text, so the browser's fonts cover any script that Matplotlib's lack.
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            figure.savefig(content, format="svg", dpi=160, metadata={"Date": None})
        part = {"caption": caption, "image": base64.b64encode(content.getvalue()).decode()}
        self._sections[-1]["parts"].append(part | {"is_wide": figure.get_figwidth() > _WIDE_INCHES})

    def html(self) -> str:
        template = jinja2.Template(Path(__file__).with_name("page.html.j2").read_text("utf-8"), autoescape=True)
        return template.render(self._head, sections=self._sections).encode(errors="replace").decode()
