// Describes a table: its first and last rows as they are, and each column's type and statistics.
// A figure is given only when it is sure. Otherwise the result names the cause, and the argument that settles it.

type Column = {
  name: string;
  type: string;
  values: unknown[];
  unit?: string;
  unit_column?: string;
  ambiguous?: string;
  no_sum?: string;
};

const MOST_PLACES = 8;
const MOST_UNITS = 50;
const table = await tools.call("read_table", { ...args, by_column: true });

function clip(text: string): string {
  return text.length > 80 ? `${text.slice(0, 79).toWellFormed()}…` : text;
}

/** Adds decimals as whole steps, so that no cent is lost to binary fractions. */
function add(numbers: Float64Array): number {
  let scale = 1;
  let carried = 0n;
  let steps = 0;
  for (const number of numbers) {
    while (scale <= 10 ** MOST_PLACES && Math.round(number * scale) / scale !== number) scale *= 10;
  }
  if (scale > 10 ** MOST_PLACES) return Number(Math.sumPrecise(numbers).toPrecision(15));
  for (const number of numbers) {
    const step = Math.round(number * scale);
    if (!Number.isSafeInteger(steps + step)) [carried, steps] = [carried + BigInt(steps), 0];
    steps += step;
  }
  return Number(`${carried + BigInt(steps)}e-${Math.round(Math.log10(scale))}`);
}

function describeNumbers(values: unknown[], { no_sum }: Column) {
  const sorted = new Float64Array(values.length).map((_, index) => Number(values[index])).sort();
  if (no_sum) return { min: sorted[0], max: sorted.at(-1) };
  const sum = add(sorted);
  const median = (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
  return {
    min: sorted[0],
    max: sorted.at(-1),
    mean: Number((sum / sorted.length).toPrecision(15)),
    median: Number(median.toPrecision(15)),
    sum,
  };
}

function describeByUnit(column: Column) {
  const { values, unit_column } = column;
  const units = table.columns.find(({ name }: Column) => name === unit_column).values;
  const rows = values.keys().filter((row) => values[row] !== null);
  const groups = Map.groupBy(rows, (row) => units[row] ?? "no unit");
  if (groups.size > MOST_UNITS) return { ambiguous: `It has ${groups.size} units. Group them with read_table.` };
  const described = [...groups].map(([unit, rows]) => {
    return [unit, { count: rows.length, ...describeNumbers(rows.map((row) => values[row]), column) }];
  });
  return { by_unit: Object.fromEntries(described) };
}

function describeRange(values: string[]) {
  return { min: values.reduce((a, b) => a < b ? a : b), max: values.reduce((a, b) => a > b ? a : b) };
}

function describeText(values: unknown[]) {
  const counts = new Map<string, number>();
  for (const value of values) counts.set(String(value), (counts.get(String(value)) ?? 0) + 1);
  const commonest = [...counts.keys()].sort((a, b) => counts.get(b)! - counts.get(a)!).slice(0, 5);
  return { distinct: counts.size, most_common: commonest.map((value) => [clip(value), counts.get(value)]) };
}

function describe(column: Column) {
  const { values, unit, unit_column, ...facts } = column;
  const present = values.includes(null) ? values.filter((value) => value !== null) : values;
  const known = { ...facts, missing: values.length - present.length };
  if (facts.type === "text" || facts.type === "mixed") return { ...known, ...describeText(present) };
  if (facts.ambiguous || facts.type === "empty") return known;
  if (facts.type === "date" || facts.type === "time") return { ...known, ...describeRange(present as string[]) };
  if (unit_column) return { ...known, ...describeByUnit(column) };
  if (unit === "%" || unit === "hours") return { ...known, unit, ...describeNumbers(present, column) };
  if (unit) table.notes.push(`${facts.name} is in ${unit}.`);
  return { ...known, ...describeNumbers(present, column) };
}

const columns = table.columns.filter(({ type }: Column) => type !== "unit").map(describe);
const { rows, notes, first_rows, last_rows } = table;
console.log(JSON.stringify({ rows, notes, columns, first_rows, last_rows }));
