// The report: the viewer, over data that came with the page.

const { steps, run } = pageData();
const viewer = new Viewer();
const hint = h("span.muted.cut.hint", "↑ ↓ to step");
document.body.append(
  h("header.bar.line", h("span.brand", "stepgraph"), viewer.heading, hint, themeButton()),
  h("main.report", viewer.panes),
);
viewer.update(steps, run);
