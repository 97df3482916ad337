// Reads a CSV file or a workbook as a table of typed values, without its titles, footnotes and totals.
// What can be read two ways is never guessed: the error names the cause, and the argument that settles it.
// Cells are kept by column, and a row is just its number, so that millions of them fit in memory.
import { Buffer, isUtf8 } from "node:buffer";
import { legacyHookDecode } from "npm:@exodus/bytes@1/encoding.js";
import Papa from "npm:papaparse@5";

type Cell = string | number;
/** Each list goes by row number. A unit comes from the cell's format or from its text. */
type Column = {
  number: number;
  cells: Cell[];
  units: string[];
  kinds: Uint8Array;
  /** The rows with a formula that works out a figure from others of this column. */
  derived: Map<number, "sum" | "difference">;
  indents: number[];
};
type Rows = Int32Array;
type Table = { header?: number; subheader?: number; rows: Rows; columns: Column[] };

const { path, header_row, skip_rows, totals, decimal, date_order, encoding, by_column } = args;
const DECIMAL_MARKS: string[] = decimal ? [decimal] : [".", ","];
const DATE_ORDERS: string[] = date_order ? [date_order] : ["dmy", "mdy"];
const [BLANK, TEXT, NUMBER, DATE] = [0, 1, 2, 3];
const SAMPLE_ROWS = 200;
const notes: string[] = [];
/** Why the rows themselves are not sure, if that is so. */
const doubts: string[] = [];

function commonest<T>(values: T[]): [T | undefined, number] {
  const groups = [...Map.groupBy(values, (value) => value)].sort((a, b) => b[1].length - a[1].length);
  return [groups[0]?.[0], groups[0]?.[1].length ?? 0];
}

/** Most columns repeat a few values, which then need reading only once. */
function remembering<T>(read: (text: string) => T): (text: string) => T {
  const known = new Map<string, T>();
  return (text) => {
    if (known.has(text)) return known.get(text)!;
    const value = read(text);
    if (known.size < 20_000) known.set(text, value);
    return value;
  };
}

/** Filters, and makes no copy if all the rows pass. */
function keep(rows: Rows, passes: (row: number, index: number) => unknown): Rows {
  let kept: Rows | undefined;
  let count = 0;
  rows.forEach((row, index) => {
    if (!passes(row, index)) kept ??= rows.slice();
    else if (kept) kept[count++] = row;
    else count++;
  });
  return kept?.slice(0, count) ?? rows;
}

function clip(cell: Cell = ""): Cell {
  return typeof cell === "string" && cell.length > 80 ? `${cell.slice(0, 79).toWellFormed()}…` : cell;
}

function listRows(rows: Rows | number[]): string {
  const listed = rows.slice(0, 40).join(", ");
  return rows.length > 40 ? `${listed} and ${rows.length - 40} more` : listed;
}

// ---- Reading a cell

// An accountant's zero is a dash, which may keep its currency.
const MISSING = /^(\p{Sc}? *[-–—]+ *\p{Sc}?|={2,}|_{2,}|n\/?a|#n\/a|null|nan)$/iu;
const PLAIN_NUMBER = /^-?(0|[1-9]\d{0,14})(\.\d+)?$/;
const QUANTITY = /^(\D*?)((?:(?<!\p{L})[.,])?\d(?:[\d.,'’ ]*\d)?(?:[eE][+-]?\d\d?)?)(\D*)$/u;
const NUMBER_FORMS = { ".": numberForm(".", "[, '’]"), ",": numberForm(",", "[. '’]") };
const CLOCK = /^(-?)(\d{1,6}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?$/;
/** The unit of 8:30, until its column shows whether that is a duration or a time of day. */
const CLOCK_UNIT = "h:mm";
const CURRENCY_CODES = new Set([...Intl.supportedValuesOf("currency"), "BTC", "ETH", "USDC", "USDT"]);
/** Among other words, these are more often words than currencies. */
const WORD_CODES = /^(ALL|AMD|BAM|BOB|CUP|GEL|MAD|MOP|PEN|SOS|TOP|TRY)$/i;
const CURRENCY_SIGN = /^([A-Z]{0,3}\p{Sc}|(kr|zł|Kč|Ft|S?Fr|Rs|Rp|RM|lei|TL|руб|грн|лв|円|元|원|บาท)\.?)$/u;
const SAME_UNITS = new Map(Object.entries({
  ...{ "€": "EUR", "£": "GBP", "₹": "INR", "R$": "BRL", "US$": "USD", "zł": "PLN", euro: "EUR", euros: "EUR" },
  ...{ h: "hours", hr: "hours", hrs: "hours", hour: "hours", day: "days", lbs: "lb", pc: "pcs" },
  ...{ year: "years", m2: "m²", m3: "m³", ea: "each", pce: "pcs", pieces: "pcs", stück: "stk" },
}));
const MEASURES = new Set(
  ("% mg g kg t lb oz ml cl l gal mm cm m km ft mi m² m³ ms s sec min minutes hours days weeks months years " +
    "wh kwh mwh kw kb mb gb tb °c °f pcs each box boxes grams kilograms tons tonnes litres liters miles units stk")
    .split(" "),
);
const MONTH_LOCALES = "en de fr es pt it nl sv da nb fi pl cs ro hu tr ru uk el id".split(" ");
const DATE_FORM = new RegExp(
  "^(?:\\p{L}+\\.?,? (?=\\S+ \\S+ \\d{4}))?" +
    "(\\d{1,4}|\\p{L}{3,})(?:st|nd|rd|th|er)?(?: de |[-/., 年년]{1,2})" +
    "(\\d{1,2}|\\p{L}{3,})(?:st|nd|rd|th)?(?: de |[-/., 月월]{1,2})(\\d{1,4})[日일.]?" +
    "(?:,?[T ](\\d\\d?):(\\d\\d)(:\\d\\d(?:\\.\\d+)?)? ?([ap]m)? ?(Z|UTC|[+-]\\d\\d(?::?\\d\\d)?)?)?$",
  "iu",
);

function numberForm(mark: string, separator: string) {
  // A leading zero marks a code, such as a postcode. So do more digits than a number can hold.
  const whole = `0|[1-9]\\d{0,14}|[1-9]\\d{0,2}(${separator}\\d{2,3})*${separator}\\d{3}`;
  return {
    pattern: new RegExp(`^(${whole})?([${mark}]\\d+)?(e[+-]?\\d\\d?)?$`, "i"),
    separators: new RegExp(separator, "g"),
  };
}

function clean(text: string): string {
  if (/^[ -~]*$/.test(text)) return text.trim();
  return text.normalize("NFC").replace(/[\u200B\u200E\u200F\uFEFF]/g, "").replace(/\p{Zs}/gu, " ").trim();
}

/** Full-width forms and Arabic digits become plain ones. Other forms keep their meaning: 10² is not 102. */
function narrow(text: string): string {
  return text
    .replace(/[\uFF01-\uFF5E\uFFE0-\uFFE6]/g, (wide) => wide.normalize("NFKC"))
    .replace(/[٠-٩۰-۹]/g, (digit) => String(digit.charCodeAt(0) % 16));
}

function unitName(written: string): string {
  const [lower, upper] = [written.toLowerCase(), written.toUpperCase()];
  if (CURRENCY_CODES.has(upper) && !WORD_CODES.test(upper)) return upper;
  return SAME_UNITS.get(written) ?? SAME_UNITS.get(lower) ?? (MEASURES.has(lower) ? lower : written);
}

function isCurrency(unit: string): boolean {
  return CURRENCY_CODES.has(unit) || CURRENCY_SIGN.test(unit);
}

/** Splits "($1,200.50)" or "3 kg" into its parts. Other words beside a number make it text, as in "Room 12". */
const splitQuantity = remembering((text) => {
  const [, before, digits, after] = narrow(text).replace(/[.,][-–]$/, "").match(QUANTITY) ?? [];
  if (!digits) return undefined;
  const isBracketed = before.includes("(") && after.includes(")");
  const around = `${before} ${after}`;
  const signs = isBracketed ? /[-+−–()]/g : /[-+−–]/;
  const unit = unitName(around.replace(signs, "").trim());
  // 2M is millions, and not metres.
  const isMeasure = MEASURES.has(unit) && !/\p{L}/u.test(before) && after.trim() !== "M";
  // PEN-100 is an article's code.
  if ((unit && !isCurrency(unit) && !isMeasure) || /\p{L}-$/u.test(before)) return undefined;
  return { sign: isBracketed || /[-−–]/.test(around) ? "-" : "", digits, unit };
});

/** Returns a number's digits as JavaScript writes them, or undefined if the text is no number with this mark. */
function toDigits(text: string, mark: string): string | undefined {
  if (mark === "." && PLAIN_NUMBER.test(text)) return text;
  const quantity = splitQuantity(text);
  const { pattern, separators } = NUMBER_FORMS[mark];
  if (!quantity || !pattern.test(quantity.digits)) return undefined;
  return quantity.sign + quantity.digits.replace(separators, "").replace(mark, ".").replace(/^\./, "0.");
}

function toNumber(cell: Cell, mark: string): number {
  if (typeof cell === "number") return cell;
  const [, sign, hours, minutes, seconds = 0] = (cell.includes(":") && cell.match(CLOCK)) || [];
  if (hours) return (sign ? -1 : 1) * (Number(hours) + Number(minutes) / 60 + Number(seconds) / 3600);
  return Number(toDigits(cell, mark));
}

let monthNames: [string, number][] | undefined;

/** Returns the number of the one month whose name starts so, in any of the languages. */
const monthNumber = remembering((word) => {
  monthNames ??= MONTH_LOCALES.flatMap((locale) => {
    const format = new Intl.DateTimeFormat(locale, { day: "numeric", month: "long", timeZone: "UTC" });
    return Array.from({ length: 12 }, (_, month): [string, number] => {
      const parts = format.formatToParts(Date.UTC(2000, month));
      return [parts.find(({ type }) => type === "month")!.value.toLowerCase(), month + 1];
    });
  });
  const found = new Set(monthNames.filter(([name]) => name.startsWith(word.toLowerCase())).map(([, month]) => month));
  // Finnish for November starts as March does.
  if (/^mar$/i.test(word)) return 3;
  return found.size === 1 ? [...found][0] : NaN;
});

/** Returns the date in ISO 8601, with its time if it has one. */
function toDate(text: string, order: string): string | undefined {
  const match = narrow(text).match(DATE_FORM);
  if (!match) return undefined;
  const parts = match.slice(1, 4);
  const named = parts.findIndex((part) => !/^\d/.test(part));
  if (parts[0].length === 4 && named !== 0) order = "ymd";
  else if (named >= 0) order = named === 0 ? "mdy" : "dmy";
  if (named >= 0) parts[named] = String(monthNumber(parts[named]));

  const [year, month, day] = [..."ymd"].map((letter) => parts[order.indexOf(letter)]);
  if (!/^(\d\d){1,2} \d\d? \d\d?$/.test(`${year} ${month} ${day}`)) return undefined;
  let century = 0;
  if (year.length === 2) century = Number(year) < 69 ? 2000 : 1900;
  const date = new Date(Date.UTC(century + Number(year), Number(month) - 1, Number(day)));
  if (date.getUTCMonth() !== Number(month) - 1) return undefined;
  return date.toISOString().slice(0, 10) + toTime(match.slice(4));
}

function toTime([hours, minutes, seconds = ":00", half, zone = ""]: string[]): string {
  if (!hours) return "";
  const hour = half ? Number(hours) % 12 + (/p/i.test(half) ? 12 : 0) : Number(hours);
  const time = `T${String(hour).padStart(2, "0")}:${minutes}${seconds.replace(/\.0+$/, "")}${zone.replace("UTC", "Z")}`;
  return time === "T00:00:00" ? "" : time;
}

const classify = remembering((text): { kind: number; unit?: string } => {
  if (MISSING.test(text)) return { kind: BLANK };
  if (text.length > 60 || !/\p{Nd}/u.test(text)) return { kind: TEXT };
  if (CLOCK.test(text)) return { kind: NUMBER, unit: CLOCK_UNIT };
  if (DECIMAL_MARKS.some((mark) => toDigits(text, mark))) return { kind: NUMBER, unit: splitQuantity(text)!.unit };
  return { kind: DATE_ORDERS.some((order) => toDate(text, order)) ? DATE : TEXT };
});

function kindOf(cell: Cell | undefined): number {
  if (cell === undefined) return BLANK;
  return typeof cell === "number" || (!decimal && PLAIN_NUMBER.test(cell)) ? NUMBER : classify(cell).kind;
}

// ---- Reading the file

// Left blank, such a cell would let its column be summed without it.
const UNSAVED = "#formula with no saved value";

class Sheet {
  columns: Column[] = [];
  height = 0;
  hasHiddenRows = false;
  delimiter = "";
  /** How many fields the rows of a text file have, for those that may be its header. */
  widths: number[] = [];

  constructor(public name = "", public isHidden = false) {}

  column(number: number): Column {
    return this.columns[number] ??= {
      number,
      cells: [],
      units: [],
      kinds: new Uint8Array(),
      derived: new Map(),
      indents: [],
    };
  }

  set(row: number, number: number, value: Cell, unit = ""): void {
    const cell = typeof value === "string" ? clean(value) : value;
    if (cell === "") return;
    const column = this.column(number);
    column.cells[row] = cell;
    if (cell !== value && /^\s+\p{L}/u.test(value as string)) column.indents[row] = (value as string).search(/\S/);
    if (unit) column.units[row] = unit;
    this.height = Math.max(this.height, row);
  }

  /** A number's format says what it is: a date, a duration, a code, or so much of a unit. */
  setFormatted(row: number, column: number, value: number, format: string, is1904: boolean): void {
    const { shows, unit, width } = readFormat(format);
    if (shows === "duration") return this.set(row, column, Math.round(value * 86_400_000) / 3_600_000, "hours");
    if (shows === "percent") return this.set(row, column, toPercent(value), "%");
    if (shows === "code" && Number.isInteger(value) && value >= 0 && String(value).length < width) {
      return this.set(row, column, String(value).padStart(width, "0"));
    }
    if (shows === "time" && value >= 0 && value < 367) return this.set(row, column, toClock(value * 24));
    if ((shows !== "date" && shows !== "time") || value < 0 || value > 2_958_465) {
      return this.set(row, column, value, unit);
    }
    this.set(row, column, fromSerial(value, is1904));
  }

  noteFormula(row: number, column: number, formula: string): void {
    if (!sumsUpColumn(formula, column)) return;
    this.column(column).derived.set(row, /[\d)] *-/.test(formula) ? "difference" : "sum");
  }

  /** A label that is merged downwards holds for each of its rows. An amount still counts once. */
  merge(top: number, bottom: number, column: number): void {
    const cell = this.columns[column]?.cells[top];
    if (cell === undefined || kindOf(cell) === NUMBER) return;
    for (let row = top + 1; row <= Math.min(bottom, this.height); row++) this.set(row, column, cell);
  }
}

/** Says whether a formula only adds, subtracts or averages cells of its own column. A tax on them does more. */
function sumsUpColumn(written: string, column: number): boolean {
  const formula = written.replace(/[$ ]/g, "").replaceAll(";", ",")
    .replace(/^(?:ROUND|IFERROR)\((.*),[^,]*\)$/, "$1")
    .replace(/SUBTOTAL\(\d+,|SUMIF\([A-Z\d:]+,[^,]+,/g, "SUM(");
  // The total row of an Excel table names its column.
  if (/^SUBTOTAL\(\d+,\w*\[[^[@]+\]\)$/.test(written)) return true;
  const terms = formula.replace(/\b(SUM|AVERAGE|MEDIAN|MIN|MAX|COUNTA?)\(/g, "(").split(/[-+,:()]/).filter(Boolean);
  return terms.length > 1 && terms.every((term) => /^[A-Z]+\d+$/.test(term) && columnNumber(term) === column);
}

function fromSerial(days: number, is1904: boolean): string {
  // Excel counts a 29 February 1900 that never was.
  const start = is1904 ? Date.UTC(1904, 0, 1) : Date.UTC(1899, 11, days < 60 ? 31 : 30);
  return new Date(start + Math.round(days * 86_400) * 1000).toISOString().slice(0, 19);
}

function toPercent(share: number): number {
  return Number((share * 100).toPrecision(15));
}

function toClock(hours: number): string {
  const seconds = Math.round(hours * 3600);
  const parts = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60, seconds % 60];
  return parts.map((part) => String(part).padStart(2, "0")).join(":");
}

function columnNumber(reference: string): number {
  let number = 0;
  for (let index = 0; reference[index] >= "A"; index++) number = number * 26 + reference.charCodeAt(index) - 64;
  return number;
}

/** A format tells the currencies that share a sign apart by their country, which it names or numbers. */
const LOCAL_CURRENCIES = Object.entries({
  ...{ CAD: "1009|C0C|CA", AUD: "C09|AU", NZD: "1409|NZ", SGD: "1004|4809|SG", MXN: "80A|MX", ARS: "2C0A|AR" },
  ...{ CLP: "340A|CL", COP: "240A|CO", CNY: "804|CN", SEK: "41D|SE", NOK: "414|814|NO", DKK: "406|DK", ISK: "40F|IS" },
}).map(([code, places]) => ({ code, pattern: new RegExp(`\\[\\$([$¥￥]|kr\\.?)-(\\w+-)?(${places})\\]`, "i") }));

const readFormat = remembering((format) => {
  let words = "";
  const takeWords = (_: string, quoted = "", escaped = "", currency = "", sign = "") => {
    words += quoted + escaped + currency + sign;
    return "";
  };
  // Programs other than Excel may leave a currency's letters without quotes.
  const quoted = format.replace(/"[^"]*"|\[.*?\]|\\.|\p{L}+/gu, (word) => isCurrency(word) ? `"${word}"` : word);
  const [positive] = quoted.match(/^("[^"]*"|\\.|[^;])*/)!;
  const codes = positive.replace(/[_*].|"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|(\p{Lu}{0,2}\p{Sc})/gu, takeWords);
  const plain = codes.replace(/\[.*?\]|General/gi, "").trim();
  let shows = "number";
  if (/\[(h+|m+|s+)\]/i.test(codes)) shows = "duration";
  else if (/[dy]/i.test(plain) || /^m+$/i.test(plain)) shows = "date";
  else if (/[hs]/i.test(plain)) shows = "time";
  else if (plain.includes("%")) shows = "percent";
  else if (/^00+$/.test(plain) && !words) shows = "code";
  // A format that ends in a comma shows thousands, so its "K" is not the unit of the value.
  const unit = plain.endsWith(",") ? words.match(/\p{Sc}/u)?.[0] ?? "" : words.replace(/[-+()]/g, "").trim();
  const local = LOCAL_CURRENCIES.find(({ pattern }) => pattern.test(positive));
  return { shows, unit: local?.code ?? unitName(unit), width: plain.length };
});

/** Returns a format that means what the numbered one of the standard does. */
function builtInFormat(id: number): string {
  if (id === 9 || id === 10) return "0%";
  if (id === 46) return "[h]";
  if ([18, 19, 20, 21, 32, 33, 45, 47].includes(id)) return "h";
  // These show the currency of whoever opens the file.
  if ([5, 6, 7, 8, 42, 44].includes(id)) return "¤0";
  return (id >= 14 && id <= 22) || (id >= 27 && id <= 36) || (id >= 50 && id <= 58) ? "d" : "";
}

// The workbook libraries hold a whole sheet's XML and an object for each cell, which a large .xlsx or .ods does
// not fit in. So their parts are streamed.

type Attributes = Record<string, string>;
type Visitor = {
  open?: (tag: string, attributes: () => Attributes) => void;
  text?: (piece: string) => void;
  close?: (tag: string, text: string) => void;
};
type Visit = (part: string | undefined, visitor: Visitor) => Promise<void>;

async function openArchive(bytes: Uint8Array): Promise<Visit> {
  const { default: yauzl } = await import("npm:yauzl@3");
  const { Parser, decode } = await import("npm:saxen@11");
  const archive = await yauzl.fromBufferPromise(Buffer.from(bytes.buffer));
  const entries = new Map();
  for await (const entry of archive.eachEntry()) entries.set(entry.fileName.toLowerCase(), entry);

  return async (part, { open, text: onText, close }) => {
    const entry = entries.get(part?.toLowerCase());
    if (!entry) return;
    const parser = new Parser();
    let text = "";
    parser.on("openTag", (tag: string, attributes: () => Attributes) => {
      text = "";
      open?.(tag.slice(tag.indexOf(":") + 1), attributes);
    });
    parser.on("text", (piece: string) => onText ? onText(decode(piece)) : text += decode(piece));
    parser.on("cdata", (piece: string) => text += piece);
    parser.on("closeTag", (tag: string) => close?.(tag.slice(tag.indexOf(":") + 1), text));
    const decoder = new TextDecoder();
    for await (const chunk of await archive.openReadStreamPromise(entry)) {
      parser.write(decoder.decode(chunk, { stream: true }));
    }
    parser.end();
  };
}

/** Returns the attributes of each element of a small part, by its tag and that of its parent. */
async function readElements(visit: Visit, part?: string): Promise<(path: string) => Attributes[]> {
  const { decode } = await import("npm:saxen@11");
  const found: Record<string, Attributes[]> = {};
  const parents: string[] = [];
  await visit(part, {
    open(tag, attributes) {
      const named = Object.entries(attributes()).map(([name, value]) => [name.replace(/.*:/, ""), decode(value)]);
      (found[`${parents.at(-1)}/${tag}`] ??= []).push(Object.fromEntries(named));
      parents.push(tag);
    },
    close: () => parents.pop(),
  });
  return (path) => found[path] ?? [];
}

/** Returns the parts that a part refers to, by their id and by their type. */
async function readRelations(visit: Visit, part: string): Promise<Map<string, string>> {
  const elements = await readElements(visit, part.replace(/[^/]*$/, "_rels/$&.rels"));
  return new Map(
    elements("Relationships/Relationship").flatMap(({ Id, Type, Target }) => {
      const target = decodeURI(new URL(Target, `file:///${part}`).pathname.slice(1));
      return [[Id, target], [Type.split("/").at(-1)!, target]];
    }),
  );
}

/** A piece of the XML would keep all of that in memory. */
function detached(text: string): string {
  return text.length > 12 ? JSON.parse(JSON.stringify(text)) : text;
}

/** Gathers the runs of a text, without the readings that Japanese workbooks keep beside them. */
function textGatherer() {
  let runs = "";
  let last = "";
  return {
    close(tag: string, text: string) {
      if (tag === "t") [runs, last] = [runs + last, text];
      if (tag === "rPh") last = "";
    },
    take() {
      const text = (runs + last).replace(/_x([\dA-F]{4})_/g, (_, code) => String.fromCharCode(parseInt(code, 16)));
      runs = last = "";
      return detached(text);
    },
  };
}

type Book = { strings: string[]; formats: string[]; is1904: boolean };

function sheetVisitor(sheet: Sheet, { strings, formats, is1904 }: Book): Visitor {
  const inline = textGatherer();
  let row = 0;
  let column = 0;
  let cell: Attributes = {};
  let value = "";
  let hasFormula = false;

  function store() {
    const { t: type = "n", s: style = "0" } = cell;
    if (type === "inlineStr") sheet.set(row, column, inline.take());
    else if (!value) sheet.set(row, column, hasFormula && type !== "str" ? UNSAVED : "");
    else if (type === "s") sheet.set(row, column, strings[Number(value)]);
    else if (type === "b") sheet.set(row, column, value === "1" || value === "true" ? "TRUE" : "FALSE");
    else if (type !== "n" || /^-?\d{16,}$/.test(value) || isNaN(Number(value))) sheet.set(row, column, value);
    else sheet.setFormatted(row, column, Number(value), formats[Number(style)] ?? "", is1904);
  }

  return {
    open(tag, attributes) {
      if (tag === "c") {
        cell = attributes();
        column = cell.r ? columnNumber(cell.r) : column + 1;
        value = "";
        hasFormula = false;
      } else if (tag === "row") {
        const { r, hidden } = attributes();
        row = r ? Number(r) : row + 1;
        column = 0;
        sheet.hasHiddenRows ||= hidden === "1" || hidden === "true";
      } else if (tag === "mergeCell") {
        const [top, bottom] = attributes().ref.match(/\d+/g)!.map(Number);
        sheet.merge(top, bottom, columnNumber(attributes().ref));
      }
    },
    close(tag, text) {
      if (tag === "v") value = text;
      else if (tag === "c") store();
      else if (tag === "f") {
        hasFormula = true;
        sheet.noteFormula(row, column, text);
      } else inline.close(tag, text);
    },
  };
}

/** Returns undefined for an archive of another kind. */
async function readXlsx(visit: Visit): Promise<Sheet[] | undefined> {
  const main = (await readRelations(visit, "")).get("officeDocument");
  if (!main?.endsWith(".xml")) return undefined;
  const parts = await readRelations(visit, main);
  const workbook = await readElements(visit, main);
  if (!workbook("sheets/sheet").length) throw new Error("it has no sheets. For a document, use read_file");
  const styles = await readElements(visit, parts.get("styles"));
  const custom = new Map(styles("numFmts/numFmt").map(({ numFmtId, formatCode }) => [numFmtId, formatCode]));
  const book: Book = {
    strings: [],
    formats: styles("cellXfs/xf").map(({ numFmtId }) => custom.get(numFmtId) ?? builtInFormat(Number(numFmtId))),
    is1904: ["1", "true"].includes(workbook("workbook/workbookPr")[0]?.date1904),
  };
  const shared = textGatherer();
  await visit(parts.get("sharedStrings") ?? "xl/sharedStrings.xml", {
    close: (tag, text) => tag === "si" ? book.strings.push(shared.take()) : shared.close(tag, text),
  });

  const sheets = [];
  for (const { name, state = "", id } of workbook("sheets/sheet")) {
    const sheet = new Sheet(name, /hidden/i.test(state));
    await visit(parts.get(id), sheetVisitor(sheet, book));
    sheets.push(sheet);
  }
  return sheets;
}

/** Returns the value of an .ods cell and its unit, which may show only in its text. */
function odsValue(cell: Attributes, shown: string): [Cell, string?] {
  const type = cell["office:value-type"];
  if (cell["calcext:value-type"] === "error") return [detached(shown) || "#error"];
  if (type === "date") return [detached(cell["office:date-value"])];
  if (type === "boolean" || /^(TRUE|FALSE)$/.test(shown)) {
    return [(cell["office:boolean-value"] ?? shown).toUpperCase()];
  }
  if (type === "time") {
    const [, sign, hours, minutes, seconds] = cell["office:time-value"].match(/(-?)PT(\d+)H(\d+)M([\d.]+)S/)!;
    return [sign + toClock(Number(hours) + Number(minutes) / 60 + Number(seconds) / 3600)];
  }
  const value = Number(cell["office:value"]);
  if (isNaN(value)) return [detached(shown) || (cell["table:formula"] && !type ? UNSAVED : "")];
  if (type === "percentage") return [toPercent(value), "%"];
  if (/^0\d+$/.test(shown) && Number(shown) === value) return [detached(shown)];
  const currency = cell["office:currency"] ?? "USD";
  if (currency !== "USD") return [value, currency];
  // A cell that shows 120K for 120000 is not in K.
  const isScaled = shown.replace(/\D/g, "").length < String(Math.trunc(Math.abs(value))).length;
  return [
    value,
    unitName(isScaled ? shown.match(/\p{Sc}/u)?.[0] ?? "" : shown.replace(/\d(.*\d)?|[-−+()]/g, "").trim()),
  ];
}

/** Returns undefined for an archive of another kind. */
async function readOds(visit: Visit): Promise<Sheet[] | undefined> {
  const { decode } = await import("npm:saxen@11");
  const sheets: Sheet[] = [];
  const hiddenStyles = new Set<string>();
  let merges: [number, number, number][] = [];
  let [style, shown] = ["", ""];
  let [row, height, column] = [1, 1, 1];
  let cell: Attributes = {};
  // Comments and drawings have paragraphs too, which lie deeper than a cell's own.
  let [depth, cellDepth, isInText] = [0, 0, false];

  function store(sheet: Sheet) {
    const width = Number(cell["table:number-columns-repeated"] ?? 1);
    const span = Number(cell["table:number-rows-spanned"] ?? 1);
    const [value, unit] = odsValue(cell, shown.trim());
    if (cell["table:formula"]) {
      sheet.noteFormula(row, column, decode(cell["table:formula"]).replace(/^of:=|[[\].]/g, ""));
    }
    if (span > 1) merges.push([row, row + span - 1, column]);
    for (let index = 0; value !== "" && index < width * height; index++) {
      sheet.set(row + Math.floor(index / width), column + index % width, value, unit);
    }
    column += width;
  }

  await visit("content.xml", {
    open(tag, attributes) {
      depth += 1;
      if (cellDepth) {
        isInText ||= tag === "p" && depth === cellDepth + 1;
        if (isInText && tag === "s") shown += " ".repeat(Number(attributes()["text:c"] ?? 1));
        else if (isInText) shown += { p: "\n", "line-break": "\n", tab: "\t" }[tag] ?? "";
      } else if (tag === "table-cell" || tag === "covered-table-cell") {
        [cell, shown, cellDepth] = [attributes(), "", depth];
      } else if (tag === "table-row") {
        height = Number(attributes()["table:number-rows-repeated"] ?? 1);
        column = 1;
        sheets.at(-1)!.hasHiddenRows ||= /collapse|filter/.test(attributes()["table:visibility"]);
      } else if (tag === "table") {
        sheets.push(new Sheet(decode(attributes()["table:name"]), hiddenStyles.has(attributes()["table:style-name"])));
        [row, merges] = [1, []];
      } else if (tag === "style") style = attributes()["style:name"];
      else if (tag === "table-properties" && attributes()["table:display"] === "false") hiddenStyles.add(style);
    },
    text: (piece) => shown += isInText ? piece : "",
    close(tag) {
      if (depth === cellDepth + 1) isInText = false;
      if (depth === cellDepth) {
        store(sheets.at(-1)!);
        cellDepth = 0;
      } else if (!cellDepth && tag === "table-row") row += height;
      else if (!cellDepth && tag === "table") merges.forEach((merge) => sheets.at(-1)!.merge(...merge));
      depth -= 1;
    },
  });
  return sheets.length ? sheets : undefined;
}

/**
 * SheetJS leaves each cell of an .xls as a hash table of 400 bytes, and has no way to stream. So the list of rows
 * that it gives each sheet is replaced by one that makes a row's cells small once the next row begins.
 */
function keepCellsSmall(): void {
  const compacting: ProxyHandler<object[][]> = {
    set(rows, key, row) {
      const last = rows.length - 1;
      if (rows[last]) rows[last] = rows[last].map(({ t, v, z, f }) => ({ t, v, z, f }));
      return Reflect.set(rows, key, row);
    },
  };
  Object.defineProperty(Object.prototype, "!data", {
    configurable: true,
    set(rows) {
      Object.defineProperty(this, "!data", { value: new Proxy(rows, compacting), writable: true });
    },
  });
}

const XLS_NOT_AVAILABLE = 0x2A;

/** Reads .xls and .xlsb, and the HTML or XML that some programs export as .xls. */
async function readOtherWorkbook(content: Buffer | string): Promise<Sheet[]> {
  const { read } = await import("npm:@e965/xlsx@0.20");
  const type = typeof content === "string" ? "string" : "buffer";
  if (content[0] === 0xD0) keepCellsSmall();
  const book = read(content, { type, dense: true, raw: true, cellNF: true, cellText: false, cellHTML: false });
  const is1904 = Boolean(book.Workbook?.WBProps?.date1904);
  return book.SheetNames.map((name: string, index: number) => {
    const sheet = new Sheet(name, Boolean(book.Workbook?.Sheets?.[index]?.Hidden));
    book.Sheets[name]?.["!data"]?.forEach((cells = [], row: number) => {
      cells.forEach((cell, column: number) => {
        const { t: type, v: value = "", z: format = "", f: formula = "" } = cell ?? {};
        sheet.noteFormula(row + 1, column + 1, formula);
        if (type === "n") sheet.setFormatted(row + 1, column + 1, value, format, is1904);
        else if (type === "e") sheet.set(row + 1, column + 1, value === XLS_NOT_AVAILABLE ? "#N/A" : "#error");
        else sheet.set(row + 1, column + 1, type === "b" ? String(value).toUpperCase() : String(value));
      });
      cells.length = 0;
    });
    for (const { s: start, e: end } of book.Sheets[name]?.["!merges"] ?? []) {
      sheet.merge(start.r + 1, end.r + 1, start.c + 1);
    }
    return sheet;
  });
}

function chooseSheet(all: Sheet[]): Sheet {
  // A sheet that holds only a chart has no cells.
  const sheets = all.filter(({ height }) => height);
  if (!sheets.length) throw new Error(`${path} is empty.`);
  const names = sheets.map(({ name, isHidden }) => isHidden ? `${name} (hidden)` : name).join(", ");
  const longestFirst = sheets.toSorted((a, b) => b.height - a.height);
  const chosen = longestFirst.find(({ name, isHidden }) => args.sheet ? name === args.sheet : !isHidden);
  if (!chosen) {
    throw new Error(`There is no sheet ${args.sheet ?? "in view"} with cells. Pass sheet as one of: ${names}.`);
  }
  if (sheets.length > 1) notes.push(`This is sheet ${chosen.name}. Pass sheet for another of: ${names}.`);
  if (chosen.hasHiddenRows) notes.push("Some rows are hidden or filtered out. They are counted.");
  return chosen;
}

/** Excel saves CSV as UTF-8, or else in the code page of Windows. */
function decode(bytes: Uint8Array): string {
  const isWestern = !encoding && !isUtf8(bytes);
  const text = legacyHookDecode(bytes, encoding ?? (isWestern ? "windows-1252" : "utf-8"));
  // Another alphabet would come out as runs of accented letters.
  if (text.includes("\0") || (encoding && text.includes("\uFFFD")) || (isWestern && /[\x80-\xFF]{4}/.test(text))) {
    throw new Error(
      `${path} is not a workbook, and has bytes that ${encoding ?? "UTF-8 or Western"} text does not. ` +
        "Pass encoding, such as windows-1251 or shift_jis, or save it as .xlsx.",
    );
  }
  if (isWestern && bytes[0] < 0xFE) notes.push("It is read as windows-1252. If letters look wrong, pass encoding.");
  return text;
}

/** Papa's own guess is misled by titles and decimal commas. The right delimiter gives the most rows of one width. */
function findDelimiter(start: string): string {
  const [heading, ...lines] = start.trim().split("\n", 100).map(clean).filter(Boolean);
  if (!/[,;|\t]/.test(heading) && lines.every((line) => [NUMBER, BLANK].includes(kindOf(line)))) return "\t";

  const score = (delimiter: string) => {
    const rows: string[][] = Papa.parse(start, { delimiter, preview: 100, skipEmptyLines: true }).data;
    return commonest(rows.map((row) => row.length).filter((width) => width > 1))[1];
  };
  // The comma comes last, so that it loses a tie: it is the one that also occurs inside numbers.
  return ["\t", ";", "|", ","].reduce((best, delimiter) => score(delimiter) > score(best) ? delimiter : best);
}

function readDelimited(written: string): Sheet {
  const text = written.replace(/\r\n?/g, "\n").replace(/^"?sep=."?\n/i, "\n").replace(/\x1A$/, "");
  const sheet = new Sheet();
  sheet.delimiter = findDelimiter(text.slice(0, 200_000));
  // Exports write ="007" so that Excel keeps the zeros.
  const share = remembering((field) =>
    /^(0|-?[1-9]\d{0,8})$/.test(field) ? Number(field) : field.replace(/^="(.*)"$/, "$1")
  );
  let row = 0;
  Papa.parse(text, {
    delimiter: sheet.delimiter,
    // The fast mode splits all the text at once.
    fastMode: false,
    step({ data, errors }: { data: string[]; errors: Error[] }) {
      if (++row <= SAMPLE_ROWS || row === header_row) sheet.widths[row] = data.length;
      if (errors.length) throw new Error(`Row ${row}: ${errors[0].message}.`);
      data.forEach((field, index) => sheet.set(row, index + 1, share(field)));
    },
  });
  return sheet;
}

async function readSheets(): Promise<Sheet[]> {
  const bytes = await Deno.readFile(path).catch((error: Error) => {
    if (!(error instanceof Deno.errors.NotFound)) throw error;
    const names = [...Deno.readDirSync(".")].filter((entry) => entry.isFile).map((entry) => entry.name);
    throw new Error(`There is no file ${path}. This thread has: ${names.slice(0, 30).join(", ") || "no files"}.`);
  });
  const signature = String.fromCharCode(...bytes.subarray(0, 4));
  if (signature === "%PDF") throw new Error(`${path} is a PDF. Use read_file.`);
  const isArchive = signature === "PK\x03\x04";
  const text = isArchive || signature === "\xD0\xCF\x11\xE0" ? undefined : decode(bytes);
  if (text !== undefined && !/^\s*<(\?xml|!doctype|html|table|meta)/i.test(text)) return [readDelimited(text)];
  try {
    const visit = isArchive && await openArchive(bytes);
    return (visit && (await readXlsx(visit) ?? await readOds(visit))) ||
      await readOtherWorkbook(text ?? Buffer.from(bytes.buffer));
  } catch (error) {
    if (/password|encrypt/i.test(error.message)) throw new Error(`${path} has a password. Ask for a copy without one.`);
    throw new Error(`${path} is not a readable workbook: ${error.message}.`);
  }
}

/** Returns the columns that have cells, with the kind and the unit of each cell. */
function classifyCells(sheet: Sheet): Column[] {
  const columns = sheet.columns.filter(Boolean);
  for (const column of columns) {
    column.kinds = new Uint8Array(sheet.height + 1);
    column.cells.forEach((cell, row) => {
      column.kinds[row] = kindOf(cell);
      if (column.kinds[row] !== NUMBER || typeof cell === "number" || PLAIN_NUMBER.test(cell)) return;
      const { unit } = classify(cell);
      if (unit) column.units[row] = unit;
    });
  }
  return columns;
}

// ---- Finding the tables, and their headers

function filled(columns: Column[], row: number): number {
  return columns.reduce((count, { cells }) => count + Number(cells[row] !== undefined), 0);
}

function hasValue(columns: Column[], row: number): boolean {
  return columns.some(({ kinds }) => kinds[row] >= NUMBER);
}

function rowText(columns: Column[], row: number): string {
  return columns.map(({ cells }) => cells[row] ?? "").join(" | ");
}

/** Returns the kind of most cells in a column, judged by the first rows. */
function usualKind({ kinds }: Column, rows: Rows): number {
  return commonest(
    Array.from(rows.subarray(0, SAMPLE_ROWS), (row) => kinds[row]).filter((kind) => kind !== BLANK),
  )[0] ?? BLANK;
}

function isYear(cell?: Cell): boolean {
  return /^(19|20)\d\d$/.test(String(cell));
}

/** Says whether a row has names, or a run of years or dates, above the values of the next, and no value of its own. */
function namesValues(columns: Column[], row: number, next: number): boolean {
  const values = columns.filter(({ kinds }) => kinds[row] >= NUMBER);
  if (!values.length) return columns.some(({ kinds }) => kinds[row] === TEXT && kinds[next] >= NUMBER);
  const isPeriod = ({ cells, kinds }: Column) =>
    (isYear(cells[row]) && !isYear(cells[next])) || (kinds[row] === DATE && kinds[next] === NUMBER);
  return values.length > 1 && values.every(isPeriod);
}

/** Cuts the rows where a gap or a title is followed by a header. */
function splitStacked(columns: Column[], rows: Rows): Rows[] {
  const blocks: Rows[] = [];
  let start = 0;
  // The latest row that has a value and fills several cells, and the first gap or title after it.
  let lastRecord = -1;
  let breakAt = -1;
  for (const [index, row] of rows.entries()) {
    const count = filled(columns, row);
    const followsGap = row > rows[index - 1] + 1;
    if (breakAt < 0 && (followsGap || count === 1)) breakAt = index;
    if (count < 2) continue;
    if (lastRecord >= start && breakAt >= 0 && startsTable(columns, row, rows[lastRecord], rows[index + 1])) {
      blocks.push(rows.subarray(start, breakAt));
      start = breakAt;
    } else if (hasValue(columns, row)) {
      lastRecord = index;
      breakAt = -1;
    }
  }
  return [...blocks, rows.subarray(start)];
}

function startsTable(columns: Column[], row: number, above: number, next?: number): boolean {
  if (next === undefined || filled(columns, next) < 2) return false;
  const isAllWords = !hasValue(columns, row) && !hasValue(columns, next);
  return namesValues(columns, row, isAllWords ? above : next);
}

/** Cuts the columns at an empty one, if there is a whole table on either side and the two do not share their rows. */
function splitBeside(columns: Column[], rows: Rows): Column[][] {
  const isTable = (side: Column[]) => side.length > 1 && side.some((column) => usualKind(column, rows) === NUMBER);
  const start = (side: Column[]) => rows.find((row) => filled(side, row))!;
  const end = (side: Column[]) => rows.findLast((row) => filled(side, row))!;
  for (let index = 1; index < columns.length; index++) {
    if (columns[index].number === columns[index - 1].number + 1) continue;
    const [left, right] = [columns.slice(0, index), columns.slice(index)];
    const isLabelled = usualKind(right[0], rows) !== NUMBER;
    if (!isTable(left) || !isTable(right) || !isLabelled) continue;
    const [first, last] = [start(right), end(right)];
    const isSolid = keep(rows, (row) => row >= first && row <= last).slice(-3).every((row) => filled(right, row) > 1);
    // Workings beside a table have no header.
    const isAside = first > start(left) && hasValue(right, first);
    if (isSolid && (isAside || last !== end(left))) return [left, ...splitBeside(right, rows)];
  }
  return [columns];
}

function within(columns: Column[], rows: Rows): Table {
  const used = columns.filter(({ cells }) => rows.some((row) => cells[row] !== undefined));
  return { columns: used, rows: keep(rows, (row) => filled(used, row)) };
}

/** Says whether a block is only the details that head a statement, such as "Account: | 1234". */
function isPreamble({ columns, rows }: Table, next: Table): boolean {
  if (rows.some((row) => String(columns[0].cells[row]).endsWith(":") && filled(columns, row) > 1)) return true;
  const records = keep(rows, (row) => filled(columns, row) > 1);
  const isTable = records.length > 2 && namesValues(columns, records[0], records[1]) &&
    records.slice(1).every((row) => hasValue(columns, row));
  return !isTable && (columns.length < next.columns.length || records.length < 2);
}

function findTables(sheet: Sheet): Table[] {
  const whole = within(classifyCells(sheet), new Int32Array(sheet.height).map((_, index) => index + 1));
  if (header_row && !whole.rows.includes(header_row)) throw new Error(`Row ${header_row} is empty.`);
  const rows = keep(whole.rows, (row) => row >= (header_row ?? 0));
  const tables = splitBeside(whole.columns, rows).flatMap((columns) => {
    const blocks = splitStacked(columns, within(columns, rows).rows).map((block) => within(columns, block));
    return header_row ? blocks.slice(0, 1) : blocks;
  });
  while (header_row === undefined && tables.length > 1 && isPreamble(tables[0], tables[1])) {
    notes.push(`Left out as a heading: row ${listRows(tables.shift()!.rows)}.`);
  }
  if (header_row && tables[0].rows.at(-1)! < rows.at(-1)! && tables.length === 1) {
    notes.push(`The table ends at row ${tables[0].rows.at(-1)}, and another follows.`);
  }
  return tables;
}

function chooseTable(tables: Table[]): Table {
  if (tables.length === 1 && (args.table ?? 1) === 1) return tables[0];
  const described = tables.slice(0, 20).map(({ columns, rows }, index) => {
    return `${index + 1}: rows ${rows[0]} to ${rows.at(-1)}, from "${clip(rowText(columns, rows[0]))}"`;
  });
  const advice = `The sheet holds ${tables.length} tables. Pass table as one of ${described.join("; ")}.`;
  const chosen = tables[(args.table ?? 1) - 1];
  if (!chosen || (!args.table && !by_column)) throw new Error(advice);
  notes.push(`This is table ${args.table ?? 1} only. ${advice}`);
  return chosen;
}

/** Returns the index of the table's first row, which is below any titles. */
function findTop({ columns, rows }: Table): number {
  const sample = rows.slice(0, 50);
  const width = Math.max(...sample.map((row) => filled(columns, row)));
  // A header may leave its corner blank.
  const span = (row: number) => filled(columns, row) + Number(columns[0].cells[row] === undefined);
  const top = sample.findIndex((row) => span(row) > width / 2);

  // A title may fill several cells, but then a fuller row of names stands between it and the values.
  const names = sample.findIndex((row) => span(row) >= width);
  const isBelowTitle = !hasValue(columns, sample[names]) && hasValue(columns, sample[names + 1]);
  return isBelowTitle ? names : top;
}

/** A header has a name above numbers or dates, or else nothing that looks like the values below it. */
function isHeader(columns: Column[], first: number, below: Rows): boolean {
  const valued = columns.filter((column) => usualKind(column, below) >= NUMBER);
  if (valued.some(({ kinds }) => kinds[first] === TEXT)) return true;
  const alike = valued.filter((column) => column.kinds[first] === usualKind(column, below));
  if (!alike.length) {
    notes.push(`Row ${first} is taken as the header. If it is data, pass header_row 0.`);
    return true;
  }
  const numbers = alike.map(({ cells }) => Number(cells[first]));
  const areYears = alike.every(({ cells }) => isYear(cells[first]) && !isYear(cells[below[0]]));
  // Such as 2026, 2025 or 30, 60, 90.
  const step = numbers[1] - numbers[0];
  const isSequence = (Math.abs(step) === 1 || (step > 0 && numbers.length > 2)) &&
    numbers.every((number, index) => number === numbers[0] + index * step);
  if (areYears && isSequence) return true;
  if (areYears || isSequence) {
    doubts.push(`Row ${first} may be names or data. Pass header_row ${first}, or 0 for no header.`);
  } else {
    notes.push(`There is no header: row ${first} looks like data. If it is the header, pass header_row.`);
  }
  return false;
}

function withHeader(table: Table, widths: number[]): Table {
  if (header_row === 0) return table;
  const { columns, rows } = table;
  const top = header_row ? 0 : findTop(table);
  if (top > 0) notes.push(`The table starts at row ${rows[top]}. Pass header_row to change.`);
  const header = rows[top];
  let below = rows.subarray(top + 1);
  if (!header_row && !isHeader(columns, header, below)) return { columns, rows: rows.subarray(top) };

  const beyond = columns.filter(({ number }) => number > widths[header]);
  const overlong = below.find((row) => filled(beyond, row));
  if (overlong) {
    throw new Error(`Row ${overlong} has more cells than the header. Check its quotes, or pass header_row.`);
  }
  if (takeUnits(columns, below[0], below)) below = below.subarray(1);
  const subheader = isSubheader(columns, header, below[0], below.subarray(1)) ? below[0] : undefined;
  if (subheader) below = below.subarray(1);
  // A printed report repeats its header on each page.
  const isSame = (row: number, other?: number) => other && columns.every(({ cells }) => cells[row] === cells[other]);
  const repeats = keep(below, (row) => isSame(row, header) || isSame(row, subheader));
  return without({ columns, header, subheader, rows: below }, repeats, "the header again");
}

/** If a row holds nothing but units, gives them to the bare numbers below. */
function takeUnits(columns: Column[], row: number, rows: Rows): boolean {
  const named = columns.filter(({ cells }) => cells[row] !== undefined);
  const units = named.map(({ cells }) => unitName(String(cells[row]).replace(/^[[(]|[\])]$/g, "")));
  const areUnits = units.every((unit) => MEASURES.has(unit) || isCurrency(unit));
  if (!named.length || !areUnits || named.some((column) => usualKind(column, rows) !== NUMBER)) return false;
  named.forEach((column, index) => rows.forEach((each) => column.units[each] ??= units[index]));
  notes.push(`Row ${row} gives the units.`);
  return true;
}

/** Says whether a row has names or years above all the numbers, as the second row of a header has. */
function isSubheader(columns: Column[], header: number, first: number, below: Rows): boolean {
  const valued = columns.filter((column) => usualKind(column, below) === NUMBER);
  const hasBlankCorner = [header, first].some((row) => columns[0].cells[row] === undefined);
  const areYears = valued.every(({ cells }) => isYear(cells[first]) && !isYear(cells[below[0]]));
  if (valued.length > 1 && areYears) {
    // Amounts of 2000 and 1950 are no years.
    const years = valued.map(({ cells }) => Number(cells[first]));
    return hasBlankCorner && years.every((year) => year > 2000 && Math.abs(year - years[0]) < years.length);
  }
  const names = new Set(valued.map(({ cells }) => cells[first]));
  const isName = ({ kinds, cells }: Column) => kinds[first] === TEXT && !String(cells[first]).startsWith("#");
  return names.size > (columns[0].cells[first] === undefined ? 0 : 1) && valued.every(isName) &&
    !hasValue(columns, first);
}

function nameOf(column: Column, { header = 0, subheader = 0 }: Table): string {
  const written = `${column.cells[header] ?? ""} ${column.cells[subheader] ?? ""}`;
  return written.replace("T00:00:00", "").replace(/\s+/g, " ").trim() || `column ${column.number}`;
}

/** A date that has lost its format is a count of days such as 46037, or digits such as 20260115. */
function restoreDates(table: Table): void {
  for (const column of table.columns) {
    const { cells, kinds } = column;
    if (!/^((?!to )\p{L}+ )?(date|\p{L}*datum|fecha)$/iu.test(wordsOf(nameOf(column, table)))) continue;
    const dateAt = (row: number) => {
      const days = Number(cells[row]);
      if (days > 25_000 && days < 75_000) return fromSerial(days, false);
      return toDate(String(days).replace(/^((?:19|20)\d\d)(\d\d)(\d\d)$/, "$1-$2-$3"), "ymd");
    };
    const numeric = keep(table.rows, (row) => kinds[row] === NUMBER);
    if (!numeric.length || !numeric.every(dateAt)) continue;
    for (const row of numeric) [cells[row], kinds[row]] = [dateAt(row)!, DATE];
    notes.push(`The numbers in ${nameOf(column, table)} are read as dates.`);
  }
}

// ---- Finding each number's unit

const CURRENCY_NAME = new RegExp(
  "currenc|\\bcc?u?rr?\\b|\\bccy\\b|w[aä]e?hrung|devise|monnaie|moneda|divisa|moeda|valuta|waluta|\\bm[eě]na\\b|" +
    "валют|通貨|货币|币种|통화",
  "i",
);
const UNIT_NAME = /\b(units?|uo ?m|einheit|unité|unidad|unidade|unità|eenheid|measure)(?!\p{L})|単位|单位|단위/iu;
const QUANTITY_NAME = /\b(qty|qté|quantit|quantidade|stock|weight|volume|menge|anzahl|cantidad|aantal)|数量|수량/i;
const COUNT_NAME = new RegExp(`${QUANTITY_NAME.source}|\\b(count|headcount|fte|units|items|hours|days)\\b`, "i");
const MONEY_NAME = /\b(price|cost|revenue|paid|fee|preis|betrag|kosten|prix|montant|precio|importe)s?\b|金額|金额/iu;
// These are money, unless the table has no other quantity.
const AMOUNT_NAME = /\b(amount|value|total|net|gross|tax|vat|due|overdue|gesamt|summe|valeur|valor)\b|wert\b/i;
const IDENTIFIER_NAME = new RegExp(
  "(^| )(id|no|nr|code|zip|postcode|plz|phone|sku|ean|ref)$|nummer$|" +
    "^(account|invoice|order|customer|employee|phone|serial|part) number$",
  "i",
);
const YEAR_NAME = /(^| )(year|fy|jahr|année|año|ano|anno|jaar|rok|год|年)$/i;

function wordsOf(name: string): string {
  return name.replace(/(\p{Ll})(\p{Lu})/gu, "$1 $2").replace(/[^\p{L}\p{Sc}%]+/gu, " ").trim();
}

/** Says whether a column's numbers name things, as ids and years do. */
function isIdentifier(column: Column, table: Table): boolean {
  const name = nameOf(column, table).replace("#", " no");
  const all = (passes: (cell: Cell) => boolean) =>
    table.rows.every((row) => column.kinds[row] !== NUMBER || (passes(column.cells[row]) && !column.units[row]));
  if (YEAR_NAME.test(wordsOf(name))) return all(isYear);
  // A bare "No" may count the votes against, and "Total no" anything.
  const isNamed = IDENTIFIER_NAME.test(wordsOf(name)) && !/^no$|\b(total|by|per|votes?)\b/i.test(wordsOf(name));
  return isNamed && all((cell) => !String(cell).startsWith("-"));
}

/** Returns whether a column of text names currencies or measures. */
function unitsNamedIn(column: Column, table: Table): "currency" | "measure" | undefined {
  const name = wordsOf(nameOf(column, table));
  // ISO 4217 also numbers the currencies.
  const isCode = (row: number) => column.kinds[row] === BLANK || /^\d{1,3}$/.test(String(column.cells[row]));
  if (/^currency( code| id)?$/i.test(name) && table.rows.every(isCode)) return "currency";
  if (usualKind(column, table.rows) !== TEXT) return undefined;
  if (CURRENCY_NAME.test(name)) return "currency";
  const rows = keep(table.rows, (row) => column.kinds[row] === TEXT).slice(0, 5000);
  const units = [...new Set(rows.values().map((row) => unitName(String(column.cells[row]))))].filter((unit) =>
    !isTotal(unit)
  );
  const isMoney = (unit: string) => isCurrency(unit) || CURRENCY_CODES.has(unit.toUpperCase());
  if (units.length && units.filter(isMoney).length > units.length * 0.75) return "currency";
  const measures = units.filter((unit) => MEASURES.has(unit) || isCurrency(unit));
  // A "Unit" may be a flat or a department, unless the table has a quantity. And S, M and L are sizes.
  const isOfQuantity = /uo ?m|measure/i.test(name) ||
    (!name.includes(" ") && table.columns.some((other) => QUANTITY_NAME.test(wordsOf(nameOf(other, table)))));
  if (UNIT_NAME.test(name)) return measures.length || isOfQuantity ? "measure" : undefined;
  const areMeasures = measures.length === units.length || (isOfQuantity && measures.length > units.length / 2);
  return areMeasures && units.some((unit) => unit.length > 1) ? "measure" : undefined;
}

/** Returns the unit that ends a label, as in "Cash USD" and "Flour (kg)". */
const unitInLabel = remembering((text) => {
  const [, bracketed, code] = text.match(/[([](?:in )?([^()[\]]+)[)\]]$|(?:^|[ :])([A-Z]{3})$/) ?? [];
  const unit = unitName(bracketed ?? code ?? "");
  return (isCurrency(unit) && !WORD_CODES.test(unit)) || (bracketed && MEASURES.has(unit)) ? unit : undefined;
});

/** Returns a column of the units that the labels or the headings above them name, if most do and they differ. */
function unitsInLabels({ columns, rows }: Table): Column | undefined {
  const labels = columns.find((column) => usualKind(column, rows) === TEXT);
  if (!labels) return undefined;
  const cells: string[] = [];
  let heading: string | undefined;
  for (const row of rows) {
    const unit = labels.kinds[row] === TEXT ? unitInLabel(labels.cells[row] as string) : undefined;
    if (unit && filled(columns, row) === 1) heading = unit;
    if (unit ?? heading) cells[row] = (unit ?? heading)!;
  }
  const units = Object.values(cells);
  // S, M and L are sizes.
  const differ = new Set(units).size > 1 && units.some((unit) => unit.length > 1 || isCurrency(unit));
  return differ && units.length > rows.length / 2 ? { ...labels, cells } : undefined;
}

/** Returns the columns that name currencies, and those that name measures. */
function unitColumns(table: Table): [Column[], Column[]] {
  const named = Map.groupBy(table.columns, (column) => unitsNamedIn(column, table));
  const [currencies, measures] = [named.get("currency") ?? [], named.get("measure") ?? []];
  const labels = currencies.length || measures.length ? undefined : unitsInLabels(table);
  if (labels) (labels.cells.some((unit) => isCurrency(unit as string)) ? currencies : measures).push(labels);
  // A report that is grouped by currency names each only once, at the left.
  if (currencies[0] === table.columns[0]) {
    const cells = currencies[0].cells.slice();
    table.rows.forEach((row, index) => cells[row] ??= cells[table.rows[index - 1]]);
    currencies[0] = { ...currencies[0], cells };
  }
  return [currencies, measures];
}

/** Gives each bare number the currency or measure that another cell of its row names. */
function spreadUnits(table: Table): void {
  const [currencies, measures] = unitColumns(table);
  const nameIn = (column: Column) => wordsOf(nameOf(column, table));
  const wordsIn = (column: Column) => new Set(nameIn(column).toLowerCase().split(" "));
  const others = table.columns.filter((other) =>
    usualKind(other, table.rows) === NUMBER && !isIdentifier(other, table)
  );
  const hasQuantity = others.some((other) => QUANTITY_NAME.test(nameIn(other)));
  for (const column of others) {
    const name = nameIn(column);
    // "Amount in USD" has been converted already.
    if (name.split(" ").some((word) => word === "%" || (isCurrency(unitName(word)) && !WORD_CODES.test(word)))) {
      continue;
    }
    // "Stock value" and "31-60 days" are money, and "Total qty" is not.
    const isCount = COUNT_NAME.test(name) && !MONEY_NAME.test(name) &&
      !/value|amount|sales volume|\d.*days/i.test(nameOf(column, table));
    const isMoney = !isCount && (MONEY_NAME.test(name) || (hasQuantity && AMOUNT_NAME.test(name)));
    let sources = [...(isCount ? [] : currencies), ...(isMoney ? [] : measures)];
    // "Fee currency" goes with "Fee", and leaves the other columns to a plain "Currency".
    const own = sources.filter((source) => !wordsIn(source).isDisjointFrom(wordsIn(column)));
    const plain = sources.filter((source) => measures.includes(source) || /^\S+( code)?$/i.test(nameIn(source)));
    sources = [own, plain, sources].find((found) => found.length) ?? [];
    if (!sources.length || sources.includes(column)) continue;
    const unitOf = remembering((text) => {
      if (MISSING.test(text)) return "";
      return CURRENCY_CODES.has(text.toUpperCase()) ? text.toUpperCase() : unitName(text);
    });
    for (const row of table.rows) {
      const own = column.units[row];
      // Many currencies share a sign.
      if (column.kinds[row] !== NUMBER || (own && !CURRENCY_SIGN.test(own))) continue;
      const units = sources.map(({ cells }) => unitOf(String(cells[row] ?? ""))).filter(Boolean);
      if (units.length) column.units[row] = units.join(", ");
    }
  }
}

// ---- Finding the rows that are not data

const AVERAGE_WORDS = "average|avg|mean|durchschnitt|mittelwert|moyenne|promedio";
const TOTAL_WORDS = "(sub|sous|grand|sub-|sous-|grand |eind)?tota(l|ls|le|li|les|is|al|ux)|sum|som|som[am]a|suma|" +
  "\\p{L}*summ[ae]|(ins)?gesamt(betrag|kosten|umsatz)?|(teil|gesamt)?ergebnis|totalt|i alt|yhteensä|razem|ogółem|" +
  "łącznie|celkem|spolu|ukupno|összesen|toplam|jumlah|tổng|(под[ыи]|и)того?|всего|разом|σύνολο|المجموع|الإجمالي|סה.?כ|" +
  `कुल|รวม|tot\\.|[Σ∑]$|overall|(gross|net|operating) (profit|income|margin|loss)|profit|ebit(da)?|gewinn|${AVERAGE_WORDS}`;
// These scripts put no space between a group's name and the word.
const JOINED_TOTAL_WORDS = "[合小総总總累][計计]|汇总|[합소총]계|^[計계]";
const TOTAL_LABEL = new RegExp(
  `^\\P{L}*(${TOTAL_WORDS}|${JOINED_TOTAL_WORDS})(?!\\p{L})|((?<!\\p{L})(${TOTAL_WORDS})|${JOINED_TOTAL_WORDS})\\P{L}*$`,
  "iu",
);
const AVERAGE_LABEL = new RegExp(AVERAGE_WORDS, "i");
const GRAND_TOTAL_LABEL = /^(grand )?tota(l|ls|le|al)\W*$|^(gesamt(summe|betrag)?|summe|итого|[合総总][計计])\W*$/i;
// Rows that repeat what others hold, though not as their sum.
const REPEAT_LABEL = new RegExp(
  "^\\W*(of which|thereof|davon|dont|di cui|waarvan|w tym|в том числе)(?!\\p{L})|" +
    "^((opening|closing|beginning|ending) balance|(balance )?((carried|brought) forward|[bc]/f)|übertrag|" +
    "(anfangs|end)(saldo|bestand)|(saldo|solde) (ini[ct]ial|final)|(record|row) count)\\P{L}*$",
  "iu",
);
const BALANCE_NAME = /balance|saldo|solde|kontostand|running|cumul/i;
// These speak for a total only in a row that adds up, or directly below one.
const GROUP_LABEL = new RegExp(
  "^\\W*(all|every\\w+|combined|team|group|dept|department|net|gross|ytd|q[1-4]|h[12]|fy\\d*|alle|tous|todos|" +
    "netto|brutto|gesamt\\w+|total\\w*|result|balance|amount due)\\b|^[^\\p{L}\\p{N}]+$|:$",
  "iu",
);
const STATISTIC_LABEL = /^(count|min(imum)?|max(imum)?|median|std\w*)\W*$/i;
/** A label may be spaced out for show, as in T O T A L. */
const closeUp = (text: string) => /^(\S +)+\S$/.test(text) ? text.replaceAll(" ", "") : text;
const isTotal = remembering((text) =>
  (text.length < 40 || /^total for /i.test(text)) && TOTAL_LABEL.test(closeUp(text))
);

// Any row may equal the sum of its neighbours by chance. So each match is weighed, in bits: 1 + 1 = 2 has none,
// and 120.50 + 87.25 = 207.75 has ten. These are the bits that a row needs to count as a possible total.
const BITS = {
  throughout: 3.5,
  atOneEnd: 8,
  anywhere: 14,
  // In all its columns together, each of which adds so many.
  across: 9,
  perColumn: 3,
  // On top of those, if the row has a date or another of its numbers does not add up.
  contradicted: 7,
  // A row with no label at all is left out unasked.
  sure: 8,
};

/** The numbers of a column that somebody might add up, without zeros, in whole steps of its last decimal place. */
type Amounts = { rows: Rows; values: Float64Array };
/** A row that adds up so many others. */
type Sum = { row: number; parts: number; bits: number };

function totalLabel(columns: Column[], row: number): string | undefined {
  const column = columns.find(({ cells, kinds }) => kinds[row] === TEXT && isTotal(cells[row] as string));
  return column?.cells[row] as string | undefined;
}

/** Returns a column's amounts, also unit by unit, and in both directions: a total may stand above its parts. */
function* amountsOf(column: Column, rows: Rows): Generator<Amounts> {
  const numeric = keep(rows, (row) => column.kinds[row] === NUMBER);
  const failures = (mark: string) => numeric.slice(0, 2000).filter((row) => isNaN(toNumber(column.cells[row], mark)));
  const [mark] = DECIMAL_MARKS.toSorted((a, b) => failures(a).length - failures(b).length);
  const numberAt = (row: number) => toNumber(column.cells[row], mark) || 0;
  // A column of 1, 2, 3… numbers the rows.
  if (numeric.every((row, index) => numberAt(row) === numberAt(numeric[0]) + index)) return;
  let scale = 1;
  const all = keep(numeric, (row) => {
    const number = numberAt(row);
    while (scale < 1e6 && Math.abs(number * scale - Math.round(number * scale)) > 1e-4) scale *= 10;
    return number;
  });
  const byUnit = column.units.length ? [...Map.groupBy(all, (row) => column.units[row]).values()] : [];
  for (const group of byUnit.length > 1 ? [all, ...byUnit.map((rows) => new Int32Array(rows))] : [all]) {
    const values = new Float64Array(group.length);
    group.forEach((row, index) => values[index] = Math.round(numberAt(row) * scale));
    yield { rows: group, values };
    yield { rows: group.toReversed(), values: values.reverse() };
  }
}

/** Allows for a total that was worked out before its parts were rounded. */
function isAbout(value: number, sum: number, parts = Infinity): boolean {
  return Math.abs(value - sum) <= Math.min(Math.abs(value) / 900, parts / 2);
}

function gcd(a: number, b: number): number {
  return b ? gcd(b, a % b) : Math.abs(a);
}

/** Weighs the match between the value at `index` and the `sum` of so many before it. */
function weigh({ rows, values }: Amounts, index: number, parts: number, sum: number): Sum {
  const value = values[index];
  const nearest = values.subarray(index - Math.min(parts, 20), index);
  const steps = Math.abs(value) / nearest.reduce(gcd, value);
  const bits = Math.log2(Math.max(1, (steps - 1) / (2 * Math.abs(value - sum) + 1))) + (parts > 2 && steps > 3 ? 3 : 0);
  // A repeated amount, even after a refund, is common.
  return { row: rows[index], parts, bits: nearest.includes(value) ? 0 : bits };
}

/** Finds the `marked` rows that add up the others before them, back to the start or to an earlier marked row. */
function findMarkedSums(amounts: Amounts, marked: Set<number>): Sum[] {
  const found: Sum[] = [];
  const starts = [{ sum: 0, count: 0 }];
  let sum = 0;
  let count = 0;
  for (const [index, value] of amounts.values.entries()) {
    const candidates = marked.has(amounts.rows[index]) ? [...starts.slice(-50).reverse(), starts[0]] : [];
    const start = candidates.find((start) => count > start.count && isAbout(value, sum - start.sum));
    if (start) {
      found.push(weigh(amounts, index, count - start.count, sum - start.sum));
      starts.push({ sum, count });
    } else {
      sum += value;
      count += 1;
    }
  }
  return found;
}

/**
 * Finds the longest run of groups, from the first row on, that each end in their own sum. Every way to cut the
 * groups is kept open, so that a row which adds up by chance does not hide the true subtotals after it.
 */
function findGroups(amounts: Amounts): Sum[] {
  type Cut = { index: number; sum: number; closes?: Sum; previous?: Cut };
  const cuts: Cut[] = [{ index: 0, sum: 0 }];
  let sum = 0;
  amounts.values.forEach((value, index) => {
    const previous = cuts.find((cut) => cut.index < index && isAbout(value, sum - cut.sum, index - cut.index));
    const closes = previous && weigh(amounts, index, index - previous.index, sum - previous.sum);
    sum += value;
    if (closes) cuts.push({ index: index + 1, sum, closes, previous });
    if (cuts.length > 20) cuts.splice(1, 1);
  });
  const found: Sum[] = [];
  for (let cut = cuts.at(-1); cut?.closes; cut = cut.previous) found.push(cut.closes);
  return found.reverse();
}

/** Finds the rows that equal a short run just before them, wherever that starts. */
function findRuns(amounts: Amounts, gapped: Set<number>): Sum[] {
  const { rows, values } = amounts;
  const found: Sum[] = [];
  values.forEach((value, index) => {
    // A small value matches too easily to count.
    if (Math.abs(value) < 2 ** (BITS.anywhere - 3) * rows.length && !gapped.has(rows[index])) return;
    let sum = 0;
    // Refunds can bring a sum back down, but only a row with a gap is worth that search.
    const most = gapped.has(rows[index]) ? Infinity : Math.abs(value);
    for (let parts = 1; parts <= Math.min(index, 50) && Math.abs(sum) < most; parts++) {
      sum += values[index - parts];
      if (sum === value && parts > 1) found.push(weigh(amounts, index, parts, sum));
    }
  });
  return found;
}

/** Finds the last few rows, if together they equal all the others, as a breakdown below a list does. */
function findBreakdown(amounts: Amounts): Sum[] {
  const { rows, values } = amounts;
  const whole = values.reduce((sum, value) => sum + value, 0);
  let sum = 0;
  for (let count = 1; count < Math.min(50, values.length / 2); count++) {
    sum += values.at(-count)!;
    if (count === 1 || !sum || sum !== whole - sum) continue;
    const bits = Math.log2(Math.abs(sum) / values.reduce(gcd));
    return Array.from(rows.slice(-count), (row) => ({ row, parts: values.length - count, bits }));
  }
  return [];
}

function totalBits(sums: Sum[]): number {
  return sums.reduce((total, { bits }) => total + bits, 0);
}

/** Finds the `marked` rows, if they all add up in some column, and by at least so many bits. */
function provedTotals({ columns, rows }: Table, marked: Set<number>, bits = 0): number[] {
  if (!marked.size) return [];
  return columns.flatMap((column) => {
    return [
      ...amountsOf(column, rows).flatMap((amounts) => {
        const found = findMarkedSums(amounts, marked);
        const allAddUp = found.length === keep(amounts.rows, (row) => marked.has(row)).length;
        // One row that equals its neighbour proves little.
        const isProved = found.some(({ parts }) => parts > 1) || found.length > 1 || rows.length === 2;
        return allAddUp && isProved && totalBits(found) >= bits ? found.map(({ row }) => row) : [];
      }),
    ];
  });
}

/** Returns each row that adds up others, with the bits that it has beyond those that it needs. */
function weighSums(amounts: Amounts, gapped: Set<number>, throughout: number): [number, number][] {
  const { rows } = amounts;
  const groups = findGroups(amounts);
  const covered = groups.reduce((count, { parts }) => count + parts + 1, 0);
  const isThroughout = covered >= rows.length - Number(groups.length > 1);
  const forGroups = isThroughout ? throughout : BITS.atOneEnd + Math.log2(rows.length / covered);
  const groupBits = totalBits(groups) - forGroups;

  const runs = findRuns(amounts, gapped);
  // A gap where the others have a label speaks for a total, unless most such rows do not add up.
  const withGap = [...findMarkedSums(amounts, gapped), ...runs.filter(({ row }) => gapped.has(row))];
  const gaps = keep(rows, (row) => gapped.has(row)).length;
  const areTotals = new Set(withGap.map(({ row }) => row)).size > gaps / 2;
  const forGap = areTotals ? 0 : BITS.atOneEnd + Math.log2(gaps);

  const beyond = (needed: number) => ({ row, bits }: Sum): [number, number] => [row, bits - needed];
  return [
    ...groups.map(({ row }): [number, number] => [row, groupBits]),
    ...withGap.map(beyond(forGap)),
    ...runs.map(beyond(BITS.anywhere + Math.log2(rows.length))),
    ...findBreakdown(amounts).map(beyond(BITS.atOneEnd)),
  ];
}

/** Finds the rows that add up others too well for chance, whatever they are called. */
function possibleTotals({ columns, rows }: Table, gapped: Set<number>, throughout = BITS.throughout): number[] {
  const weighed = new Map<Column, Map<number, number>>();
  for (const column of columns) {
    for (const amounts of amountsOf(column, rows)) {
      const best = weighed.get(column) ?? new Map();
      weighed.set(column, best);
      for (const [row, bits] of weighSums(amounts, gapped, throughout)) {
        best.set(row, Math.max(bits, best.get(row) ?? -Infinity));
      }
    }
  }
  const isContradicted = (row: number) => {
    const disagrees = ([{ kinds, cells }, best]) => kinds[row] === NUMBER && !best.has(row) && !isYear(cells[row]);
    return columns.some(({ kinds }) => kinds[row] === DATE) || [...weighed].some(disagrees);
  };
  const isPossible = ([row, bits]: [number, number]) =>
    bits >= 0 && (bits >= BITS.contradicted || !isContradicted(row));
  return [...weighed.values()].flatMap((best) => [...best].filter(isPossible).map(([row]) => row));
}

/** Finds the rows that close a group in each of several columns, though too roundly for any one to tell. */
function totalsAcross(table: Table): number[] {
  const columns = table.columns.filter((column) =>
    usualKind(column, table.rows) === NUMBER && !isIdentifier(column, table)
  );
  if (columns.length < 2) return [];
  const sums = columns.flatMap((column) => {
    const found = amountsOf(column, table.rows).take(2).flatMap(findGroups).filter(({ bits }) => bits);
    return [...new Map(found.map((sum) => [sum.row, sum])).values()];
  });
  return [...Map.groupBy(sums, ({ row }) => row)].filter(([, agreeing]) => {
    // Columns in proportion, such as net and tax, weigh the same and tell nothing more.
    const distinct = [...new Set(agreeing.map(({ bits }) => bits))];
    const bits = distinct.reduce((total, each) => total + each + BITS.perColumn, 0);
    return agreeing.length === columns.length && distinct.length > 1 && bits >= BITS.across;
  }).map(([row]) => row);
}

/** Says whether the last row starts unlike all the others, as a total with a blank or a word in the dates does. */
function endsOddly({ columns, rows }: Table): boolean {
  if (rows.length < 3 || !columns.some(({ kinds }) => kinds[rows.at(-1)!] === NUMBER)) return false;
  const first = columns.find(({ kinds }) => kinds[rows[0]] !== BLANK);
  if (first?.kinds[rows.at(-1)!] === NUMBER || columns.some(({ kinds }) => kinds[rows.at(-1)!] === DATE)) return false;
  return rows.findIndex((row) => first?.kinds[row] !== first?.kinds[rows[0]]) === rows.length - 1;
}

function without(table: Table, leftOut: Iterable<number>, as?: string): Table {
  const gone = new Set(leftOut);
  if (!gone.size) return table;
  if (as) notes.push(`Left out as ${as}: row ${listRows([...gone].sort((a, b) => a - b))}.`);
  return { ...table, rows: keep(table.rows, (row) => !gone.has(row)) };
}

/** Leaves out footnotes and section headings: lone words among numbers or dates, or set apart below the table. */
function withoutRemarks(table: Table): Table {
  const { columns, rows } = table;
  const lastFull = rows.findLastIndex((row) => filled(columns, row) > 1);
  if (lastFull < 0) return table;
  const valued = new Set(columns.filter((column) => usualKind(column, rows) >= NUMBER));
  let isBelowTable = Boolean(totalLabel(columns, rows[lastFull]));
  const remarks = keep(rows, (row, index) => {
    if (columns.every(({ cells }) => cells[row] === undefined || /^[-=_]{3,}$/.test(cells[row] as string))) return true;
    const column = filled(columns, row) === 1 && columns.find(({ kinds }) => kinds[row] === TEXT);
    if (!column) return false;
    if (index > lastFull) {
      const text = String(column.cells[row]);
      isBelowTable ||= row > rows[index - 1] + 1 || /^[*#†]|: /.test(text) || isTotal(text);
    }
    return valued.has(column) || (index > lastFull && isBelowTable);
  });
  return without(table, remarks, "headings or footnotes");
}

/** Says whether the next row's label is set in further, or extends this one's as 1.1 does 1. */
function isParent({ cells, indents }: Column, row: number, next?: number): boolean {
  if (next === undefined || cells[row] === undefined) return false;
  if ((indents[next] ?? 0) > (indents[row] ?? 0)) return true;
  const [label, below] = [String(cells[row]), String(cells[next])];
  return below.startsWith(label) && /[.:]/.test(below.charAt(label.length));
}

/** Sorts the rows with numbers by how their labels differ from those of the others. */
function markRows(table: Table) {
  const { columns, rows } = table;
  const labels = columns.filter((column) =>
    [TEXT, DATE].includes(usualKind(column, rows)) || isIdentifier(column, table)
  );
  const amounts = columns.filter((column) => !labels.includes(column));
  // An opening balance does no harm in a column of balances, beside those of the movements.
  const movements = amounts.filter((column) => amounts.length === 1 || !BALANCE_NAME.test(nameOf(column, table)));
  const usual = labels.filter(({ kinds }) => keep(rows, (row) => kinds[row] !== BLANK).length >= rows.length / 2);
  const [called, named, gapped, bare] = Array.from({ length: 4 }, () => new Set<number>());
  const marks = { called, named, gapped, bare };
  const hasLabel = (row: number, pattern: RegExp) =>
    labels.some(({ kinds, cells }) => kinds[row] === TEXT && pattern.test(cells[row] as string));
  const isStatistic = (row: number) => usual.length === 1 && hasLabel(row, STATISTIC_LABEL);
  const isOtherStatistic = (row: number, next: number) =>
    isStatistic(next) && usual[0].cells[row] !== usual[0].cells[next];
  // Among several labels, "Team A" or "Q1" is an ordinary value.
  const isGroup = (row: number) =>
    hasLabel(row, usual.length === 1 ? GROUP_LABEL : /^\W*(alle?|tous|todos)\W*$|^\*+$/i);
  const dates = usual.filter((column) => usualKind(column, rows) === DATE);
  const full = amounts.filter(({ kinds }) => keep(rows, (row) => kinds[row] === BLANK).length < rows.length / 3);
  // A total may show only in how it is laid out.
  const standsOut = (row: number, index: number) =>
    (index === rows.length - 1 && row > rows[index - 1] + 1) ||
    dates.some(({ kinds }) => kinds[row] === TEXT) ||
    full.length - filled(full, row) > 1 ||
    labels.some((column) => isParent(column, row, rows[index + 1]));
  const size = (cell: Cell = 0) => Math.abs(toNumber(cell, ".") || toNumber(cell, ",") || 0);
  const labelled = keep(rows, (row) => totalLabel(columns, row));
  const isLargest = (row: number) => {
    return columns.some(({ kinds, cells }) => {
      return kinds[row] === NUMBER && rows.every((other) => size(cells[other]) <= size(cells[row]));
    });
  };
  rows.forEach((row, index) => {
    if (!columns.some(({ kinds }) => kinds[row] === NUMBER)) return;
    const hasGap = usual.some(({ kinds }) => kinds[row] === BLANK);
    const label = totalLabel(columns, row);
    if (hasLabel(row, REPEAT_LABEL)) {
      if (movements.some(({ kinds }) => kinds[row] === NUMBER)) marks.called.add(row);
    } else if (label) {
      // In a whole record, "Total Energies" is a name and "Average" a rating. "North total" beside "North" is not.
      const rest = closeUp(label).replace(TOTAL_LABEL, "").replace(/^\P{L}+|\P{L}+$/gu, "");
      const namesGroup = rest && [-1, 1].some((step) =>
        rowText(labels, rows[index + step]).includes(rest) &&
        !totalLabel(columns, rows[index + step])
      );
      const isName = rest ? !namesGroup && !/^for /i.test(rest) : AVERAGE_LABEL.test(label);
      // With no other label to go by, a lone total would be the last row or the largest.
      const isRecord = usual.length > 1 ||
        (rest && labelled.length === 1 && index < rows.length - 1 && !isLargest(row));
      (isName && isRecord && !hasGap ? marks.named : marks.called).add(row);
      if (usual.length === 1) marks.gapped.add(row);
    } else if (isStatistic(row) && (marks.called.has(rows[index - 1]) || isOtherStatistic(row, rows[index + 1]))) {
      marks.called.add(row);
    } else if (labels.length && labels.every(({ cells }) => cells[row] === undefined)) {
      marks.bare.add(row);
      marks.gapped.add(row);
    } else if (hasGap || isGroup(row) || standsOut(row, index)) {
      marks.gapped.add(row);
    }
  });
  return marks;
}

/** Returns the numbers below a table's one plain total, such as a budget to compare it with. */
function belowTotal({ columns, rows }: Table, proved: number[]): Rows {
  const plain = [...new Set(proved)].filter((row) => GRAND_TOTAL_LABEL.test(totalLabel(columns, row) ?? ""));
  const isLast = plain.length === 1 && proved.every((row) => row <= plain[0]);
  const above = isLast ? keep(rows, (row) => row < plain[0] && hasValue(columns, row)).length : 0;
  return keep(rows, (row) => above && row > plain[0] && columns.some(({ kinds }) => kinds[row] === NUMBER));
}

function withoutTotals(table: Table): Table {
  const { called, named, gapped, bare } = markRows(table);
  // A formula in nearly every row numbers the rows.
  const worked = table.columns.filter(({ derived }) => derived.size < 0.8 * table.rows.length);
  const derivedAs = (how: string) => keep(table.rows, (row) => worked.some(({ derived }) => derived.get(row) === how));
  const sure = [
    ...derivedAs("sum"),
    ...provedTotals(table, called),
    ...(named.size ? provedTotals(table, called.union(named), BITS.throughout) : []),
    ...(bare.size ? provedTotals(table, called.union(bare), BITS.sure) : []),
  ];
  const data = without(table, sure, "totals");
  if (totals === "keep" || skip_rows?.length === 0) return data;

  const possible = new Set([
    ...called,
    ...derivedAs("difference"),
    ...belowTotal(table, sure),
    ...possibleTotals(data, gapped),
    ...totalsAcross(data),
  ]);
  if (endsOddly(data)) possible.add(data.rows.at(-1)!);
  // A grand total shows only once the subtotals are gone. And one that does not add up speaks for subtotals.
  const rest = without(data, possible);
  if (rest.rows.length < data.rows.length) possibleTotals(rest, gapped, 0).forEach((row) => possible.add(row));
  const unsure = keep(data.rows, (row) => possible.has(row));
  if (totals === "drop") return without(data, unsure, "totals");
  // Numbers that name none of these rows were meant for another file.
  if (unsure.length && !skip_rows?.some((row: number) => possible.has(row))) {
    const examples = Array.from(unsure.slice(0, 3), (row) => clip(rowText(table.columns, row))).join("; ");
    doubts.push(
      `Row ${listRows(unsure)} may be a total of other rows (${examples}). ` +
        'Pass skip_rows with the rows to leave out, or totals as "drop" for all of them or "keep" if they are data.',
    );
  }
  return data;
}

// ---- Typing the columns

const DURATION_NAME =
  /hours|\bhrs\b|duration|spent|worked|elapsed|overtime|stunden|dauer|arbeitszeit|heures|durée|horas|\bore\b|uren/i;

type Value = Cell | null | object;
/** `value` and `unitOf` give a row's. */
type Typed = { facts: Record<string, unknown>; value: (row: number) => Value; unitOf?: (row: number) => string | null };

/** Returns the styles in which every cell of a kind can be read, and a cell that they read differently. */
function readings(column: Column, rows: Rows, kind: number, styles: string[]) {
  const read = (text: string, style: string) => kind === DATE ? toDate(text, style) : toDigits(text, style);
  const seen = new Set<Cell>();
  let example: string | undefined;
  let isShown = false;
  for (const row of rows) {
    const cell = column.cells[row];
    if (column.kinds[row] !== kind || typeof cell === "number" || seen.has(cell) || CLOCK.test(cell)) continue;
    if (seen.size < 20_000) seen.add(cell);
    const values = styles.map((style) => read(cell, style));
    isShown ||= values.includes(undefined);
    styles = styles.filter((_, index) => values[index]);
    if (new Set(values.filter(Boolean)).size > 1) example ??= cell;
  }
  return { styles, example: styles.length > 1 ? example : undefined, isShown };
}

function typeNumbers(column: Column, table: Table, mark: string): Typed {
  const { cells, kinds, units } = column;
  const numeric = keep(table.rows, (row) => kinds[row] === NUMBER);
  const found = new Set(numeric.values().map((row) => units[row] ?? ""));
  const isTimeOfDay = found.size === 1 && found.has(CLOCK_UNIT) && !DURATION_NAME.test(nameOf(column, table)) &&
    numeric.every((row) => toNumber(cells[row], mark) >= 0 && toNumber(cells[row], mark) < 24);
  if (isTimeOfDay) return { facts: { type: "time" }, value: (row) => toClock(toNumber(cells[row], mark)) };

  const isInMinutes = /^(?!.*\b(h+|hrs?|hours?)\b).*\b(mm?:ss|min(s|utes)?)\b/i.test(nameOf(column, table));
  const value = (row: number) => {
    const cell = cells[row];
    if (isInMinutes && /^\d+:\d\d$/.test(cell as string)) return toNumber(cell, mark) / 60;
    const digits = typeof cell === "string" && cell.length > 16 && toDigits(cell, mark);
    return digits ? JSON.rawJSON(digits) : toNumber(cell, mark);
  };
  if (found.delete(CLOCK_UNIT)) found.add("hours");
  // A bare number among dollars is dollars, but among percentages it may be a fraction.
  if (found.size === 2 && [...found].some(isCurrency)) found.delete("");
  if (found.size > 1) {
    return { facts: { type: "number" }, value, unitOf: (row) => units[row]?.replace(CLOCK_UNIT, "hours") ?? null };
  }
  const [unit] = found;
  return { facts: { type: unit === "hours" ? "duration" : "number", ...(unit && { unit }) }, value };
}

/** Says whether a balance mostly moves by an amount of its row, or of the one before if the newest comes first. */
function isRunningBalance(column: Column, table: Table, mark: string): boolean {
  if (!BALANCE_NAME.test(nameOf(column, table))) return false;
  const at = ({ cells }: Column, row: number) => toNumber(cells[row] ?? NaN, mark);
  const all = keep(table.rows.subarray(0, SAMPLE_ROWS), (row) => column.kinds[row] === NUMBER);
  const rows = keep(all, (row, index) => at(column, row) !== at(column, all[index - 1]));
  const others = table.columns.filter((other) => other !== column);
  return [0, 1].some((back) => {
    const moved = keep(rows, (row, index) => {
      const step = Math.abs(at(column, row) - at(column, rows[index - 1]));
      return others.some((other) => Math.abs(Math.abs(at(other, rows[index - back])) - step) < 0.005);
    });
    return moved.length > Math.max(1, (rows.length - 1) * 0.75);
  });
}

/** Says whether the mark in an example such as 1,200 groups thousands, by what is around it. */
function isGrouped(example: string, column: Column, table: Table): boolean {
  const hasComma = example.includes(",");
  // Where dollars and pounds are written, a comma groups thousands.
  if (/[$£¥₹].*,/.test(example) && !/R\$/.test(example)) return true;
  const hasHundreds = table.rows.some((row) => /^\D*[1-9]\d\d\D*$/.test(String(column.cells[row])));
  if (sheet.delimiter === ",") {
    return hasComma && (hasHundreds || /amount|revenue|sales|salary|budget/i.test(nameOf(column, table)));
  }
  // Beside 350, a decimal would be written 1,2 and not 1,200.
  return hasHundreds && /[.,]\d\d0\D*$/.test(example);
}

/** Types the columns. One that leaves its decimal mark or date order open takes that of the others, if they agree. */
function typeColumns(table: Table): Typed[] {
  const { columns, rows } = table;
  const read = columns.map((column) => {
    const counts = [0, 0, 0, 0];
    for (const row of rows) counts[column.kinds[row]] += 1;
    const kind = [NUMBER, DATE].find((kind) => counts[kind] > (rows.length - counts[BLANK]) / 2) ?? TEXT;
    const isEmpty = counts[BLANK] === rows.length;
    if (kind === TEXT) return { kind, isEmpty, styles: [], isShown: false, example: undefined };
    // 15/01/26 may also be 26 January 2015.
    const orders = date_order ? DATE_ORDERS : [...DATE_ORDERS, "ymd"];
    return { kind, isEmpty, ...readings(column, rows, kind, kind === DATE ? orders : DECIMAL_MARKS) };
  });

  return columns.map((column, index): Typed => {
    const { cells, kinds } = column;
    const { kind, isEmpty, example } = read[index];
    let { styles } = read[index];
    const type = kind === DATE ? "date" : "number";
    const asWritten = (row: number) => cells[row] === undefined ? null : String(cells[row]);
    if (isEmpty) return { facts: { type: "empty" }, value: () => null };
    if (kind === TEXT) return { facts: { type: "text" }, value: asWritten };
    if (!styles.length) {
      return { facts: { type: "text", ambiguous: `Its ${type}s are written in conflicting ways.` }, value: asWritten };
    }
    if (example) {
      const shown = read.filter((other) => other.kind === kind && other.isShown && other.styles.length === 1);
      const agreed = new Set(shown.map((other) => other.styles[0]));
      if (kind === NUMBER && isGrouped(example, column, table)) agreed.add(example.includes(",") ? "." : ",");
      if (agreed.size !== 1 || !styles.includes([...agreed][0])) {
        const advice = `pass ${kind === DATE ? "date_order" : "decimal"} as "${styles.join('" or "')}"`;
        return { facts: { type, ambiguous: `${example}: ${advice}.` }, value: asWritten };
      }
      styles = [...agreed];
    }
    const readDate = remembering((text) => toDate(text, styles[0])!);
    const typed: Typed = kind === DATE
      ? { facts: { type }, value: (row) => readDate(cells[row] as string) }
      : typeNumbers(column, table, styles[0]);
    if (kind === NUMBER && isIdentifier(column, table)) typed.facts.no_sum = "Its numbers are not amounts.";
    if (kind === NUMBER && isRunningBalance(column, table, styles[0])) typed.facts.no_sum = "It is a running balance.";

    const strays = keep(rows, (row) => kinds[row] !== kind && kinds[row] !== BLANK);
    // Among codes such as 0123 and A17, 456 is a code too.
    const isCodes = kind === NUMBER && strays.some((row) => /^(0\d+|\d{16,})$/.test(String(cells[row])));
    if (isCodes) return { facts: { type: "text" }, value: asWritten };
    const value = (row: number) =>
      kinds[row] === kind ? typed.value(row) : kinds[row] === BLANK ? null : asWritten(row);
    if (!strays.length) return { ...typed, value };
    notes.push(`${nameOf(column, table)} has text among its ${type}s, in row ${listRows(strays)}.`);
    const examples = Array.from(strays.slice(0, 5), (row) => clip(cells[row]));
    return { ...typed, facts: { type: "mixed", [`not_${type}s`]: examples }, value };
  });
}

/** Names the columns, each differently. One that mixes units gets a column of them beside it. */
function nameColumns(table: Table): Typed[] {
  const taken = new Set<string>();
  const claim = (wanted: string) => {
    let name = wanted;
    for (let count = 2; taken.has(name); count++) name = `${wanted} (${count})`;
    taken.add(name);
    return name;
  };
  const names = table.columns.map((column) => claim(nameOf(column, table)));
  const unknown = args.columns?.find((name: string) => !names.includes(name));
  if (unknown !== undefined) throw new Error(`There is no column ${unknown}. The table has: ${names.join(", ")}.`);

  return typeColumns(table).flatMap(({ facts, value, unitOf }, index) => {
    const name = names[index];
    const isUnused = facts.type === "empty" && table.columns[index].cells[table.header!] === undefined;
    if (isUnused || args.columns?.includes(name) === false) return [];
    if (!unitOf) return [{ facts: { name, ...facts }, value }];
    const units = claim(`${name} unit`);
    notes.push(`${name} mixes units, so it has no single sum.`);
    return [
      { facts: { name, ...facts, unit_column: units }, value },
      { facts: { name: units, type: "unit" }, value: unitOf },
    ];
  });
}

// ---- The result

// Less than the limit on a run's output.
const MOST_PRINTED = 3_000_000;
let unwritten = "";

/** Prints in pieces, since all of a large table at once would not fit in memory. */
function print(text: string, isLast = false): void {
  unwritten += text;
  if (unwritten.length < 60_000 && !isLast) return;
  let bytes = new TextEncoder().encode(unwritten);
  while (bytes.length) bytes = bytes.subarray(Deno.stdout.writeSync(bytes));
  unwritten = "";
}

function printList<T>(items: T[] | Rows, printItem: (item: T) => void): void {
  print("[");
  items.forEach((item, index) => {
    if (index) print(",");
    printItem(item);
  });
  print("]");
}

function printRows(columns: Typed[], rows: Rows): void {
  const unsure = columns.filter(({ facts }) => facts.ambiguous).map(({ facts }) => `${facts.name}: ${facts.ambiguous}`);
  if (doubts.length || unsure.length) throw new Error([...doubts, ...unsure].join("\n"));
  const keys = columns.map(({ facts }) => `${JSON.stringify(facts.name)}:`);
  const lineOf = (row: number) => `{${columns.map(({ value }, index) => keys[index] + JSON.stringify(value(row)))}}`;
  let room = MOST_PRINTED;
  const count = tools.isCalled ? -1 : rows.findIndex((row) => (room -= Buffer.byteLength(lineOf(row)) + 1) < 0);
  if (count >= 0) {
    notes.unshift(`Only the first ${count} of ${rows.length} rows are here. A tool that calls read_table gets all.`);
    rows = rows.slice(0, count);
  }
  // The notes come first, for a model that is shown only the start.
  print(`{"notes":${JSON.stringify(notes)},"columns":${JSON.stringify(columns.map(({ facts }) => facts))},"rows":`);
  printList(rows, (row) => print(lineOf(row)));
  print("}\n", true);
}

/** The compact form, which reports what is unsure instead of failing, and shows the file's first and last rows. */
function printColumns(columns: Typed[], rows: Rows, found: Table): void {
  const asWritten = (shown: Rows) => {
    return Object.fromEntries(Array.from(shown, (row) => [row, found.columns.map(({ cells }) => clip(cells[row]))]));
  };
  const head = {
    rows: rows.length,
    notes: [...doubts, ...notes],
    first_rows: asWritten(found.rows.slice(0, 5)),
    last_rows: asWritten(found.rows.subarray(5).slice(-5)),
  };
  print(`${JSON.stringify(head).slice(0, -1)},"columns":`);
  printList(columns, ({ facts, value }) => {
    const isUnsure = doubts.length && (facts.type === "number" || facts.type === "duration");
    print(JSON.stringify({ ...(isUnsure && { ambiguous: "See the notes." }), ...facts }).slice(0, -1) + ',"values":');
    printList(rows, (row) => print(JSON.stringify(value(row))));
    print("}");
  });
  print("}\n", true);
}

const sheet = chooseSheet(await readSheets());
const found = chooseTable(findTables(sheet));
const body = withoutRemarks(withHeader(found, sheet.widths));
restoreDates(body);
spreadUnits(body);
const table = without(withoutTotals(body), skip_rows ?? []);
const columns = nameColumns(table);
if (by_column) printColumns(columns, table.rows, found);
else printRows(columns, table.rows);
