// Prints a document a part at a time, or the passages that hold a phrase.
// PDFium gives a PDF's characters and their places. anydoc reads Word, PowerPoint and their kin.
import { isUtf8 } from "node:buffer";
import { getBOMEncoding, legacyHookDecode, normalizeEncoding } from "npm:@exodus/bytes@1/encoding.js";

const { path, offset = 0, search = "", encoding, show, skip_scans } = args;
// The model is shown 16,000 characters of an output, and four pictures. Code gets the whole text.
const PART_CHARS = tools.isCalled ? Infinity : 15_000;
const PART_PICTURES = 4;
const CONTEXT_CHARS = 200;
const notes = new Set<string>();
/** The offset at which each page of a PDF starts. */
const pageOffsets: number[] = [];
/** The pages whose text can only be looked at. */
const scans: { start: number; draw: () => Promise<void> }[] = [];
let isCutShort = false;

function tidy(text: string): string {
  return text.replace(/\r\n?/g, "\n").normalize("NFC");
}

/** Uses Unicode's small figures where it can, so that 10⁶ never reads as 106. */
function smallText(text: string, isRaised: boolean): string {
  const figures = isRaised ? "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁼⁽⁾" : "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎";
  const small = [...text].map((character) => figures["0123456789+-−=()".indexOf(character)]);
  if (small.every(Boolean)) return small.join("");
  if (/^(st|nd|rd|th|[\s®™*†‡]+)$/.test(text)) return text;
  return `${isRaised ? "^" : "_"}(${text})`;
}

/** Turns a character of a symbol font into the one that it draws. */
function symbol(font: string, character: string): string {
  const code = character.charCodeAt(0) & 0xff;
  let [codes, drawn] = ["", ""];
  if (/^wingdings ?2/i.test(font)) [codes, drawn] = ["OPQRST£", "✗✓☒☑☒☒☐"];
  else if (/^wingdings/i.test(font)) [codes, drawn] = ["opqr¨xûüýþ§lnØàè", "☐☐☐☐☐☒✗✓☒☑▪●■➢→→"];
  else if (/^webdings/i.test(font)) [codes, drawn] = ["acr", "✓☐✗"];
  else if (/^(open)?symbol/i.test(font)) [codes, drawn] = ["£³¹±´¸°»¥®·-ÖabgdDmpsSW", "≤≥≠±×÷°≈∞→•−√αβγδΔμπσΣΩ"];
  return drawn[codes.indexOf(String.fromCharCode(code))] ?? character;
}

function tableRow(cells: string[]): string {
  return cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ");
}

function merged(arrow: "←" | "↑"): string {
  notes.add("In tables, ← and ↑ mark a cell that is merged with the one to its left or above it");
  return arrow;
}

/** Saves a picture outside out/, and prints the line that has the model shown it. */
async function showPicture(name: string, data: Uint8Array): Promise<void> {
  const file = `pictures/${path.replace(/[^\p{L}\p{N}]+/gu, "-").slice(-50)}-${name}`;
  await Deno.mkdir("pictures", { recursive: true });
  await Deno.writeFile(file, data);
  console.log(`[Picture: ${file}]`);
}

// Laying out a page. Lengths are in points, and `y` is a baseline, counted downwards.

type Box = { left: number; right: number; top: number; bottom: number };
type Word = { text: string; left: number; right: number; y: number; size: number; order: number; isSpaced: boolean };
type Cell = Word & { isRuled?: boolean };
type Line = Cell[];
type Span = { left: number; right: number };

const RIGHT_TO_LEFT = /[\p{Script=Arabic}\p{Script=Hebrew}]/u;
const LIST_MARK = /^([•◦▪●■➢·*☐☑☒✓-]|\(?(\d{1,3}|[a-z]|[ivx]+)[.)])$/i;

let lastColumns: Span[] = [];

function overlap(a: Span, b: Span): number {
  return Math.min(a.right, b.right) - Math.max(a.left, b.left);
}

function widen(span: Span, by: Span): void {
  span.left = Math.min(span.left, by.left);
  span.right = Math.max(span.right, by.right);
}

function toLines(words: Word[], rules: Box[]): Line[] {
  const rows: Word[][] = [];
  for (const word of words.toSorted((a, b) => a.y - b.y)) {
    const first = rows.at(-1)?.[0];
    if (first && word.y - first.y < Math.min(word.size, first.size) / 2) rows.at(-1)!.push(word);
    else rows.push([word]);
  }
  return rows.map((row) => {
    const middle = row[0].y - row[0].size / 3;
    const borders = rules.filter((rule) => rule.top < middle && middle < rule.bottom && rule.right - rule.left < 3);
    const cells: Word[][] = [];
    for (const word of row.sort((a, b) => a.left - b.left)) {
      const last = cells.at(-1)?.at(-1);
      if (last && isSameCell(last, word, borders, last === row[0])) cells.at(-1)!.push(word);
      else cells.push([word]);
    }
    return fillBorders(cells.map(toCell), borders);
  });
}

/** Widens each cell that stands alone between two borders, so that its alignment does not matter. */
function fillBorders(line: Line, borders: Box[]): Line {
  if (line.length < 2) return line;
  return line.map((cell, index) => {
    const left = Math.max(...borders.map((border) => border.left).filter((x) => x < cell.left + 1));
    const right = Math.min(...borders.map((border) => border.right).filter((x) => x > cell.right - 1));
    const isAlone = !(line[index - 1]?.right > left + 3) && !(line[index + 1]?.left < right - 3);
    return isAlone && isFinite(right - left) ? { ...cell, left: left + 3, right: right - 3, isRuled: true } : cell;
  });
}

function isSameCell(last: Word, word: Word, borders: Box[], isFirst: boolean): boolean {
  if (borders.some((border) => border.right > last.right - 1 && border.left < word.left + 1)) return false;
  const gap = (word.left - last.right) / Math.max(word.size, last.size);
  if (isFirst && gap < 3 && LIST_MARK.test(last.text) && /^\p{L}/u.test(word.text)) return true;
  // Text that runs under the next cell is not part of it.
  if (gap < -0.5 && Math.abs(word.order - last.order) > 1) return false;
  const isBetweenFigures = /\d$/.test(last.text) && /^\d/.test(word.text);
  return gap < (isBetweenFigures ? 0.65 : 1);
}

function toCell(words: Word[]): Cell {
  const place = { ...words[0], right: Math.max(...words.map((word) => word.right)) };
  if (words.some((word) => RIGHT_TO_LEFT.test(word.text))) words.sort((a, b) => a.order - b.order);
  const texts = words.map((word, index) => {
    const last = words[index - 1];
    if (!last) return word.text;
    const isSpaced = (word.isSpaced && word.order === last.order + 1) || -overlap(last, word) > word.size / 6;
    return isSpaced ? ` ${word.text}` : word.text;
  });
  return { ...place, text: texts.join("").replace(/~~( ?)~~/g, "$1") };
}

function fillsItsWidth(cells: Cell[]): boolean {
  const width = Math.max(...cells.map((cell) => cell.right - cell.left));
  const full = cells.filter((cell) => !cell.isRuled && cell.right - cell.left > Math.max(0.7 * width, 9 * cell.size));
  return full.length >= Math.max(2, cells.length / 2);
}

function hasRunOnSentences(cells: Cell[]): boolean {
  const runOn = cells.filter((cell) => /^[\p{Ll}\p{Lo}]/u.test(cell.text) && /\p{L} \p{L}|\p{Lo}{8}/u.test(cell.text));
  return runOn.length >= cells.length / 3;
}

/** Tells two columns of prose from two columns of a table. */
function areProse(left: Cell[], right: Cell[]): boolean {
  if (!fillsItsWidth(left) || !fillsItsWidth(right)) return false;
  const isDrawnInTurn = Math.max(...left.map((cell) => cell.order)) < Math.min(...right.map((cell) => cell.order));
  return isDrawnInTurn || hasRunOnSentences(left) && hasRunOnSentences(right);
}

/** Splits lines into passages in reading order: columns of prose come one after the other. */
function passages(lines: Line[]): Line[][] {
  const starts = Map.groupBy(lines.flat(), (cell) => Math.round(cell.left));
  for (const [start] of [...starts].filter(([, cells]) => cells.length > 1).sort(([a], [b]) => a - b)) {
    const gutter = start - 3;
    const crosses = (line: Line) => line.some((cell) => cell.left < gutter && gutter < cell.right);
    for (let from = 0, to = 0; from < lines.length; from = to + 1) {
      for (to = from; to < lines.length && !crosses(lines[to]);) to++;
      const side = (isLeft: boolean) =>
        lines.slice(from, to).map((line) => line.filter((cell) => cell.left < gutter === isLeft))
          .filter((line) => line.length);
      const sides = [side(true), side(false)];
      if (!areProse(sides[0].flat(), sides[1].flat())) continue;
      if (RIGHT_TO_LEFT.test(sides[0][0][0].text) && RIGHT_TO_LEFT.test(sides[1][0][0].text)) sides.reverse();
      return [lines.slice(0, from), ...sides, lines.slice(to)].flatMap(passages);
    }
  }
  return lines.length ? [lines] : [];
}

/** Finds a table's columns from its fullest rows first, so that a heading over several does not join them. */
function columnsOf(rows: Line[]): Span[] {
  const columns: Span[] = [];
  for (const row of rows.toSorted((a, b) => b.length - a.length)) {
    for (const cell of row) {
      const [column, other] = columns.filter((column) => overlap(column, cell) > 0);
      if (other) continue;
      const sharing = column
        ? row.filter((each) => each === cell || each.isRuled && overlap(column, each) > 0)
        : [cell];
      if (column && sharing.length === 1) widen(column, cell);
      else {
        // Cells that stand side by side show that the column was a merged cell.
        if (column) columns.splice(columns.indexOf(column), 1);
        columns.push(...sharing.map(({ left, right }) => ({ left, right })));
      }
    }
  }
  columns.sort((a, b) => a.left - b.left);

  joinHeadings(columns, rows);
  // A table that goes on from an earlier page keeps its columns, even those that are empty here.
  const under = (span: Span) => lastColumns.filter((last) => overlap(last, span) > 0);
  const goesOn = [...columns, ...rows.flat()].every((span) => under(span).length === 1) &&
    new Set(columns.flatMap(under)).size === columns.length;
  // A few cells may stand under its columns by chance, but do not then line up with them.
  const linesUp = (cell: Cell) =>
    under(cell).some((last) =>
      Math.min(Math.abs(last.left - cell.left), Math.abs(last.right - cell.right)) < cell.size / 2
    );
  if (goesOn && (columns.length > Math.max(2, lastColumns.length / 2) || rows.flat().every(linesUp))) {
    return lastColumns;
  }
  if (columns.length > 2 && rows.length > 1) lastColumns = columns;
  return columns;
}

/** Joins a heading with no cells to the nearest cells with no heading: it is only aligned another way. */
function joinHeadings(columns: Span[], rows: Line[]): void {
  const header = fullest(rows.slice(0, 3));
  const body = rows.slice(rows.indexOf(header) + 1).flat();
  const has = (cells: Cell[], column: Span) => cells.some((cell) => overlap(column, cell) > 0);
  for (const heading of columns.filter((column) => has(header, column) && !has(body, column))) {
    const index = columns.indexOf(heading);
    const beside = [columns[index - 1], columns[index + 1]].filter((column) => column && !has(header, column));
    const [nearest] = beside.sort((a, b) => overlap(b, heading) - overlap(a, heading));
    if (!nearest) continue;
    widen(nearest, heading);
    columns.splice(index, 1);
  }
}

function fullest(rows: Line[]): Line {
  return rows.reduce((most, row) => row.length > most.length ? row : most);
}

function hasOtherColumns(row: Line, above: Line[]): boolean {
  const columns = fullest(above);
  return row.length >= columns.length &&
    columns.some((column) => row.filter((cell) => overlap(column, cell) > 0).length > 1);
}

/** Gives each line as text. Lines with several cells become the rows of a table, empty cells included. */
function layOut(lines: Line[]): string {
  const texts = lines.map((line) => line[0].text);
  const isFar = (index: number, sizes: number) =>
    lines[index][0].y - lines[index - 1][0].y > sizes * lines[index][0].size;
  const isRow = (index: number) => lines[index]?.length > 1;
  for (let from = 0, to = 1; from < lines.length; from = to++) {
    if (!isRow(from)) continue;
    // A table goes on over wrapped cells and subheadings, up to a wide gap, a line of prose or another table.
    const isProseLine = (line: Line) =>
      line.length === 1 && lines[from].filter((cell) => overlap(cell, line[0]) > 0).length > 1;
    const isNextTable = () => to > from + 2 && isFar(to, 2) && hasOtherColumns(lines[to], lines.slice(from, to));
    while (to < lines.length && !isFar(to, 5) && !isProseLine(lines[to]) && !isNextTable()) to++;
    while (!isRow(to - 1) && (isFar(to - 1, 2) || lines[to - 1][0].left < lines[from][0].right)) to--;
    const rows = lines.slice(from, to);
    const columns = columnsOf(rows.filter((row) => row.length > 1));
    rows.forEach((row, index) => {
      const cells = columns.map(() => "");
      let place = -1;
      for (const cell of row) {
        const found = columns.findIndex((column) => column.right > cell.left);
        place = Math.max(found < 0 ? columns.length - 1 : found, place);
        cells[place] += cells[place] ? `  ${cell.text}` : cell.text;
        while (cell.isRuled && columns[place + 1]?.right < cell.right + 3) cells[++place] = merged("←");
      }
      if (row.length > 1 || place > 0) texts[from + index] = tableRow(cells);
    });
  }
  return texts.map((text, index) => (index && isFar(index, 2.2) ? `\n${text}` : text).trimEnd()).join("\n");
}

// PDF. The numbers are those of PDFium's headers.

const [PATH, IMAGE, FORM] = [2, 3, 5];
const [LINK, STRIKE_OUT, STAMP, INK, POPUP, WIDGET] = [2, 12, 13, 15, 16, 20];
const [BUTTON, CHECKBOX, RADIO] = [1, 2, 3];
const PASSWORD_ERROR = 4;
const PICTURE_SIDE = 1600;
// A page with a large picture and fewer characters than this is a scan with a stamp or a caption.
const SCAN_CHARS = 200;

let pdfium;
let scratch: number;
const SCRATCH_BYTES = 1 << 17;

function range(count: number): number[] {
  return Array.from({ length: Math.max(0, count) }, (_, index) => index);
}

function floats(count: number): number[] {
  return [...new Float32Array(pdfium.pdfium.HEAPU8.buffer, scratch, count)];
}

function stringFrom(getter: string, ...handles: unknown[]): string {
  const size = pdfium[getter](...handles, scratch, SCRATCH_BYTES);
  return size > 2 && size <= SCRATCH_BYTES ? pdfium.pdfium.UTF16ToString(scratch) : "";
}

/** Returns the box around two corners, as a reader sees it who follows text that runs at `angle`. */
function upright([x1, y1, x2, y2]: number[], angle: number): Box {
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  const xs = [x1 * cos + y1 * sin, x2 * cos + y2 * sin];
  const ys = [x1 * sin - y1 * cos, x2 * sin - y2 * cos];
  return { left: Math.min(...xs), right: Math.max(...xs), top: Math.min(...ys), bottom: Math.max(...ys) };
}

/** Gives each object that a page draws, with its corners on the page, also from within groups. */
function* drawn(objects: number[], place = (corners: number[]) => corners): Generator<[number, number[]]> {
  for (const object of objects) {
    if (pdfium.FPDFPageObj_GetType(object) !== FORM) {
      pdfium.FPDFPageObj_GetBounds(object, scratch, scratch + 4, scratch + 8, scratch + 12);
      yield [object, place(floats(4))];
      continue;
    }
    pdfium.FPDFPageObj_GetMatrix(object, scratch);
    const [a, b, c, d, e, f] = floats(6);
    const point = (x: number, y: number) => [a * x + c * y + e, b * x + d * y + f];
    const parts = range(pdfium.FPDFFormObj_CountObjects(object)).map((i) => pdfium.FPDFFormObj_GetObject(object, i));
    yield* drawn(parts, ([x1, y1, x2, y2]) => place([...point(x1, y1), ...point(x2, y2)]));
  }
}

/** Returns the corners of the page's thin lines, the area of its pictures, and how many figures it draws. */
function readDrawing(page: number) {
  const objects = range(pdfium.FPDFPage_CountObjects(page)).map((index) => pdfium.FPDFPage_GetObject(page, index));
  const drawing = { rules: [] as number[][], pictureArea: 0, figures: 0 };
  for (const [object, corners] of drawn(objects)) {
    const type = pdfium.FPDFPageObj_GetType(object);
    const [width, height] = [Math.abs(corners[2] - corners[0]), Math.abs(corners[3] - corners[1])];
    if (type === IMAGE) drawing.pictureArea += width * height;
    if (type !== PATH) continue;
    const isLargeRectangle = Math.max(width, height) > 20 && [4, 5].includes(pdfium.FPDFPath_CountSegments(object));
    if (Math.min(width, height) < 3) drawing.rules.push(corners);
    // A large rectangle shades or frames text. Anything else may be a tick or a chart.
    else if (!isLargeRectangle) drawing.figures += 1;
  }
  return drawing;
}

/** Returns the page's form fields, its comments, and the lines with which a reviewer struck text out. */
function readAnnotations(page: number, form: number) {
  const found = { fields: [] as [string, number[]][], comments: [] as string[], rules: [] as number[][], marks: 0 };
  for (const index of range(pdfium.FPDFPage_GetAnnotCount(page))) {
    const annotation = pdfium.FPDFPage_GetAnnot(page, index);
    const type = pdfium.FPDFAnnot_GetSubtype(annotation);
    const entry = (key: string) => stringFrom("FPDFAnnot_GetStringValue", annotation, key);
    if (type === WIDGET) {
      const kind = pdfium.FPDFAnnot_GetFormFieldType(form, annotation);
      const name = stringFrom("FPDFAnnot_GetFormFieldName", form, annotation) || entry("T");
      const value = stringFrom("FPDFAnnot_GetFormFieldValue", form, annotation) || entry("V");
      let text = value && kind !== BUTTON ? `[Form field ${name}: ${value.replace(/\s+/g, " ")}]` : "";
      if (kind === CHECKBOX || kind === RADIO) text = ["", "Off"].includes(entry("AS") || value) ? "☐" : "☒";
      if (text && pdfium.FPDFAnnot_GetRect(annotation, scratch)) found.fields.push([text, floats(4)]);
    } else if (type !== LINK && type !== POPUP && entry("Contents")) {
      found.comments.push(`[Comment${entry("T") && ` by ${entry("T")}`}: ${entry("Contents")}]`);
    }
    if (type === STAMP || type === INK) found.marks += 1;
    for (let quad = 0; type === STRIKE_OUT && pdfium.FPDFAnnot_GetAttachmentPoints(annotation, quad, scratch); quad++) {
      const [left, top, right, , , bottom] = floats(8);
      found.rules.push([left, (top + bottom) / 2, right, (top + bottom) / 2]);
    }
    pdfium.FPDFPage_CloseAnnot(annotation);
  }
  return found;
}

/** Returns the page's words by the angle at which they run, and how many characters have no known meaning. */
function readWords(page: number) {
  const text = pdfium.FPDFText_LoadPage(page);
  const byAngle = new Map<number, Word[]>();
  let [object, angle, size, font] = [0, 0, 0, ""];
  let [characters, unknown] = [0, 0];
  // Whether the file has a space here, and whether it has one or PDFium supposes one.
  let [isSpaced, isApart] = [false, false];
  for (const index of range(pdfium.FPDFText_CountChars(text))) {
    let character = String.fromCodePoint(pdfium.FPDFText_GetUnicode(text, index));
    if (/\s/.test(character)) {
      isSpaced ||= !pdfium.FPDFText_IsGenerated(text, index);
      isApart = true;
      continue;
    }
    const isNewObject = object !== (object = pdfium.FPDFText_GetTextObject(text, index));
    if (isNewObject) {
      pdfium.FPDFText_GetMatrix(text, index, scratch);
      const [a, b, c, d] = floats(4);
      angle = (Math.round(Math.atan2(b, a) / (Math.PI / 12)) + 24) % 24 * (Math.PI / 12);
      size = Math.abs(pdfium.FPDFText_GetFontSize(text, index) * (a * d - b * c) / Math.hypot(a, b));
      pdfium.FPDFText_GetFontInfo(text, index, scratch, SCRATCH_BYTES, 0);
      font = pdfium.pdfium.UTF8ToString(scratch).replace(/^[A-Z]{6}\+/, "");
    }
    // PDFium marks a hyphen at the end of a line with this code.
    if (character === "\x02") character = "-";
    const isWingding = /^wingdings/i.test(font) && character <= "ÿ";
    if (isWingding || /[\uF000-\uF0FF]/.test(character)) character = symbol(font, character);
    if (/[\p{Cc}\p{Co}\uFFFD]/u.test(character) || !isWingding && pdfium.FPDFText_HasUnicodeMapError(text, index)) {
      character = "\uFFFD";
      unknown += 1;
    }
    characters += 1;
    pdfium.FPDFText_GetLooseCharBox(text, index, scratch);
    const { left, right, top, bottom } = upright(floats(4), angle);
    // A bitmap font's size says nothing of how large it is drawn.
    if (!(size > (bottom - top) / 6)) size = bottom - top;

    const words = byAngle.get(angle) ?? byAngle.set(angle, []).get(angle)!;
    const last = words.at(-1);
    if (last && !isNewObject && !isSpaced && -overlap(last, { left, right }) < size / (isApart ? 6 : 3)) {
      last.text += character;
      widen(last, { left, right });
    } else {
      pdfium.FPDFText_GetCharOrigin(text, index, scratch, scratch + 8);
      const origin = [...new Float64Array(pdfium.pdfium.HEAPU8.buffer, scratch, 2)];
      const y = upright([...origin, ...origin], angle).top;
      words.push({ text: character, left, right, y, size, order: words.length, isSpaced });
    }
    isSpaced = isApart = false;
  }
  pdfium.FPDFText_ClosePage(text);
  return { byAngle, characters, unknown };
}

/** Marks the words that are raised, lowered or struck out. */
function markWords(words: Word[], rules: Box[]): void {
  const flat = rules.filter((rule) => rule.bottom - rule.top < 3);
  words.forEach((word, index) => {
    const last = words[index - 1];
    const rise = last ? (last.y - word.y) / last.size : 0;
    const isShifted = Math.abs(rise) > 0.1 && Math.abs(rise) < 0.7 && word.size < 0.85 * last.size;
    if (isShifted && Math.abs(word.left - last.right) < last.size / 3) {
      Object.assign(word, { text: smallText(word.text, rise > 0), y: last.y, size: last.size });
    }
    const isStruck = flat.some((rule) => {
      const height = (word.y - (rule.top + rule.bottom) / 2) / word.size;
      if (height < 0.15 || height > 0.55 || overlap(rule, word) < 0.8 * (word.right - word.left)) return false;
      // A chart's grid may cross a label too, but it does not start where a word does.
      return words.some((first) => first.y === word.y && Math.abs(first.left - rule.left) < word.size / 2);
    });
    if (isStruck) word.text = `~~${word.text}~~`;
  });
}

function readPage(page: number, form: number, number: number): { text: string; isScan: boolean } {
  const drawing = readDrawing(page);
  const annotations = readAnnotations(page, form);
  const { byAngle, characters, unknown } = readWords(page);
  if (!byAngle.size) byAngle.set(0, []);
  const parts = [...byAngle].sort(([, a], [, b]) => b.length - a.length).map(([angle, words], index) => {
    const rules = [...drawing.rules, ...annotations.rules].map((corners) => upright(corners, angle));
    markWords(words, rules);
    for (const [text, corners] of index ? [] : annotations.fields) {
      const box = upright(corners, angle);
      const beside = words.filter((word) => box.top < word.y - word.size / 3 && word.y - word.size / 2 < box.bottom);
      const [label] = beside.sort((a, b) => overlap(b, box) - overlap(a, box));
      words.push({ ...box, text, y: label?.y ?? box.bottom, size: label?.size ?? 10, order: Infinity, isSpaced: true });
    }
    return passages(toLines(words, rules)).map(layOut).join("\n\n");
  });
  const pictureShare = drawing.pictureArea / (pdfium.FPDF_GetPageWidthF(page) * pdfium.FPDF_GetPageHeightF(page));
  const figures = drawing.figures + annotations.marks;
  const isPicture = characters ? characters < SCAN_CHARS && pictureShare > 0.3 : pictureShare + figures > 0;
  const isScan = isPicture || unknown > characters / 5;
  if (tools.isCalled && !skip_scans && isScan && (unknown || !characters)) {
    throw new Error(
      `Page ${number} of ${path} is a scan, which only the model can read. Pass skip_scans for the rest.`,
    );
  }
  parts.push(...annotations.comments);
  if (isScan) parts.push("[This page is a scan, or its text cannot be extracted]");
  else if (pictureShare || figures || unknown) {
    parts.push(`[Pictures, drawn marks or symbols are left out: show=${number}]`);
  }
  return { text: parts.filter(Boolean).join("\n"), isScan };
}

async function drawPage(page: number, form: number, number: number): Promise<void> {
  const { encode } = await import("npm:jpeg-js@0.4");
  const sides = [pdfium.FPDF_GetPageWidthF(page), pdfium.FPDF_GetPageHeightF(page)];
  const [width, height] = sides.map((side) => Math.ceil(side * PICTURE_SIDE / Math.max(...sides)));
  const bitmap = pdfium.FPDFBitmap_Create(width, height, 1);
  const WITH_ANNOTATIONS_AS_RGBA = 0x11;
  pdfium.FPDFBitmap_FillRect(bitmap, 0, 0, width, height, 0xffffffff);
  pdfium.FPDF_RenderPageBitmap(bitmap, page, 0, 0, width, height, 0, WITH_ANNOTATIONS_AS_RGBA);
  pdfium.FPDF_FFLDraw(form, bitmap, page, 0, 0, width, height, 0, WITH_ANNOTATIONS_AS_RGBA);
  const data = new Uint8Array(pdfium.pdfium.HEAPU8.buffer, pdfium.FPDFBitmap_GetBuffer(bitmap), width * height * 4);
  await showPicture(`page-${number}.jpg`, encode({ width, height, data }, 85).data);
  pdfium.FPDFBitmap_Destroy(bitmap);
}

async function readPdf(bytes: Uint8Array): Promise<string> {
  const { init } = await import("npm:@embedpdf/pdfium@2");
  const wasmBinary = await Deno.readFile(new URL(import.meta.resolve("npm:@embedpdf/pdfium@2/pdfium.wasm")));
  pdfium = await init({ wasmBinary });
  pdfium.PDFiumExt_Init();
  scratch = pdfium.pdfium.wasmExports.malloc(SCRATCH_BYTES + bytes.length);
  pdfium.pdfium.HEAPU8.set(bytes, scratch + SCRATCH_BYTES);
  const pdf = pdfium.FPDF_LoadMemDocument(scratch + SCRATCH_BYTES, bytes.length, "");
  if (!pdf && pdfium.FPDF_GetLastError() === PASSWORD_ERROR) {
    throw new Error(`${path} has a password. Ask for a copy without one.`);
  }
  if (!pdf) throw new Error(`${path} is a damaged PDF.`);
  const form = pdfium.PDFiumExt_InitFormFillEnvironment(pdf, pdfium.PDFiumExt_OpenFormFillInfo());
  const count = pdfium.FPDF_GetPageCount(pdf);
  if (pdfium.FPDFDoc_GetAttachmentCount(pdf)) notes.add("Files that are attached inside the PDF are left out");
  if (pdfium.FPDF_GetFormType(pdf) > 1) notes.add("The PDF holds an XFA form, whose entries may be left out");

  async function withPage<T>(number: number, use: (page: number, form: number, number: number) => T) {
    const page = pdfium.FPDF_LoadPage(pdf, number - 1);
    if (!page) {
      throw new Error(number > count ? `${path} has ${count} pages.` : `Page ${number} of ${path} is damaged.`);
    }
    pdfium.FORM_OnAfterLoadPage(page, form);
    const result = await use(page, form, number);
    pdfium.FORM_OnBeforeClosePage(page, form);
    pdfium.FPDF_ClosePage(page);
    return result;
  }
  if (show) return withPage(show, drawPage).then(() => "");

  let text = "";
  for (let number = 1; number <= count; number++) {
    isCutShort = !search.trim() && text.length > offset + PART_CHARS + 2;
    if (isCutShort) break;
    const page = await withPage(number, readPage);
    const start = text.length;
    pageOffsets.push(start);
    text += tidy(`[Page ${number} of ${count}]\n${page.text}\n\n`);
    if (page.isScan) scans.push({ start, draw: () => withPage(number, drawPage) });
  }
  return text.trimEnd();
}

// Word and PowerPoint. anydoc passes over some of what their reader sees, so that is first written into the XML as text.

// About 2,000 pages, and what fits in the sandbox's memory.
const MAX_XML_MB = 20;
const SLIDE_MARK = "\uE000";
// anydoc makes a space of a tab, which would join two figures into one.
const TAB_MARK = "\uE001";
// anydoc counts 1, 2, 3 where Word counts 01, 02, 03.
const ZERO_MARK = "\uE002";
// What RTF and .doc put on deleted text, which anydoc runs together with the text that replaces it.
const DELETION = /\\deleted\b|\x63\x48..\x64\x68/s;
const UNMARKED_CHANGES = "it has tracked changes, which only a .docx shows. Ask for it as a .docx";
// The parts of an archive that anydoc passes over without a trace.
const UNREAD_PARTS = {
  "Files that are embedded in it": /\/embeddings\/(?!Microsoft_Excel)|\/afchunk/i,
  "Charts of the newer kinds, such as waterfalls,": /\/charts\/chartEx/,
  "Handwritten marks": /\/ink\//,
  "Sound and video": /\.(mp[34]|m4[av]|wav|wm[av]|mov)$/i,
};
const TICKS = /[☐☑☒✓✔✗✘□]/;

function attribute(xml: string, name: string): string {
  return xml.match(new RegExp(`\\b${name}="([^"]*)"`))?.[1] ?? "";
}

/** Matches each whole element of this name. It must be one that does not nest. */
function elements(name: string): RegExp {
  return new RegExp(`<${name}(?: [^>]*)?(?<!/)>.*?</${name}>`, "gs");
}

function isOn(xml: string, name: string): boolean {
  const tag = xml.match(new RegExp(`<w:${name}(?: [^>]*)?/?>`))?.[0];
  return tag !== undefined && !["0", "false", "off"].includes(attribute(tag, "w:val"));
}

/** Returns an element's text, still escaped as XML. */
function textIn(xml: string): string {
  const pieces = xml.replace(elements("mc:Fallback"), "").matchAll(
    /<(?:[wa]:t|p:text)(?: [^>]*)?>([^<]*)|<\/[wa]:p>|<w:tab\/>/g,
  );
  return [...pieces].map((piece) => piece[1] ?? " ").join("").replace(/\s+/g, " ").trim();
}

function wordText(text: string): string {
  return `<w:t xml:space="preserve">${text}</w:t>`;
}

function wordRun(text: string): string {
  return `<w:r>${wordText(text)}</w:r>`;
}

function spellOutRun(run: string, styles: Map<string, string>): string {
  const own = run.replace(elements("w:rPrChange"), "").match(elements("w:rPr"))?.[0] ?? "";
  const style = own + (styles.get(attribute(own, "w:rStyle w:val")) ?? "");
  if (isOn(style, "vanish") && textIn(run)) {
    notes.add("Hidden text is left out");
    return "";
  }
  if (run.includes("<w:checkBox")) {
    return wordRun(isOn(run, /<w:checked\b/.test(run) ? "checked" : "default") ? "☒" : "☐") + run;
  }
  if (run.includes("<w:ddList")) {
    const chosen = Number(attribute(run, "w:result w:val") || attribute(run, "w:default w:val"));
    return wordRun(attribute(run.match(/<w:listEntry [^>]*>/g)?.[chosen] ?? "", "w:val")) + run;
  }
  const font = attribute(style, "w:ascii");
  const shift = attribute(style, "w:vertAlign w:val");
  return run.replace(/(?<=<w:t(?: [^>]*)?>)[^<]+/g, (text) => {
    if (/^(wingdings|webdings|symbol$)/i.test(font)) {
      return text.replace(/&\w+;|./g, (one) => one[1] ? one : symbol(font, one));
    }
    // A mark may also be raised by hand, in half points.
    if (text.length < 3 && Number(attribute(style, "w:position w:val")) >= 6) return smallText(text, true);
    return shift.endsWith("script") ? smallText(text, shift === "superscript") : text;
  });
}

function spellOutSymbol(tag: string): string {
  const character = String.fromCharCode(parseInt(attribute(tag, "w:char"), 16) || 0xfffd);
  return wordText(`&#${symbol(attribute(tag, "w:font"), character).charCodeAt(0)};`);
}

function spellOutWord(xml: string, comments: Map<string, string>, styles: Map<string, string>): string {
  return xml
    .replace(/<(\/?)w:delText\b/g, "<$1w:t")
    .replace(/<(\/?)w:delInstrText\b/g, "<$1w:instrText")
    .replace(elements("w:pPrChange"), "")
    // A deleted paragraph takes no number from those that stay.
    .replace(
      elements("w:pPr"),
      (style) => /<w:(del|moveFrom) /.test(style) ? '<w:pPr><w:numPr><w:numId w:val="0"/></w:numPr></w:pPr>' : style,
    )
    .replace(/<(\/?)w:(ins|del|moveTo|moveFrom)( [^>]*)?>/g, (tag, isEnd, kind) => {
      notes.add("The document has tracked changes that nobody has accepted yet, marked [inserted …] and [deleted …]");
      if (tag.endsWith("/>")) return "";
      const verb = kind === "ins" || kind === "moveTo" ? "inserted" : "deleted";
      return wordRun(isEnd ? "]" : `[${verb} by ${attribute(tag, "w:author") || "someone"}: `);
    })
    .replace(elements("w:rt"), "")
    .replace(elements("w:ruby"), (ruby) => wordText(textIn(ruby)))
    .replace(/<w:r(?: [^>]*)?>(?:(?!<w:r[ >]).)*?<\/w:r>/gs, (run) => spellOutRun(run, styles))
    .replace(/<w:sym [^>]*>/g, spellOutSymbol)
    .replace(/<w:noBreakHyphen ?\/>/g, wordText("-"))
    .replace(/<w:tab ?\/>/g, wordText(TAB_MARK))
    .replace(/<v:textpath [^>]*>/g, (tag) => tag + wordText(attribute(tag, "string")))
    .replace(/<w:commentReference [^>]*>/g, (tag) => wordText(comments.get(attribute(tag, "w:id")) ?? ""));
}

/** Has a bullet that is a tick or a box counted as a label, which anydoc keeps. */
function spellOutBullet(level: string): string {
  const bullet = attribute(level, "w:lvlText w:val");
  const drawn = symbol(attribute(level, "w:ascii"), bullet);
  if (!level.includes('"bullet"') || !TICKS.test(drawn)) return level;
  return level.replace('"bullet"', '"decimal"').replace(`w:lvlText w:val="${bullet}"`, `w:lvlText w:val="${drawn}"`);
}

/** Marks the numbers of a list's labels that have a leading zero, as in Section 1.01. */
function spellOutZeros(list: string): string {
  const levels = (list.match(elements("w:lvl")) ?? []).filter((level) => level.includes('"decimalZero"'));
  const padded = levels.map((level) => `%${Number(attribute(level, "w:ilvl")) + 1}`);
  return list.replace(/%\d/g, (place) => padded.includes(place) ? ZERO_MARK + place : place);
}

/** Word counts on through the lists that share a definition and change nothing in it, so they are made one list. */
function joinLists(xml: string, numbering: string): string {
  const lists = (numbering.match(elements("w:num")) ?? []).filter((list) => !list.includes("<w:lvlOverride"));
  const firstIds = new Map<string, string>();
  for (const shared of Map.groupBy(lists, (list) => attribute(list, "w:abstractNumId w:val")).values()) {
    for (const list of shared) firstIds.set(attribute(list, "w:numId"), attribute(shared[0], "w:numId"));
  }
  return xml.replace(/(?<=<w:numId w:val=")\d+/g, (id) => firstIds.get(id) ?? id);
}

function spellOutSlide(xml: string, comments: string[]): string {
  const shape = (text: string) => `<p:sp><p:txBody><a:p><a:r><a:t>${text}</a:t></a:r></a:p></p:txBody></p:sp>`;
  const isHidden = /<p:sld [^>]*show="(0|false)"/.test(xml);
  return xml
    .replace(elements("a:r"), (run) => {
      const rise = parseInt(attribute(run, "baseline"));
      return rise ? run.replace(/(?<=<a:t>)[^<]+/, (text) => smallText(text, rise > 0)) : run;
    })
    .replace(/<p:spTree[^>]*>/, (tag) => tag + shape(SLIDE_MARK + (isHidden ? ", hidden" : "")))
    .replace("</p:spTree>", (tag) => comments.map((comment) => shape(`[Comment: ${comment}]`)).join("") + tag);
}

/** Returns the archive with its XML spelled out. */
async function spellOut(bytes: Uint8Array): Promise<Uint8Array> {
  const { strFromU8, strToU8, unzipSync, zipSync } = await import("npm:fflate@0.8");
  let xmlBytes = 0;
  const files = unzipSync(bytes, {
    filter({ name, originalSize }) {
      if (/\.(xml|rels)$/.test(name)) xmlBytes += originalSize;
      if (xmlBytes > MAX_XML_MB * 1e6) {
        throw new Error(`it holds more than ${MAX_XML_MB} MB of XML. Ask for it as a PDF`);
      }
      for (const [what, pattern] of Object.entries(UNREAD_PARTS)) {
        if (pattern.test(name)) notes.add(`${what} are left out`);
      }
      return true;
    },
  });
  const named = (pattern: RegExp) => Object.keys(files).filter((name) => pattern.test(name));
  const read = (name: string) => (files[name] ? strFromU8(files[name]) : "");
  const rewrite = (pattern: RegExp, change: (xml: string, name: string) => string) => {
    for (const name of named(pattern)) files[name] = strToU8(change(read(name), name));
  };

  const comments = new Map((read("word/comments.xml").match(elements("w:comment")) ?? []).map((comment) => [
    attribute(comment, "w:id"),
    ` [Comment by ${attribute(comment, "w:author") || "someone"}: ${textIn(comment)}]`,
  ]));
  const styles = new Map(
    (read("word/styles.xml").match(elements("w:style")) ?? []).map((style) => [attribute(style, "w:styleId"), style]),
  );
  rewrite(/^word\/(document|(foot|end)notes|header|footer)\d*\.xml$/, (xml) => spellOutWord(xml, comments, styles));
  rewrite(/^word\/numbering\.xml$/, (xml) => xml.replace(elements("w:lvl"), spellOutBullet));
  rewrite(/^word\/numbering\.xml$/, (xml) => xml.replace(elements("w:abstractNum"), spellOutZeros));
  rewrite(/^word\/(document\d*|styles)\.xml$/, (xml) => joinLists(xml, read("word/numbering.xml")));
  const margins = ["header", "footer"].flatMap((kind) => {
    const texts = new Set(named(new RegExp(`^word/${kind}\\d*\\.xml$`)).map((name) => textIn(read(name))));
    return [...texts].filter((text) => /\p{L}/u.test(text)).map((text) =>
      `<w:p>${wordRun(`[Page ${kind}: ${text}]`)}</w:p>`
    );
  });
  rewrite(/^word\/document\d*\.xml$/, (xml) => xml.replace("<w:body>", (tag) => tag + margins.join("")));

  rewrite(/^ppt\/slides\/[^/]+\.xml$/, (xml, name) => {
    const target = read(name.replace(/[^/]+$/, "_rels/$&.rels")).match(/comments\/[^"/]+\.xml/)?.[0];
    return spellOutSlide(xml, (read(`ppt/${target}`).match(elements("p(?:188)?:cm")) ?? []).map(textIn));
  });
  rewrite(
    /^ppt\/notesSlides\/[^/]+\.xml$/,
    (xml) => xml.replace(/(type="body"(?:(?!<\/p:sp>).)*?<a:t>)/s, "$1Speaker's notes: "),
  );
  rewrite(/^content\.xml$/, (xml) => {
    if (xml.includes("<text:changed-region")) throw new Error(UNMARKED_CHANGES);
    return xml.replace(elements("office:annotation"), "");
  });
  return zipSync(files, { level: 0 });
}

// anydoc's tree, as text.

const pictures: number[] = [];
const footnotes: string[] = [];

function inlineText(inline): string {
  switch (inline.kind) {
    case "text":
      return inline.style?.strike && inline.text.trim() ? `~~${inline.text}~~` : inline.text;
    case "link": {
      const text = inline.content.map(inlineText).join("");
      return inline.target.kind === "anchor" || inline.target.value.endsWith(text)
        ? text
        : `${text} [${inline.target.value}]`;
    }
    case "image":
      return `[${
        [inline.alt, `picture left out: show=${pictures.push(inline.source?.assetId)}`].filter(Boolean).join("; ")
      }]`;
    case "noteRef":
      return `[^${footnotes.indexOf(inline.noteId) + 1}]`;
    case "lineBreak":
      return "\n";
    case "math":
      return `$${inline.text}$`;
    case "checkbox":
      return inline.checked ? "☒" : "☐";
    default:
      return "";
  }
}

function listLabel(marker: string, number: number): string {
  if (marker === "bullet") return "-";
  let label = String(number);
  if (marker.endsWith("Alpha")) label = String.fromCharCode(97 + (number - 1) % 26).repeat(Math.ceil(number / 26));
  if (marker.endsWith("Roman") && number < 100) {
    const tens = ["", "x", "xx", "xxx", "xl", "l", "lx", "lxx", "lxxx", "xc"][Math.floor(number / 10)];
    label = tens + ["", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix"][number % 10];
  }
  return `${marker.startsWith("upper") ? label.toUpperCase() : label}.`;
}

function cellText(slot, row: number): string {
  if (slot.cell) return blocksText(slot.cell.blocks, "\n").replaceAll("\n", " / ");
  return merged(slot.originRow === row ? "←" : "↑");
}

function blockText(block): string {
  switch (block.kind) {
    case "heading":
    case "paragraph": {
      const text = block.content.map(inlineText).join("").replaceAll("~~~~", "").trim();
      return text && block.level ? `${"#".repeat(block.level)} ${text}` : text;
    }
    case "list":
      return block.list.items.map((item, index: number) => {
        const label = item.markerLabel ?? listLabel(block.list.marker, block.list.start + index);
        return `${label} ${blocksText(item.blocks, "\n").replaceAll("\n", "\n  ")}`;
      }).join("\n");
    case "table":
      return block.table.grid.map((slots, row: number) => tableRow(slots.map((slot) => cellText(slot, row))).trimEnd())
        .join("\n");
    case "blockQuote":
      return blocksText(block.blocks);
    case "math":
      return `$$${block.text}$$`;
    default:
      return block.text ?? "";
  }
}

function blocksText(blocks, gap = "\n\n"): string {
  return blocks.map(blockText).filter(Boolean).join(gap);
}

async function readOffice(bytes: Uint8Array): Promise<string> {
  const anydoc = await import("npm:@firecrawl/anydoc-wasm@0.2");
  const wasm = import.meta.resolve("npm:@firecrawl/anydoc-wasm@0.2/anydoc_wasm_bg.wasm");
  anydoc.initSync({ module: await Deno.readFile(new URL(wasm)) });
  const format = anydoc.formatFromBytes(bytes);
  if (format === "xlsx" || format === "ods") {
    throw new Error(`${path} is a spreadsheet: use summarise_table or read_table.`);
  }
  if (format !== "docx" && format !== "pptx") {
    notes.add(`A .${format} file's comments and page headers are left out, and raised text is not marked: 10⁶ is 106`);
  }

  let document;
  try {
    const isArchive = bytes[0] === "P".charCodeAt(0);
    if (!isArchive && DELETION.test(legacyHookDecode(bytes, "windows-1252"))) throw new Error(UNMARKED_CHANGES);
    document = anydoc.toDocument(isArchive ? await spellOut(bytes) : bytes);
  } catch (error) {
    if (error.code === "encrypted") throw new Error(`${path} has a password. Ask for a copy without one.`);
    if (!format) throw new Error(`${path} is an archive or an old Office file that is damaged or holds no document.`);
    throw new Error(`${path} cannot be read as a .${format} file: ${error.message}`);
  }
  footnotes.push(...document.notes.map((note) => note.id));
  const parts = [
    blocksText(document.blocks),
    ...document.notes.map((note, index) => `[^${index + 1}]: ${blocksText(note.blocks)}`),
  ];
  if (show) {
    const picture = document.assets.find((asset) => asset.id === pictures[show - 1]);
    if (!picture) throw new Error(`${path} holds no picture ${show}.`);
    await showPicture(`${show}.${picture.mediaType.replace(/.*\W/, "")}`, picture.data);
  }
  let slides = 0;
  const text = parts.join("\n\n").replaceAll(TAB_MARK, "\t")
    .replace(new RegExp(`${ZERO_MARK}(\\d*)`, "g"), (_, number) => number.padStart(2, "0"));
  return tidy(format === "pptx" ? text.replace(/\uE000(.*)/g, (_, state) => `[Slide ${++slides}${state}]`) : text);
}

// Plain text, and the choice of a reader.

async function readText(bytes: Uint8Array): Promise<string> {
  let label = getBOMEncoding(bytes) ?? encoding ?? (isUtf8(bytes) ? "utf-8" : "");
  if (!label) {
    const { analyse } = await import("npm:chardet@2");
    // chardet gives 10 to what is merely possible.
    const guess = analyse(bytes.subarray(0, 200_000)).find((guess) => guess.confidence > 10);
    label = normalizeEncoding(guess?.name ?? "") ?? "windows-1252";
    notes.add(`The file does not name its encoding, and was read as ${label}. If that looks wrong, pass encoding`);
  }
  const text = legacyHookDecode(bytes, label);
  // A log may hold a stray NUL, but other data is full of control codes.
  const sample = text.slice(0, 10_000);
  if (sample.replace(/[^\0-\x08\x0e-\x1a]/g, "").length > sample.length / 20) {
    throw new Error(`${path} is no document or text that can be read. Pass encoding if it is text, or write a tool.`);
  }
  if (text.includes("\uFFFD")) notes.add(`Some bytes are not ${label}, and show as \uFFFD`);
  return tidy(text.replaceAll("\0", " "));
}

async function readDocument(): Promise<string> {
  const bytes = await Deno.readFile(path).catch((error: Error) => {
    if (!(error instanceof Deno.errors.NotFound)) throw error;
    const names = [...Deno.readDirSync(".")].filter((entry) => entry.isFile).map((entry) => entry.name);
    throw new Error(`There is no file ${path}. This thread has: ${names.slice(0, 30).join(", ") || "no files"}.`);
  });
  const start = String.fromCharCode(...bytes.subarray(0, 1024));
  // A PDF may have other bytes before its mark, but a text may also quote the mark.
  if (start.startsWith("%PDF-") || /%PDF-\d.*\d 0 obj/s.test(start)) return readPdf(bytes);
  if (["PK\x03\x04", "\xD0\xCF\x11\xE0", "{\\rtf"].some((mark) => start.startsWith(mark))) return readOffice(bytes);
  if (show) throw new Error(`${path} is no PDF or Office document, so it has nothing to show.`);
  if (/<(!doctype html|html\b)/i.test(start)) notes.add("This is HTML source. read_page, with path, gives its text");
  return readText(bytes);
}

/** Moves a position back if it would cut a character, such as an emoji, in two. */
function boundary(text: string, position: number): number {
  return text.codePointAt(position - 1)! > 0xffff ? position - 1 : position;
}

async function printPart(text: string): Promise<void> {
  const ahead = tools.isCalled ? [] : scans.filter((scan) => scan.start >= offset);
  const end = boundary(text, Math.min(offset + PART_CHARS, ahead[PART_PICTURES]?.start ?? Infinity));
  console.log(text.slice(boundary(text, offset), end));
  for (const scan of ahead.filter((scan) => scan.start < end)) await scan.draw();
  const left = isCutShort ? "More pages follow" : `${text.length - end} more characters`;
  if (end < text.length) notes.add(`${left}: run again with offset=${end}, or search`);
}

function printMatches(text: string): void {
  // A phrase may run over the end of a line.
  const phrase = search.normalize("NFC").trim();
  const words = phrase.split(/\s+/).map((word: string) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const pattern = new RegExp(words.join("\\s+"), "giu");
  pattern.lastIndex = offset;

  let count = 0;
  let printed = 0;
  let shownUntil = 0;
  let nextOffset: number | undefined;
  for (const match of text.matchAll(pattern)) {
    count += 1;
    const matchEnd = match.index + match[0].length;
    if (nextOffset !== undefined || matchEnd + CONTEXT_CHARS / 2 <= shownUntil) continue;

    const start = boundary(text, Math.max(0, match.index - CONTEXT_CHARS));
    const end = Math.min(matchEnd + CONTEXT_CHARS, start + PART_CHARS / 2);
    const page = pageOffsets.findLastIndex((pageOffset) => pageOffset <= match.index) + 1;
    const place = page ? `page ${page}, offset ${start}` : `offset ${start}`;
    const passage = `[${place}]\n${text.slice(start, boundary(text, end))}\n`;
    printed += passage.length + 1;
    if (printed > PART_CHARS) {
      nextOffset = match.index;
    } else {
      console.log(passage);
      shownUntil = end;
    }
  }
  if (scans.length) notes.add(`${scans.length} scanned pages could not be searched. Read them without search`);
  if (!count) notes.add("No match. The search is for the exact phrase, in any case: try one word");
  else notes.add(`Matches: ${count}. To read on from one, pass its offset without search`);
  if (nextOffset !== undefined) notes.add(`For more matches, search again with offset=${nextOffset}`);
}

const text = await readDocument();
if (show) notes.clear();
else if (!text.trim()) notes.add("The file holds no text");
else if (offset >= text.length) notes.add(`The text ends at offset ${text.length}`);
else if (search.trim()) printMatches(text);
else await printPart(text);
for (const note of notes) console.log(`[${note}]`);
