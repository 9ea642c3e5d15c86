// The report: the viewer, over data that came with the page.

const { pictures, steps, run } = pageData();
const viewer = new Viewer();
const hint = h("span.muted.cut", "↑ ↓ to step");
document.body.append(
  h("header.bar.line", h("span.brand", "stepgraph"), viewer.heading, hint, themeButton()),
  h("main.report", viewer.panes),
);
viewer.graph.setPictures(pictures);
viewer.update(steps, run);
