// Every piece of text that is cut off, or that lies on another. Returns a description of each.
() => {
  const SLACK = 1.5; // Pixels.
  const pieces = [];
  const walker = document.createTreeWalker(document.querySelector("main").parentElement, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode, element = node.parentElement;
    if (!node.data.trim() || element.closest("script, style, noscript, #js-plotly-tester")) continue;
    if (!element.checkVisibility({ opacityProperty: true, visibilityProperty: true })) continue;
    const range = document.createRange();
    range.selectNodeContents(node);
    const frame = (element.closest(".plot, td, th, figure") ?? document.body).getBoundingClientRect();
    const scroller = (element.closest(".scroll") ?? document.documentElement).getBoundingClientRect();
    for (const box of range.getClientRects()) {
      // A text's box includes the space above and below its letters, in which lines may meet.
      const inset = 0.15 * Math.min(box.height, box.width);
      const [left, right, top, bottom] = [box.left, box.right, box.top + inset, box.bottom - inset];
      pieces.push({ text: node.data.trim().slice(0, 40), node, frame, scroller, left, right, top, bottom });
    }
  }
  const problems = [];
  pieces.sort((a, b) => a.top - b.top);
  pieces.forEach((piece, index) => {
    const { frame, scroller } = piece;
    const outside = Math.max(
      Math.max(frame.left, scroller.left, 0) - piece.left,
      piece.right - Math.min(frame.right, scroller.right, innerWidth),
      frame.top - piece.top,
      piece.bottom - frame.bottom,
    );
    if (outside > SLACK) problems.push(`clipped: ${piece.text}`);
    for (let at = index + 1; at < pieces.length && pieces[at].top < piece.bottom - SLACK; at++) {
      const other = pieces[at];
      const shared = Math.min(piece.right, other.right) - Math.max(piece.left, other.left);
      if (other.node !== piece.node && shared > SLACK) problems.push(`overlap: ${piece.text} | ${other.text}`);
    }
  });
  return problems;
}
