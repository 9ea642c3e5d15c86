// The picture of the graph. Its elements have the keys that steps name as their ids.

const SVG = "http://www.w3.org/2000/svg";
const LEGIBLE = 0.7;

function svgElement(tag, attributes, ...children) {
  const element = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

class GraphPane {
  /** `onPick` gets the key of a node that was clicked. */
  constructor(onPick) {
    this.canvas = h("div.scroll.canvas", { onclick: (event) => onPick(event.target.closest(".node, .cluster")?.id) });
    this.folder = h("button", { onclick: () => this.showView((this.view + 1) % this.views.length), hidden: "" });
    const zoom = (label, text, factor) =>
      h("button", { onclick: () => this.zoomTo(factor && this.scale * factor), "aria-label": label }, text);
    const controls = [this.folder, zoom("Zoom out", "−", 0.8), zoom("Zoom in", "+", 1.25), zoom("Fit", "Fit", 0)];
    this.element = pane("graph", "Graph", controls, this.canvas);
    this.pictures = new Map();
    this.clear();
    new ResizeObserver(() => this.zoomTo(this.chosenScale)).observe(this.element);
  }

  clear() {
    this.visitsByGraph = new Map();
    this.openSteps = [];
    this.marks = new Map();
    if (this.svg) this.showView(this.view);
  }

  /** Show one version of the graph. Its `pictures` need to be given only once. */
  showGraph(graph, pictures) {
    if (pictures) this.pictures.set(graph, pictures);
    if (graph === this.graph || !this.pictures.has(graph)) return;
    const { views, first } = this.pictures.get(graph);
    this.graph = graph;
    this.views = views;
    this.folder.hidden = views.length < 2;
    this.showView(first);
  }

  /** What the steps that ran on the version on show have passed, by key. */
  get visits() {
    return this.visitsOn(this.graph);
  }

  visitsOn(graph) {
    if (!this.visitsByGraph.has(graph)) this.visitsByGraph.set(graph, new Map());
    return this.visitsByGraph.get(graph);
  }

  showView(index) {
    this.view = index;
    this.folder.textContent = index === this.views.length - 1 ? "Fold" : "Unfold";
    this.svg = new DOMParser().parseFromString(this.views[index], "image/svg+xml").documentElement;
    this.canvas.replaceChildren(this.svg);
    this.element.classList.toggle("wide", this.svg.viewBox.baseVal.width > 600);
    this.badges = new Map();
    this.zoomTo(null);
    this.paint([...this.visits.keys()]);
    for (const [name, keys] of this.marks) this.mark(name, keys);
    this.reveal();
  }

  /** 0 fits the whole picture. null does too if that is legible; otherwise it fits the width, and the rest scrolls. */
  zoomTo(scale) {
    if (!this.svg) return;
    const { width, height } = this.svg.viewBox.baseVal;
    const across = (this.canvas.offsetWidth - 24) / width;
    const whole = Math.min(across, (this.canvas.offsetHeight - 24) / height, 1.45);
    const legible = whole >= LEGIBLE ? whole : Math.max(LEGIBLE, Math.min(across, 1.1));
    this.chosenScale = scale;
    this.scale = Math.max(0.005, scale === null ? legible : scale || whole);
    this.svg.setAttribute("width", width * this.scale);
    this.svg.setAttribute("height", height * this.scale);
    this.reveal();
  }

  find(keys) {
    return keys.map((key) => this.svg?.getElementById(key)).filter(Boolean);
  }

  /** Count these steps into the way that the run has come. `openSteps` take the place of those that were given before. */
  walk(steps, openSteps) {
    const touched = new Set();
    for (const step of this.openSteps) this.count(step, -1, touched);
    for (const step of [...steps, ...openSteps]) this.count(step, 1, touched);
    this.openSteps = openSteps;
    this.paint([...touched]);
  }

  count(step, sign, touched) {
    const visits = this.visitsOn(step.graph);
    if (step.pictures) this.pictures.set(step.graph, step.pictures);
    const visit = (key) => {
      if (!visits.has(key)) visits.set(key, { times: 0, seconds: 0 });
      if (step.graph === this.graph) touched.add(key);
      return visits.get(key);
    };
    for (const key of [...(step.passed ?? []), ...(step.around ?? [])]) visit(key);
    for (const [key, seconds] of Object.entries(step.ran ?? {})) {
      visit(key).times += sign;
      visit(key).seconds += sign * seconds;
    }
  }

  paint(keys) {
    const elements = this.find(keys);
    // All are measured before any is changed, or the browser would lay the picture out again for each.
    const counted = elements.filter((element) => this.visits.get(element.id).times);
    const boxes = counted.map((element) => element.firstElementChild.getBBox());
    this.canvas.classList.toggle("walked", this.visits.size > 0);
    for (const element of elements) element.classList.add("seen");
    counted.forEach((element, at) => this.badge(element.id, boxes[at]));
  }

  badge(key, box) {
    const { times, seconds } = this.visits.get(key);
    const text = seconds < 0.001 ? `${times}×` : `${times}× · ${duration(seconds)}`;
    const width = text.length * 3.7 + 8;
    const badge = svgElement(
      "g",
      { class: "badge", transform: `translate(${box.x + box.width + width / 2 - Math.min(18, width - 4)} ${box.y})` },
      svgElement("rect", { x: -width / 2, y: -6, width, height: 12, rx: 6 }),
      svgElement("text", { y: 2.7 }, text),
    );
    this.badges.get(key)?.remove();
    this.badges.set(key, badge);
    this.svg.firstElementChild.append(badge);
  }

  /** Give the class `name` to these keys, and to no others. */
  mark(name, keys) {
    for (const element of this.find(this.marks.get(name) ?? [])) element.classList.remove(name);
    for (const element of this.find(keys)) element.classList.add(name);
    this.marks.set(name, keys);
  }

  /** Scroll the first lit node into the middle, unless it can be seen already. */
  reveal() {
    const node = this.find(this.marks.get("lit") ?? []).find((element) => element.matches(".node"));
    if (!node) return;
    const [box, frame] = [node.getBoundingClientRect(), this.canvas.getBoundingClientRect()];
    if (box.top >= frame.top && box.bottom <= frame.bottom && box.left >= frame.left && box.right <= frame.right)
      return;
    const middle = (rect) => [rect.left + rect.width / 2, rect.top + rect.height / 2];
    this.canvas.scrollBy(...middle(box).map((at, axis) => at - middle(frame)[axis]));
  }
}
