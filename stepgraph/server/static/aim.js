// A click answers only the card that was aimed at.
//
// Cards keep their place when they are answered, so most never move. One that does come under a resting pointer takes
// no clicks for a moment, and the second click of a double-click never counts.

const HOLD_MS = 1000;

class Aim {
  constructor() {
    this.point = null;
    this.card = null;
    this.isTouch = false;
    for (const type of ["pointermove", "pointerdown"]) addEventListener(type, (event) => this.onPointer(event), true);
    // Scrolling is the reader's own way to aim.
    addEventListener("scroll", () => (this.card = this.cardUnderPointer()), true);
    addEventListener("click", (event) => this.onClick(event), true);
    new MutationObserver((changes) => this.onChange(changes)).observe(document.body, {
      childList: true,
      subtree: true,
    });
  }

  cardUnderPointer() {
    return this.point && document.elementFromPoint(...this.point)?.closest(".answerable");
  }

  onPointer(event) {
    this.point = [event.clientX, event.clientY];
    this.isTouch = event.pointerType === "touch";
    this.card = event.target.closest?.(".answerable");
  }

  onChange(changes) {
    const card = this.cardUnderPointer();
    if (card && card !== this.card) this.hold(card);
    this.card = card;
    if (!this.isTouch) return;
    // Where a finger is about to land is not known, so every new card waits.
    const added = changes.flatMap((change) => [...change.addedNodes]);
    for (const node of added.filter((each) => each.matches?.(".answerable"))) this.hold(node);
  }

  hold(card) {
    const buttons = card.querySelectorAll("button");
    for (const button of buttons) button.ariaDisabled = "true";
    clearTimeout(card.holding);
    card.holding = setTimeout(() => buttons.forEach((button) => (button.ariaDisabled = null)), HOLD_MS);
  }

  onClick(event) {
    const button = event.target.closest?.(".answerable button");
    if (!button || (event.detail < 2 && button.ariaDisabled !== "true")) return;
    event.stopPropagation();
    event.preventDefault();
  }
}
