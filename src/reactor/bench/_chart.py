"""An SVG of Reactor's ratio to the best peer in each workload, from saved reports."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from reactor._base.text_files import NotUtf8, decode_text
from reactor.bench._model import BenchError
from reactor.bench._report import RunReport, rates_per_cpu_second, setting_of

# These contenders, and those whose names start with "reactor", are Reactor itself and not peers.
OWN = {
    "Struct",
    "a hundredth of the items",
    "all awake",
    "an ask each",
    "bursts of 1,000",
    "by position",
    "interpreter",
    "metrics off",
    "none sampled",
    "not durable",
    "one item",
    "one process",
    "one thread",
    "plain ask",
    "tracing off",
}
WIDTH, MARGIN, TOP, ROW = 940, 20, 100, 20
PLOT_LEFT, PLOT_RIGHT, PEERS = 215, 610, 665
# The chart has its own background, as a page's theme need not be that of the browser.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.heading { font-size: 16px; font-weight: 600 }
.note { fill: #59636e }
.page { fill: #ffffff; stroke: #d1d9e0 }
.grid { stroke: #e4e8ec }
.level { stroke: #59636e }
.win { fill: #1f6fd0 }
.loss { fill: #d4620f }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc }
  .note { fill: #9ea7b3 }
  .page { fill: #0d1117; stroke: #3d444d }
  .grid { stroke: #262c36 }
  .level { stroke: #9ea7b3 }
  .win { fill: #4493f8 }
  .loss { fill: #f0883e }
}
"""


@dataclass(frozen=True)
class Bar:
    workload: str
    setting: str
    peer: str
    ratio: float


def chart(paths: Sequence[str], names: Sequence[str]) -> str:
    """Return the SVG for the named workloads, or for all if `names` is empty.

    If two reports have the same workload and setting, the later one's figure is drawn.
    """
    bars = {(bar.workload, bar.setting): bar for path in paths for bar in _read(path)}
    for name in set(names) - {workload for workload, _ in bars}:
        raise BenchError(f"the reports have no workload called {name!r} that has a peer")
    chosen = [bar for bar in bars.values() if not names or bar.workload in names]
    if not chosen:
        raise BenchError("the reports have no workload with a peer")
    return _draw(chosen)


def _read(path: str) -> list[Bar]:
    try:
        return list(_bars(json.loads(decode_text(Path(path).read_bytes(), path))))
    except OSError as error:
        raise BenchError(f"cannot read {path}: {error.strerror}") from error
    except NotUtf8 as error:
        raise BenchError(str(error)) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise BenchError(f"{path} is not what `reactor bench --json` prints: {error!r}") from error


def _bars(report: RunReport) -> Iterator[Bar]:
    for workload in report["workloads"]:
        results = workload["contenders"]
        ratios = {name: result["ratio"] for name, result in results.items()}
        measure = ", in memory" if workload["unit"] == "bytes" else ""
        if rates := rates_per_cpu_second(results):
            ratios = {name: rates["reactor"] / rate for name, rate in rates.items()}
            measure = ", per CPU second"
        if peers := [name for name in ratios if name not in OWN and not name.startswith("reactor")]:
            best = min(peers, key=ratios.__getitem__)
            if not 1e-6 < ratios[best] < 1e6:
                raise ValueError(f"a ratio of {ratios[best]}")
            yield Bar(str(workload["name"]), setting_of(report), best + measure, ratios[best])


def _draw(bars: list[Bar]) -> str:
    def add(tag: str, kind: str, text: str | None = None, **places: float | str) -> None:
        attributes = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{value:.1f}"
            for name, value in places.items()
        }
        ElementTree.SubElement(svg, tag, {"class": kind} | attributes).text = text

    def x_of(ratio: float) -> float:
        return PLOT_LEFT + (math.log2(ratio) - low) / (high - low) * (PLOT_RIGHT - PLOT_LEFT)

    first, *others = dict.fromkeys(bar.setting for bar in bars)
    marks = {setting: f" [{number}]" for number, setting in enumerate(others, 1)}
    powers = [math.log2(bar.ratio) for bar in bars]
    low, high = min(-1, math.floor(min(powers))), max(1, math.ceil(max(powers)))
    bottom = TOP + ROW * len(bars)
    height = bottom + ROW * len(others) + MARGIN
    heading = "How many times better Reactor does than the best peer"

    svg = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
    svg.attrib |= {"width": str(WIDTH), "height": str(height), "viewBox": f"0 0 {WIDTH} {height}"}
    ElementTree.SubElement(svg, "title").text = heading
    ElementTree.SubElement(svg, "style").text = STYLE
    add("rect", "page", x=0.5, y=0.5, width=WIDTH - 1, height=height - 1, rx=6)
    add("text", "heading", heading, x=MARGIN, y=32)
    add("text", "note", f"{first}. Left of 1x it loses. Log scale.", x=MARGIN, y=54)
    add("text", "note", "workload", x=MARGIN, y=TOP - 10)
    add("text", "note", "best peer", x=PEERS, y=TOP - 10)
    step = math.ceil((high - low) / 9)
    for tick in (2.0**power for power in range(low, high + 1) if power % step == 0):
        x = x_of(tick)
        label = f"{tick:.0f}x" if tick >= 1 else f"1/{1 / tick:.0f}"
        add("line", "level" if tick == 1 else "grid", x1=x, x2=x, y1=TOP - 4, y2=bottom)
        add("text", "note", label, x=x, y=TOP - 10, text_anchor="middle")
    for row, bar in enumerate(sorted(bars, key=lambda bar: -bar.ratio)):
        y, wins = TOP + ROW * row, bar.ratio >= 1
        left, right = sorted([x_of(1), x_of(bar.ratio)])
        figure = f"{bar.ratio:.{2 if bar.ratio < 3 else 1}f}x"
        add("text", "workload", bar.workload + marks.get(bar.setting, ""), x=MARGIN, y=y + 14)
        add("rect", "win" if wins else "loss", x=left, y=y + 3, width=right - left, height=14)
        x, anchor = (right + 5, "start") if wins else (left - 5, "end")
        add("text", "ratio", figure, x=x, y=y + 14, text_anchor=anchor)
        add("text", "note peer", bar.peer, x=PEERS, y=y + 14)
    for row, (setting, mark) in enumerate(marks.items(), 1):
        add("text", "note", f"{mark.strip()} {setting}", x=MARGIN, y=bottom + ROW * row + 4)
    ElementTree.indent(svg)
    return ElementTree.tostring(svg).decode()  # ASCII, whatever the terminal's encoding
