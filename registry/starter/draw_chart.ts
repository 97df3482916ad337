// Draws a chart, and saves it as a PNG under out/, from where it is delivered with the answer.
import { initWasm, Resvg } from "npm:@resvg/resvg-wasm@2";
import bidiFactory from "npm:bidi-js@1";
import { scaleBand, scaleLinear } from "npm:d3-scale@4";
import * as fontkit from "npm:fontkit@2";

type Series = { name?: string; values: (number | null)[] };
type Anchor = "start" | "middle" | "end";

const { kind = "bar", file = "chart" } = args;
const series: Series[] = args.series.map(({ name, values }: Series) => {
  return { name, values: values.map((value) => value === null ? null : Number(value)) };
});
// The Okabe-Ito palette, which colour-blind readers can tell apart, and then paler tints for a pie's further slices.
const COLOURS = [
  ...["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#000000"],
  ...["#99c7e0", "#f5d999", "#99d8c7", "#ebc9dc", "#7a5195", "#eebf99", "#8c8c3c", "#999999"],
];
const WIDTH = 900;
const HEIGHT = 520;
const FONT_SIZE = 13;
const TITLE_SIZE = 20;
const LABEL_WIDTH = 190;
const remarks: string[] = [];

// ---- Text. It is drawn as outlines, since resvg would garble Devanagari.

/** The fonts to try, in order, for what the usual one lacks. Kana and Hangul show which forms of Han are meant. */
const NOTO_FAMILIES = Object.entries({
  JP: /[\p{sc=Hiragana}\p{sc=Katakana}]/u,
  KR: /\p{sc=Hangul}/u,
  SC: /[\p{scx=Han}\uFF00-\uFFEF]/u,
  TC: /[\p{sc=Han}\p{sc=Bopomofo}]/u,
  Thai: /\p{sc=Thai}/u,
  Devanagari: /\p{sc=Devanagari}/u,
  Bengali: /\p{sc=Bengali}/u,
  Tamil: /\p{sc=Tamil}/u,
  Arabic: /\p{sc=Arabic}/u,
});
// A tool cannot read the machine's fonts, so this one comes from a package too.
const usualFont = await readFont(new URL(import.meta.resolve("npm:dejavu-fonts-ttf@2/ttf/DejaVuSans.ttf")));
const notoFonts: { script: RegExp; font: fontkit.Font }[] = [];
const bidi = bidiFactory();
const segmenter = new Intl.Segmenter();

async function readFont(path: URL | string) {
  return fontkit.create(await Deno.readFile(path));
}

function covers(font: fontkit.Font, text: string): boolean {
  return [...text.replace(/\p{Cf}/gu, "")].every((character) => font.hasGlyphForCodePoint(character.codePointAt(0)));
}

function oneLine(given: string | number): string {
  const words = String(given).normalize("NFC").replace(/[\p{Cc}\s]+/gu, " ").replace(/[\uFE0E\uFE0F]/g, "");
  return words.trim().slice(0, 500).toWellFormed();
}

/** Fetches the fonts that these texts need. Throws if any character would still be an empty box. */
async function loadFonts(texts: string[]): Promise<void> {
  let missing = [...new Set(texts.join(""))].filter((character) => !covers(usualFont, character));
  for (const [family, script] of NOTO_FAMILIES) {
    if (!missing.some((character) => script.test(character))) continue;
    const font = await readFont(await tools.call("font.file", { family }));
    notoFonts.push({ script, font });
    missing = missing.filter((character) => !covers(font, character));
  }
  if (!missing.length) return;
  throw new Error(
    `Cannot draw "${texts.find((text) => text.includes(missing[0]))!.slice(0, 60)}": the font has no ` +
      `${missing.slice(0, 10).join(" ")}. No chart was saved. Leave those out, or romanise the text and say so.`,
  );
}

/** The letters of one script join up only within one font. */
function fontFor(letter: string) {
  const able = notoFonts.filter(({ font }) => covers(font, letter));
  if (covers(usualFont, letter) && !able.some(({ script }) => script.test(letter))) return usualFont;
  return able[0]?.font ?? usualFont;
}

/** Cuts the words into runs of one font and direction, from left to right. */
function runsOf(words: string) {
  const embedding = bidi.getEmbeddingLevels(words);
  const runs: { font: fontkit.Font; level: number; start: number; text: string }[] = [];
  for (const { segment, index } of segmenter.segment(words)) {
    const [font, level, last] = [fontFor(segment), embedding.levels[index], runs.at(-1)];
    const text = level % 2 && bidi.getMirroredCharacter(segment) || segment;
    if (last?.font === font && last.level === level) last.text += text;
    else runs.push({ font, level, start: index, text });
  }
  const order: number[] = bidi.getReorderedIndices(words, embedding);
  return runs.sort((a, b) => order.indexOf(a.start) - order.indexOf(b.start));
}

/** Places each glyph, in units of the font's size. */
function shape(words: string) {
  const placed: { glyph: fontkit.Glyph; x: number; y: number; scale: number }[] = [];
  let width = 0;
  for (const { font, level, text } of runsOf(words)) {
    const scale = 1 / font.unitsPerEm;
    const script = /\p{sc=Devanagari}/u.test(text) ? "dev2" : undefined;
    const { glyphs, positions } = font.layout(text, [], script, undefined, level % 2 ? "rtl" : "ltr");
    glyphs.forEach((glyph: fontkit.Glyph, index: number) => {
      const { xOffset, yOffset, xAdvance } = positions[index];
      placed.push({ glyph, x: width + xOffset * scale, y: yOffset * scale, scale });
      width += xAdvance * scale;
    });
  }
  return { placed, width };
}

function widthOf(words: string, size = FONT_SIZE): number {
  return shape(words).width * size;
}

function widest(texts: string[]): number {
  return texts.reduce((most, words) => Math.max(most, widthOf(words)), 0);
}

/** Returns the words, cut to the width. */
function fit(words: string, width: number, size = FONT_SIZE): string {
  const whole = widthOf(words, size);
  if (whole <= width) return words;
  const letters = Array.from(segmenter.segment(words), ({ segment }) => segment);
  let count = Math.ceil(letters.length * width / whole);
  const cut = () => `${letters.slice(0, count).join("")}…`;
  while (count && widthOf(cut(), size) > width) count--;
  if (!remarks.length) remarks.push(`Some text was cut to fit, such as "${cut()}".`);
  return cut();
}

function text(words: string, atX: number, atY: number, anchor: Anchor, { size = FONT_SIZE, angle = 0 } = {}): string {
  const { placed, width } = shape(words);
  const shift = { start: 0, middle: width / 2, end: width }[anchor];
  const outlines = placed.map(({ glyph, x, y, scale }) => {
    return `<path transform="translate(${x - shift} ${y}) scale(${scale})" d="${glyph.path.toSVG()}"/>`;
  });
  return `<g transform="translate(${atX} ${atY}) rotate(${angle}) scale(${size} ${-size})">${outlines.join("")}</g>`;
}

// ---- The data

const labels: string[] = args.labels.map(oneLine);
const hasLegend = series.length > 1;
const names = hasLegend ? series.map(({ name }, index) => oneLine(name ?? `Series ${index + 1}`)) : [];
// A lone series has no legend, so its name goes on the axis.
const yLabel = oneLine(args.y_label ?? (hasLegend ? "" : series[0].name ?? ""));
const xLabel = oneLine(args.x_label ?? "");
const title = oneLine(args.title ?? "");
const top = title ? 64 : 28;

for (const { name = "The series", values } of series) {
  if (values.length !== labels.length) {
    throw new Error(`${name} has ${values.length} values for ${labels.length} labels. Use null for a gap.`);
  }
}
const numbers = series.flatMap(({ values }) => values).filter((value) => value !== null);
if (!numbers.length) throw new Error("There are no values to draw.");

function legend(entries: string[], atX: number, atY: number): string[] {
  return entries.map((entry, order) => {
    const swatch = `<rect x="${atX}" y="${atY + order * 24}" width="12" height="12" fill="${COLOURS[order]}"/>`;
    return swatch + text(entry, atX + 18, atY + order * 24 + 11, "start");
  });
}

// ---- A pie

function pie(): string[] {
  const values = series[0].values.map((value) => value ?? 0);
  const whole = values.reduce((sum, value) => sum + value);
  if (hasLegend) throw new Error("A pie shows one series. Draw one for each, or use the kind stacked.");
  if (!whole || values.some((value) => value < 0)) throw new Error("A pie needs shares above zero. Use the kind bar.");
  if (values.length > COLOURS.length) {
    throw new Error(`A pie has ${COLOURS.length} slices at most. Add up the smallest as one, or use the kind bar.`);
  }
  const radius = (HEIGHT - top - 30) / 2;
  const [centreX, centreY] = [290, top + radius];
  const rim = (share: number) => {
    return `${centreX + radius * Math.sin(2 * Math.PI * share)} ${centreY - radius * Math.cos(2 * Math.PI * share)}`;
  };
  let before = 0;
  const slices = values.map((value, order) => {
    const [from, to] = [before / whole, (before += value) / whole];
    // Two arcs, since one cannot be a whole circle.
    const arcs = [(from + to) / 2, to].map((share) => `A${radius} ${radius} 0 0 1 ${rim(share)}`).join("");
    return `<path d="M${centreX} ${centreY}L${rim(from)}${arcs}z" fill="${COLOURS[order]}" stroke="white"/>`;
  });
  const shares = values.map((value) => `${(100 * value / whole).toFixed(1)}%`);
  const entries = labels.map((label) => fit(label, 250));
  const legendTop = centreY - 12 * entries.length;
  const sharesEnd = 560 + widest(entries) + 76;
  return [
    ...slices,
    ...legend(entries, 560, legendTop),
    ...shares.map((share, order) => text(share, sharesEnd, legendTop + order * 24 + 11, "end")),
    text(fit(yLabel, 310), 560, legendTop - 14, "start"),
  ];
}

// ---- Charts with axes

/** Returns where each bar starts and ends. A stack grows away from zero on either side. */
function barSpans(): [number, number][][] {
  const [above, below] = [labels.map(() => 0), labels.map(() => 0)];
  return series.map(({ values }) => {
    return values.map((value, index) => {
      if (kind !== "stacked") return [0, value ?? 0];
      const ends = (value ?? 0) < 0 ? below : above;
      return [ends[index], ends[index] += value ?? 0];
    });
  });
}

function linearAxis(values: number[]) {
  let [low, high] = [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
  if (low === high) [low, high] = [Math.min(0, low), low < 0 ? 0 : high || 1];
  const scale = scaleLinear().domain([low, high]).nice(6);
  return { scale, ticks: scale.ticks(6) as number[], format: scale.tickFormat(6) };
}

/** Each kind of x axis says how wide its labels are, and is then laid out between two edges. */
function categoryAxis(room: number) {
  const fitted = labels.map((label) => fit(label, LABEL_WIDTH));
  const width = widest(fitted);
  const isSlanted = width + 10 > room / labels.length;
  const scale = scaleBand().domain(labels.keys()).padding(0.2);
  const at = (index: number) => scale(index) + scale.bandwidth() / 2;

  function draw(bottom: number): string[] {
    if (!isSlanted) return fitted.map((label, index) => text(label, at(index), bottom + 22, "middle"));
    const every = Math.ceil(22 / scale.step());
    if (every > 1) remarks.push(`There is room for only one label in ${every}.`);
    return fitted.map((label, index) =>
      index % every ? "" : text(label, at(index), bottom + 16, "end", { angle: -40 })
    );
  }
  return { scale, at, draw, overhang: isSlanted ? width * 0.8 : 0, height: isSlanted ? width * 0.65 + 36 : 44 };
}

function numberAxis() {
  const stray = labels.find((label) => !label || !Number.isFinite(Number(label)));
  if (stray !== undefined) throw new Error(`A scatter chart's labels are its x values, and "${stray}" is no number.`);
  const { scale, ticks, format } = linearAxis(labels.map(Number));
  const areYears = labels.every((label) => /^(19|20)\d\d$/.test(label));

  function draw(bottom: number): string[] {
    return ticks.filter((tick) => !areYears || Number.isInteger(tick)).map((tick) => {
      const line = `<path d="M${scale(tick)} ${top}V${bottom}" stroke="#e4e4e4"/>`;
      return line + text(areYears ? String(tick) : format(tick), scale(tick), bottom + 22, "middle");
    });
  }
  return { scale, at: (index: number) => scale(Number(labels[index])), draw, overhang: 0, height: 44 };
}

function chartWithAxes(): string[] {
  // A bar's length is its value, so bars start at zero. Points may use just the range of their data.
  const spans = kind === "bar" || kind === "stacked" ? barSpans() : undefined;
  const { scale: y, ticks, format } = linearAxis(spans?.flat(2) ?? numbers);
  const entries = names.map((name) => fit(name, LABEL_WIDTH));
  const right = WIDTH - (hasLegend ? widest(entries) + 60 : 40);
  const margin = widest(ticks.map(format)) + (yLabel ? 56 : 30);
  const x = kind === "scatter" ? numberAxis() : categoryAxis(right - margin);
  const left = Math.max(margin, x.overhang);
  const bottom = HEIGHT - x.height - (xLabel ? 22 : 0);
  x.scale.range([left, right]);
  y.range([bottom, top]);

  function gridLine(tick: number): string {
    const line = `<path d="M${left} ${y(tick)}H${right}" stroke="${tick ? "#e4e4e4" : "#777"}"/>`;
    return line + text(format(tick), left - 8, y(tick) + 4, "end");
  }

  function bars(_: Series, order: number): string {
    const [width, place] = kind === "stacked" ? [x.scale.bandwidth(), 0] : [x.scale.bandwidth() / series.length, order];
    const shapes = spans![order].map(([from, to], index) => {
      return `<path d="M${x.scale(index) + place * width} ${y(from)}V${y(to)}h${width}V${y(from)}z"/>`;
    });
    return `<g fill="${COLOURS[order]}">${shapes.join("")}</g>`;
  }

  function points({ values }: Series, order: number): string {
    const radius = kind === "scatter" ? 4 : Math.min(3.5, x.scale.step() / 3);
    let steps = "";
    let dots = "";
    for (const [index, value] of values.entries()) {
      if (value === null) continue;
      const followsGap = index === 0 || values[index - 1] === null;
      steps += `${followsGap ? "M" : "L"}${x.at(index)} ${y(value)}`;
      dots += `<circle cx="${x.at(index)}" cy="${y(value)}" r="${radius}"/>`;
    }
    const line = kind === "line" ? `<path d="${steps}" fill="none" stroke="${COLOURS[order]}" stroke-width="2"/>` : "";
    return `${line}<g fill="${COLOURS[order]}">${dots}</g>`;
  }

  return [
    text(fit(yLabel, HEIGHT - 180), 26, (top + bottom) / 2, "middle", { angle: -90 }),
    text(fit(xLabel, right - left), (left + right) / 2, HEIGHT - 16, "middle"),
    ...x.draw(bottom),
    ...ticks.map(gridLine),
    ...series.map(spans ? bars : points),
    ...legend(entries, right + 20, top),
  ];
}

// ---- The picture

await loadFonts([title, yLabel, xLabel, ...labels, ...names]);
const heading = text(fit(title, WIDTH - 40, TITLE_SIZE), WIDTH / 2, 36, "middle", { size: TITLE_SIZE });
const parts = [heading, ...kind === "pie" ? pie() : chartWithAxes()].join("\n");
const svg = `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${HEIGHT}" fill="#222">${parts}</svg>`;

await initWasm(await Deno.readFile(new URL(import.meta.resolve("npm:@resvg/resvg-wasm@2/index_bg.wasm"))));
const picture = new Resvg(svg, { background: "white", fitTo: { mode: "zoom", value: 2 } }).render();
const name = file.replace(/\.png$/i, "").replace(/[^\p{L}\p{M}\p{N}_-]+/gu, "_") || "chart";
await Deno.writeFile(`out/${name}.png`, picture.asPng());

console.log([tools.isCalled ? `Saved out/${name}.png` : "Here is the chart.", ...remarks].join("\n"));
