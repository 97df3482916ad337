// Draws a bar or line chart, and saves it as a PNG under out/, from where it is delivered with the answer.
import { initWasm, Resvg } from "npm:@resvg/resvg-wasm@2";
import { scaleBand, scaleLinear } from "npm:d3-scale@4";

type Series = { name?: string; values: (number | null)[] };

const { title = "", kind = "bar", y_label = "", file = "chart" } = args;
const labels: string[] = args.labels.map(String);
const series: Series[] = args.series;
// The Okabe-Ito palette, which colour-blind readers can tell apart.
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#000000"];
const [WIDTH, HEIGHT, LETTER] = [900, 520, 7.6];

for (const { name = "The series", values } of series) {
  if (values.length !== labels.length) {
    throw new Error(`${name} has ${values.length} values for ${labels.length} labels. Use null for a gap.`);
  }
}
const numbers = series.flatMap((each) => each.values).filter((value) => value !== null);
if (!numbers.length) throw new Error("There are no values to draw.");

const shorten = (words: string, most: number) => words.length > most ? `${words.slice(0, most - 1)}…` : words;
const names = labels.map((label) => shorten(label, 24));
const legend = series.length > 1 ? series.map((each, index) => shorten(each.name ?? `Series ${index + 1}`, 20)) : [];
const widest = (all: string[]) => Math.max(0, ...all.map((each) => each.length)) * LETTER;

// A bar's length is its value, so bars start at zero. A line may use just the range of its data.
const extent = kind === "bar" || new Set(numbers).size === 1 ? [0, ...numbers] : numbers;
const [low, high] = [Math.min(...extent), Math.max(...extent)];
const y = scaleLinear().domain([low, high === low ? 1 : high]).nice(6);
const ticks: number[] = y.ticks(6);
const format = y.tickFormat(6);

const right = WIDTH - (legend.length ? widest(legend) + 60 : 30);
const axis = widest(ticks.map(format)) + (y_label ? 56 : 30);
const isSlanted = widest(names) + 10 > (right - axis) / labels.length;
const left = isSlanted ? Math.max(axis, widest(names) * 0.8) : axis;
const [top, bottom] = [title ? 64 : 28, HEIGHT - (isSlanted ? widest(names) * 0.65 + 36 : 44)];
const x = scaleBand().domain(labels.keys()).range([left, right]).padding(0.2);
const middle = (index: number) => x(index) + x.bandwidth() / 2;
y.range([bottom, top]);

function text(words: string, atX: number, atY: number, anchor: string, more = ""): string {
  const escaped = words.replace(/\p{Cc}/gu, " ").replace(/[&<>]/g, (each) => `&#${each.charCodeAt(0)};`);
  return `<text x="${atX}" y="${atY}" text-anchor="${anchor}" ${more}>${escaped}</text>`;
}

function gridLine(tick: number): string {
  const line = `<path d="M${left} ${y(tick)}H${right}" stroke="${tick ? "#e4e4e4" : "#777"}"/>`;
  return line + text(format(tick), left - 8, y(tick) + 4, "end");
}

function category(name: string, index: number): string {
  if (!isSlanted) return text(name, middle(index), bottom + 22, "middle");
  if (index % Math.ceil(24 / x.step())) return "";
  return text(name, middle(index), bottom + 16, "end", `transform="rotate(-40 ${middle(index)} ${bottom + 16})"`);
}

function bars({ values }: Series, order: number): string[] {
  const width = x.bandwidth() / series.length;
  return values.map((value, index) =>
    value === null ? "" : `<path d="M${x(index) + order * width} ${y(0)}V${y(value)}h${width}V${y(0)}z"/>`
  );
}

function line({ values }: Series, order: number): string[] {
  const steps = values.map((value, index) =>
    value === null ? "" : `${values[index - 1] == null ? "M" : "L"}${middle(index)} ${y(value)}`
  );
  const dots = values.map((value, index) =>
    value === null ? "" : `<circle cx="${middle(index)}" cy="${y(value)}" r="${Math.min(3.5, x.step() / 3)}"/>`
  );
  return [`<path d="${steps.join("")}" fill="none" stroke="${COLOURS[order]}" stroke-width="2"/>`, ...dots];
}

const parts = [
  text(shorten(title, 75), WIDTH / 2, 36, "middle", 'font-size="20"'),
  text(shorten(y_label, 50), -(top + bottom) / 2, 26, "middle", 'transform="rotate(-90)"'),
  ...ticks.map(gridLine),
  ...names.map(category),
  ...series.map((each, order) =>
    `<g fill="${COLOURS[order]}">${(kind === "bar" ? bars : line)(each, order).join("")}</g>`
  ),
  ...legend.map((name, order) =>
    `<rect x="${right + 20}" y="${top + order * 24}" width="12" height="12" fill="${COLOURS[order]}"/>` +
    text(name, right + 38, top + order * 24 + 11, "start")
  ),
];
const svg = `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${HEIGHT}" font-size="13" fill="#222">
  ${parts.join("\n")}</svg>`;

// A tool cannot read the machine's fonts, so the font comes from a package too.
const font = await Deno.readFile(new URL(import.meta.resolve("npm:dejavu-fonts-ttf@2/ttf/DejaVuSans.ttf")));
await initWasm(await Deno.readFile(new URL(import.meta.resolve("npm:@resvg/resvg-wasm@2/index_bg.wasm"))));
const options = { background: "white", fitTo: { mode: "zoom", value: 2 }, font: { fontBuffers: [font] } };

const path = `out/${file.replace(/\.png$/i, "").replace(/[^\p{L}\p{N}_-]+/gu, "_")}.png`;
await Deno.writeFile(path, new Resvg(svg, options).render().asPng());
console.log(`Saved ${path}`);
