// What the charts share: a sharp canvas and the page's colours.

/** A cleared canvas to draw on in CSS pixels. Colours are named as the style sheet's variables. */
export class Chart {
  constructor(canvas) {
    this.style = getComputedStyle(document.documentElement);
    this.rem = parseFloat(this.style.fontSize);
    this.width = canvas.clientWidth;
    this.height = canvas.clientHeight;
    canvas.width = Math.round(this.width * devicePixelRatio);
    canvas.height = Math.round(this.height * devicePixelRatio);
    this.context = canvas.getContext("2d");
    this.context.scale(devicePixelRatio, devicePixelRatio);
    this.context.font = `${0.9 * this.rem}px ${this.style.fontFamily}`;
    this.context.textBaseline = "middle";
    this.colours = {};
  }

  use(colour, opacity = 1) {
    this.colours[colour] ??= this.style.getPropertyValue(`--${colour}`);
    this.context.fillStyle = this.context.strokeStyle = this.colours[colour];
    this.context.globalAlpha = opacity;
    return this.context;
  }

  box(colour, x, y, width, height, opacity = 1) {
    this.use(colour, opacity).fillRect(x, y, width, height);
  }

  line(colour, x0, y0, x1, y1, width = 1, dashes = []) {
    const context = this.use(colour);
    context.lineWidth = width;
    context.setLineDash(dashes);
    context.beginPath();
    context.moveTo(x0, y0);
    context.lineTo(x1, y1);
    context.stroke();
  }

  label(colour, text, x, y, align = "center") {
    this.context.textAlign = align;
    this.use(colour).fillText(text, x, y);
  }
}
