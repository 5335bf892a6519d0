// Runs in the login window's page, on its canvas. Both times are on the page's own clock.
(canvas) => {
  addEventListener("keydown", (event) => (window.pressedAt = event.timeStamp), { capture: true });

  const pixel = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const colourShown = () => {
    pixel.drawImage(canvas, canvas.width >> 1, canvas.height >> 1, 1, 1, 0, 0, 1, 1);
    const [red, , blue] = pixel.getImageData(0, 0, 1, 1).data;
    return red - blue > 128 ? "red" : blue - red > 128 ? "blue" : "neither";
  };

  // Resolves with the time at which the first frame of this colour was drawn.
  window.frameOf = (colour) => new Promise((resolve, reject) => {
    const look = () => {
      const drawnAt = performance.now();
      if (colourShown() !== colour) return;
      observer.disconnect();
      resolve(drawnAt);
    };
    const observer = new MutationObserver(look);
    observer.observe(canvas, { attributeFilter: ["data-frames"] });
    setTimeout(() => reject(new Error(`the screen did not turn ${colour}`)), 60_000);
    look();
  });
}
