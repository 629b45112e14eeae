import { ask, el } from "./common.js";

const TILE = 512;

// A deep-zoom view with a scale bar. `show` resolves once the first tile is on screen.
export function zoomView() {
  const canvas = el("div", { className: "canvas" }), bar = el("div", { className: "scale" });
  let viewer, size, address;
  const button = (text, title, onclick) => el("button", { title, ariaLabel: title, onclick }, text);
  const by = factor => () => viewer.viewport.zoomBy(factor).applyConstraints();
  const tools = el("div", { className: "tools" },
    button("+", "Zoom in", by(2)), button("−", "Zoom out", by(0.5)), button("Fit", "Show it all", () => viewer.viewport.goHome()));

  function measure() {
    const perPixel = (size.mpp || 1) * size.width / (viewer.viewport.getZoom(true) * canvas.clientWidth);
    const power = 10 ** Math.floor(Math.log10(180 * perPixel));
    const length = power * [5, 2, 1].find(step => step * power <= 180 * perPixel);
    bar.style.width = `${length / perPixel}px`;
    bar.textContent = !size.mpp ? `${length} pixels` : length >= 1000 ? `${length / 1000} mm` : `${length} µm`;
  }

  function open(layer, bounds) {
    const top = Math.max(0, Math.ceil(Math.log2(Math.max(size.width, size.height) / TILE)));
    const getTileUrl = (level, x, y) => `tile/${address}/${layer}/${top - level}/${x}/${y}`;
    return new Promise((resolve, reject) => {
      viewer.addOnceHandler("open", () => { if (bounds) viewer.viewport.fitBounds(bounds, true); measure(); });
      viewer.addOnceHandler("tile-drawn", resolve);
      viewer.addOnceHandler("tile-load-failed", () => reject(new Error("Part of this image could not be read.")));
      viewer.open({ width: size.width, height: size.height, tileSize: TILE, minLevel: 0, maxLevel: top, getTileUrl });
    });
  }

  return {
    node: el("div", { className: "zoom" }, canvas, tools, bar),
    async show(space, number, layer = "plain") {
      viewer ??= OpenSeadragon({
        element: canvas, drawer: "canvas", showNavigationControl: false, maxZoomPixelRatio: 6, animationTime: 0.3,
        gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
      });
      viewer.close();
      viewer.removeAllHandlers("canvas-key");
      viewer.addHandler("canvas-key", event => { event.preventDefaultAction = /^\w$/.test(event.originalEvent.key); });
      address = `${space}/${number}`;
      size = await ask(`size/${address}`);
      for (const name of ["animation", "after-resize"]) { viewer.removeHandler(name, measure); viewer.addHandler(name, measure); }
      await open(layer);
    },
    layer: name => open(name, viewer.viewport.getBounds()),
    close: () => viewer?.destroy(),
  };
}
