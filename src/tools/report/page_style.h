// The style sheet and the script of the report page. No text from the user goes into them.
#pragma once

#include <string_view>

namespace fusee::report {

inline constexpr std::string_view kPageStyle = R"(
:root { color-scheme: light dark; --faint: #8883; --accent: #3b7dd8; }
body { font: 14px/1.45 system-ui, sans-serif; max-width: 1200px; margin: 0 auto; padding: 0 20px 40px; }
h1, p, summary { overflow-wrap: anywhere; }
h2 { margin-top: 32px; border-bottom: 1px solid var(--faint); }
nav a { margin-right: 14px; }
section > div, details > div { overflow-x: auto; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: 3px 8px; vertical-align: top; border-bottom: 1px solid var(--faint); }
#kernels td:nth-child(n+8), #fusions td:nth-child(n+7) { overflow-wrap: anywhere; min-width: 190px; }
#losses td:first-child { font-weight: 600; }
#losses td:first-child, #calls td:first-child, #losses th, #calls th, #kernels th, #fusions th { white-space: nowrap; }
summary { cursor: pointer; padding: 2px 0; }
details > :not(summary) { margin-left: 18px; }
pre { font-size: 12px; max-height: 480px; overflow: auto; padding: 8px; background: #8881; }
svg { width: 100%; max-width: 900px; font-size: 12px; fill: currentColor; }
.grid { stroke: var(--faint); }
.leader { stroke: var(--accent); stroke-width: .6; }
.point { font-size: 10px; }
.roof { stroke: currentColor; stroke-width: 1.5; }
.cache { stroke: #888; stroke-dasharray: 4 4; }
circle { fill: var(--accent); fill-opacity: .55; stroke: var(--accent); }
rect { fill: var(--accent); }
.lane { position: relative; margin-bottom: 8px; }
.lane div { position: absolute; height: 18px; font-size: 11px; line-height: 18px; text-indent: 3px; color: #111;
            overflow: hidden; white-space: nowrap; cursor: pointer; box-shadow: inset -.5px 0 #fff8; }
.key { padding: 1px 6px; color: #111; white-space: nowrap; }
.torch { background: #f3b88b; }
.fusee { background: #9cc3f5; }
.op { background: #cfdff5; }
.kernel { background: #9fd8a8; }
.pause { background: #ddd; }
.measurement { background: #d5b8f0; }
)";

inline constexpr std::string_view kPageScript = R"(
const flame = document.getElementById("flame");
let zoomed = null;
flame?.addEventListener("click", ({ target }) => {
  zoomed = target.title && target !== zoomed ? target : null;
  const inner = flame.firstElementChild;
  inner.style.width = zoomed ? Math.min(1e4 / parseFloat(zoomed.style.width), 1e6) + "%" : "";
  flame.scrollLeft = zoomed ? inner.offsetWidth * parseFloat(zoomed.style.left) / 100 : 0;
});
)";

}  // namespace fusee::report
