"""The page's look, and its one script."""

#: Okabe and Ito's colours, which colour-blind readers can tell apart, and then four more.
COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00",
    "#6a3d9a", "#8c6d31", "#b5b818", "#333333",
)  # fmt: skip

STYLE = """
:root { --ink: #1c2430; --soft: #5b6675; --line: #dde2e8; --tint: #f4f6f9;
  --helped: #00785a; --hurt: #c2410c; --same: #0072b2; --unknown: #8792a1; }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: #fff;
  max-width: 60rem; margin: 0 auto; padding: 1.5rem 1.25rem 4rem; overflow-wrap: anywhere; }
h1 { font-size: 1.7rem; line-height: 1.25; margin: .2rem 0 .8rem; }
h2 { font-size: 1.2rem; margin: 2.4rem 0 .5rem; padding-top: 1rem;
  border-top: 1px solid var(--line); }
h3 { font-size: 1rem; margin: 1.4rem 0 .3rem; }
p { margin: .45rem 0; max-width: 48rem; }
header p { font-size: 1.05rem; }
.note, header .note, figcaption { color: var(--soft); font-size: .87rem; }
.wide { overflow-x: auto; margin: .6rem 0; }
.long { max-height: 26rem; overflow: auto; border: 1px solid var(--line); margin: .4rem 0 .8rem;
  content-visibility: auto; contain-intrinsic-size: auto 26rem; }
.long table { width: 100%; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .28rem .7rem; text-align: right; white-space: nowrap;
  border-bottom: 1px solid var(--line); }
th { font-size: .85rem; color: var(--soft); background: #fff; position: sticky; top: 0; }
.w { text-align: left; white-space: normal; overflow-wrap: break-word; max-width: 38rem; }
.chosen { background: var(--tint); font-weight: 600; }
input { font: inherit; padding: .25rem .5rem; margin-top: .5rem;
  border: 1px solid var(--unknown); border-radius: 4px; }
summary { cursor: pointer; color: var(--same); margin: .5rem 0; }
figure { margin: .8rem 0; }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(17rem, 1fr));
  gap: 0 1.2rem; }
.pair { display: flex; flex-wrap: wrap; gap: 0 2rem; }
svg { max-width: 100%; height: auto; vertical-align: middle; }
td svg { max-width: none; }
svg text { font-size: 12px; fill: var(--soft); }
svg .name { fill: var(--ink); font-size: 13px;
  paint-order: stroke; stroke: #fff; stroke-width: 3px; }
.grid { stroke: var(--line); }
.zero { stroke: var(--soft); }
.helped { color: var(--helped); } .hurt { color: var(--hurt); }
.same { color: var(--same); } .unknown { color: var(--unknown); }
span.unknown { color: var(--soft); }
.key { margin-right: 1rem; white-space: nowrap; }
li { margin: .3rem 0; max-width: 48rem; }
@media print { .long { max-height: none; content-visibility: visible; } input { display: none; } }
"""

SCRIPT = """
addEventListener("input", ({target}) => {
  const wanted = target.value.toLowerCase();
  for (const row of target.parentNode.querySelectorAll("tbody tr"))
    row.hidden = !row.textContent.toLowerCase().includes(wanted);
});
"""
