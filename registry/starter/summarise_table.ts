// Describes a CSV or Excel table: its size, and each column's type and statistics.
import { Buffer } from "node:buffer";
import Papa from "npm:papaparse@5";
import readExcel from "npm:read-excel-file@9/node";

type Cell = string | number;
type Line = { number: number; cells: Cell[] };

const { path, sheet, header_row, decimal, date_order, encoding = "utf-8" } = args;
const MISSING = /^(|-|n\/?a|#n\/a|null|nan)$/i;
const MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?";
const NAMED_MONTH = new RegExp(`^(\\d\\d?[ -]${MONTH}|${MONTH} \\d\\d?),?[ -]\\d{4}$`, "i");
const notes: string[] = [];

async function readWorkbook(bytes: Uint8Array): Promise<unknown[][]> {
  const sheets = await readExcel(Buffer.from(bytes));
  const names = sheets.map((each) => each.sheet).join(", ");
  const longestFirst = sheets.toSorted((a, b) => b.data.length - a.data.length);
  const chosen = longestFirst.find((each) => !sheet || each.sheet === sheet);
  if (!chosen) throw new Error(`There is no sheet ${sheet}. The sheets are: ${names}.`);
  if (sheets.length > 1) notes.push(`This is sheet ${chosen.sheet}. Pass sheet for another of: ${names}.`);
  return chosen.data;
}

function readText(bytes: Uint8Array): string[][] {
  let text: string;
  try {
    text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
    if (text.includes("\0")) throw new TypeError();
  } catch {
    throw new Error(
      `${path} is not .xlsx or ${encoding} text. Pass encoding, such as windows-1252 or utf-16, or save it as .xlsx.`,
    );
  }
  text = text.replace(/\r\n?/g, "\n").replace(/^"?sep=."?\n/i, "\n");
  // Papa's own guess is misled by titles and decimal commas. The right delimiter gives the most rows of one width.
  const score = (delimiter: string) => {
    const rows = Papa.parse(text, { delimiter, preview: 100, skipEmptyLines: true }).data;
    const [width, count] = tally(rows.map((row: string[]) => row.length))[0] ?? [0, 0];
    return width > 1 ? count + width / 1000 : 0;
  };
  const delimiter = [",", "\t", ";", "|"].reduce((best, each) => score(each) > score(best) ? each : best);
  const { data, errors } = Papa.parse(text, { delimiter });
  if (errors.length) throw new Error(`Row ${errors[0].row + 1}: ${errors[0].message}.`);
  return data;
}

function tally<T>(values: T[]): [T, number][] {
  const counts = new Map<T, number>();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1]);
}

function clean(value: unknown): Cell {
  if (value instanceof Date) return value.toISOString().replace(/T00:00:00.000Z|.000Z/, "");
  return typeof value === "number" ? value : String(value ?? "").normalize("NFKC").replace(/\s+/g, " ").trim();
}

/** Leaves out titles above the header, and repeated headers and totals below it. */
function findTable(grid: unknown[][]): { header: Cell[]; lines: Line[] } {
  const filled = (line: Line) => line.cells.filter((cell) => cell !== "").length;
  const all = grid.map((row, index) => ({ number: index + 1, cells: row.map(clean) })).filter(filled);
  const width = Math.max(...all.slice(0, 50).map(filled));
  const top = all.findIndex((line) => header_row ? line.number === header_row : filled(line) > width / 2);
  if (top < 0) throw new Error(header_row ? `Row ${header_row} is empty.` : `${path} is empty.`);
  if (top > 0 && !header_row) notes.push(`Row ${all[top].number} is taken as the header. Pass header_row to change.`);
  const header = all[top].cells;
  const lines = all.slice(top + 1).filter((line, index, rest) => {
    const isTotal = index >= rest.length - 3 && /^(grand )?totals?:?$/i.test(String(line.cells.find(String)));
    if (isTotal) notes.push(`Row ${line.number} is a total, and is left out.`);
    if (line.cells.slice(header.length).some(String)) {
      throw new Error(`Row ${line.number} has more cells than the header. Check its quotes, or pass header_row.`);
    }
    return !isTotal && String(line.cells) !== String(header);
  });
  return { header, lines };
}

function toNumber(cell: Cell, mark: string): number {
  if (typeof cell === "number") return cell;
  const bare = cell.replace(/[\p{Sc}%]/gu, "").trim().replace("−", "-").replace(/^\((.*)\)$|^(.*)-$/, "-$1$2");
  const group = mark === "." ? "[, '’]" : "[. '’]";
  // A leading zero marks a code, such as a postcode.
  const whole = `0|[1-9]\\d*|[1-9]\\d{0,2}(${group}\\d{2,3})*${group}\\d{3}`;
  if (!/\d/.test(bare) || !new RegExp(`^[+-]? ?(${whole})?([${mark}]\\d+)?(e[+-]?\\d+)?$`, "i").test(bare)) return NaN;
  return Number(bare.replace(new RegExp(group, "g"), "").replace(mark, "."));
}

function toDate(cell: Cell, order: string): number {
  if (NAMED_MONTH.test(String(cell))) return Date.parse(`${cell} UTC`);
  const match = String(cell).match(/^(\d{4}|\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d?)(?:$|[T ]\d\d?:)/);
  if (!match || (match[1].length < 4 && match[3].length < 4)) return NaN;
  const [a, b, c] = match.slice(1).map(Number);
  const [year, month, day] = a > 31 ? [a, b, c] : order === "dmy" ? [c, b, a] : [c, a, b];
  const date = new Date(Date.UTC(year, month - 1, day));
  return date.getUTCMonth() === month - 1 ? date.getTime() : NaN;
}

/** The distinct ways to read every cell, each sorted. More than one means that the column is ambiguous. */
function readings(cells: Cell[], read: (cell: Cell, style: string) => number, styles: string[]): number[][] {
  const whole = styles.map((style) => cells.map((cell) => read(cell, style))).filter((all) => !all.some(isNaN));
  const distinct = whole.filter((all, index) => !index || String(all) !== String(whole[0]));
  return distinct.map((all) => all.sort((a, b) => a - b));
}

function statistics(sorted: number[]) {
  const round = (value: number) => Number(value.toPrecision(15));
  const sum = sorted.reduce((a, b) => a + b);
  const median = (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
  return {
    min: sorted[0],
    max: sorted.at(-1),
    mean: round(sum / sorted.length),
    median: round(median),
    sum: round(sum),
  };
}

function describe(cells: Cell[]) {
  if (!cells.length) return { type: "empty" };
  const numbers = readings(cells, toNumber, decimal ? [decimal] : [".", ","]);
  const dates = readings(cells, toDate, date_order ? [date_order] : ["dmy", "mdy"]);
  const example = cells.find((cell) => /[.,/-]/.test(String(cell)));
  if (numbers.length > 1) return { type: "number", ambiguous: `${example}: pass decimal as "." or ",".` };
  if (dates.length > 1) return { type: "date", ambiguous: `${example}: pass date_order as "dmy" or "mdy".` };
  if (numbers.length) return { type: "number", ...statistics(numbers[0]) };
  const day = (time: number) => new Date(time).toISOString().slice(0, 10);
  if (dates.length) return { type: "date", min: day(dates[0][0]), max: day(dates[0].at(-1)!) };
  const counts = tally(cells.map(String));
  const words = cells.filter((cell) => isNaN(toNumber(cell, ".")) && isNaN(toNumber(cell, ",")));
  const stray = words.length && words.length < cells.length / 2 ? { not_numbers: words.slice(0, 5) } : {};
  return { type: "text", distinct: counts.length, most_common: counts.slice(0, 5), ...stray };
}

const bytes = await Deno.readFile(path);
const isZip = bytes[0] === 0x50 && bytes[1] === 0x4b && bytes[2] === 3;
const { header, lines } = findTable(isZip ? await readWorkbook(bytes) : readText(bytes));
const columns = header.flatMap((name, index) => {
  const cells = lines.map((line) => line.cells[index] ?? "").filter((cell) => !MISSING.test(String(cell)));
  if (name === "" && !cells.length) return [];
  return { name: String(name) || `column ${index + 1}`, missing: lines.length - cells.length, ...describe(cells) };
});
console.log(JSON.stringify({ rows: lines.length, columns, notes }));
