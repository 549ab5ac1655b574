#!/usr/bin/env python3
"""Draw docs/speed.svg from the H100 table of docs/performance.md, where the figures stand."""

from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
MODEL = "llama-8b Q4_K_M"
TESTS = ["decode", "decode at depth 16,384", "8 streams", "32 streams", "prompt of 512", "prompt of 4,096"]
WIDTH, LEFT, TOP, ROW = 760, 190, 62, 46
PEER_BAR = 120  # pixels; each pair is drawn relative to llama.cpp


def figures() -> dict[str, tuple[str, str]]:
    """Wayra's and llama.cpp's tokens a second in each test of the model."""
    rows = [[cell.strip() for cell in line.split("|")] for line in (DOCS / "performance.md").read_text().splitlines()]
    return {row[2]: (row[3], row[4]) for row in rows if len(row) > 5 and row[1] == MODEL}


def text(x: float, y: float, words: str, extra: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {extra}>{escape(words)}</text>'


def bar(y: int, length: float, colour: str, label: str) -> str:
    box = f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="16" rx="2" fill="{colour}"/>'
    return box + text(LEFT + length + 6, y + 13, label)


def main() -> None:
    found = figures()
    height = TOP + ROW * len(TESTS) + 4
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        f'<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>',
        text(16, 26, f"{MODEL} on one H100, in tokens a second", 'font-size="16" font-weight="bold"'),
        text(16, 45, "Wayra in blue, llama.cpp in grey; random weights", 'fill="#666"'),
    ]
    for index, test in enumerate(TESTS):
        ours, peer = found[test]
        ratio = float(ours.replace(",", "")) / float(peer.replace(",", ""))
        y = TOP + index * ROW
        parts.append(text(LEFT - 10, y + 22, test, 'text-anchor="end"'))
        parts.append(bar(y, ratio * PEER_BAR, "#1f6fd0", f"{ours} ({ratio:.1f}x)"))
        parts.append(bar(y + 18, PEER_BAR, "#b4b9c0", peer))
    (DOCS / "speed.svg").write_text("\n".join([*parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
