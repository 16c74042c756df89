"""The colours of the report and its figures, the page's style sheet, and its one script."""

from strategies.selection.comparison.maths import HELPED, HURT, SAME, UNCONVERGED, UNKNOWN

#: Okabe and Ito's colours, which colour-blind readers can tell apart, and then four more.
COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00",
    "#6a3d9a", "#8c6d31", "#b5b818", "#333333",
)  # fmt: skip
INK, SOFT, GREY, LINE = "#1c2430", "#5b6675", "#aab2bd", "#dde2e8"
VERDICT_COLOURS = {
    HELPED: "#00785a",
    HURT: "#c2410c",
    SAME: "#0072b2",
    UNKNOWN: "#6b7685",
    UNCONVERGED: "#6b7685",
}

#: The page defines the variables from the colours above.
CSS = """
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: #fff;
  max-width: 60rem; margin: 0 auto; padding: 1.5rem 1.25rem 4rem; overflow-wrap: anywhere; }
h1 { font-size: 1.7rem; line-height: 1.25; margin: .2rem 0 .8rem; }
h2 { font-size: 1.2rem; margin: 2.4rem 0 .5rem; padding-top: 1rem;
  border-top: 1px solid var(--line); }
h3 { font-size: 1rem; margin: 1.4rem 0 .3rem; }
p, li { margin: .45rem 0; max-width: 48rem; }
header p { font-size: 1.05rem; }
.note, header .note { color: var(--soft); font-size: .87rem; }
summary { cursor: pointer; color: #0072b2; margin: .5rem 0; }
input { font: inherit; padding: .25rem .5rem; margin-top: .5rem;
  border: 1px solid var(--soft); border-radius: 4px; }

.wide { overflow-x: auto; margin: .6rem 0; }
.long { max-height: 26rem; overflow: auto; border: 1px solid var(--line); margin: .4rem 0 .8rem;
  content-visibility: auto; contain-intrinsic-size: auto 26rem; }
.long table { width: 100%; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .28rem .7rem; text-align: right; white-space: nowrap;
  border-bottom: 1px solid var(--line); }
th { font-size: .85rem; color: var(--soft); background: #fff; position: sticky; top: 0; }
.text-1 tr > :nth-child(1), .text-2 tr > :nth-child(-n+2), .text-3 tr > :nth-child(-n+3) {
  text-align: left; white-space: normal; overflow-wrap: break-word; max-width: 38rem; }
.chosen { background: #f4f6f9; font-weight: 600; }

figure { margin: .6rem 0; }
svg { max-width: 100%; height: auto; }
.row { display: flex; flex-wrap: wrap; gap: 0 .9rem; align-items: start; }
.row > * { max-width: 100%; }
@media print { .long { max-height: none; content-visibility: visible; } input { display: none; } }
"""

#: Filters a long table by what is typed above it.
SCRIPT = """
addEventListener("input", ({target}) => {
  const wanted = target.value.toLowerCase();
  for (const row of target.parentNode.querySelectorAll("tbody tr"))
    row.hidden = !row.textContent.toLowerCase().includes(wanted);
});
"""
