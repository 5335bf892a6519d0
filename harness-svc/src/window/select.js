// A drop-down list opens in a window of the browser's own, which a screencast does not show. With
// this appearance it opens inside the page. It is applied only to a list that is being used.
(() => {
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(`
    select:focus, select:focus-within, select:active, select:open, ::picker(select) {
      appearance: base-select !important;
    }
    ::picker(select) { max-height: 60vh; }`);
  const adopt = (event) => {
    const list = event.composedPath().find((node) => node instanceof HTMLSelectElement);
    if (!list || list.multiple || list.size > 1) return;
    const { adoptedStyleSheets } = list.getRootNode();
    if (!adoptedStyleSheets.includes(sheet)) adoptedStyleSheets.push(sheet);
  };
  for (const type of ["pointerdown", "focusin"]) addEventListener(type, adopt, true);
})();
