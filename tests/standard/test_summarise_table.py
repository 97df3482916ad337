"""`summarise_table` gives the right figure, or none and the cause."""

import json
from random import Random

import pytest

from benchmarks.live.formats import workbook


@pytest.fixture
def summarise(run, folder):
    """Gives the summary, with its columns by name and its notes as one text. In a string, " / " ends a row."""

    async def summarise(data, **args):
        if isinstance(data, str):
            data = data.replace(" / ", "\n").encode()
        result = await run("summarise_table", path=folder.write("table", data), **args)
        assert result.ok, result.error
        summary = json.loads(result.output)
        summary["columns"] = {column.pop("name"): column for column in summary["columns"]}
        summary["notes"] = " ".join(summary["notes"])
        return summary

    return summarise


ROWS = [["day", "who", "paid"], ["2026-01-05", "Zoë", 1250.5], ["2026-02-23", "Zoë", -50], ["2026-03-14", "Al"]]
PLAIN = "day,who,paid\n2026-01-05,Zoë,1250.5\n2026-02-23,Zoë,-50\n2026-03-14,Al,\n"
TABLES = {
    "plain": PLAIN,
    "utf-16": PLAIN.encode("utf-16"),
    "utf-16, big end first": f"\ufeff{PLAIN}".encode("utf-16-be"),
    "wide title": f"Printed:,2026-04-01\n{PLAIN}",
    "european": "\ufeffSales\r\n\r\nday;who;paid\r\n05.01.2026;Zoë;1.250,50 €\r\n23.02.2026;Zoë;-50\r\n"
    "14.03.2026;Al;n/a\r\nTotal;;1.200,50\r\n",
    "american": "day\twho\tpaid\nJan 5, 2026\tZoë\t$1,250.50\n2/23/2026\t Zoë \t($50)\n3/14/2026\tAl\n",
    "short years": "day,who,paid / 5-Jan-26,Zoë,1250.5 / 2/23/26,Zoë,-50 / 3/14/26,Al,",
    "excel": workbook({"S": ROWS}),
    "chart and hidden sheets": workbook({"Chart": None, "Old": [["n"]] + [[1]] * 9, "S": ROWS}, hidden=["Old"]),
}


@pytest.mark.parametrize("form", TABLES)
async def test_a_table_reads_the_same_however_it_was_saved(summarise, form):
    assert (await summarise(TABLES[form]))["columns"] == {
        "day": {"missing": 0, "type": "date", "min": "2026-01-05", "max": "2026-03-14"},
        "who": {"missing": 0, "type": "text", "distinct": 2, "most_common": [["Zoë", 2], ["Al", 1]]},
        "paid": {"missing": 1, "type": "number", "min": -50, "max": 1250.5}
        | {"mean": 600.25, "median": 600.25, "sum": 1200.5},
    }


@pytest.mark.parametrize(
    "rows",
    [
        "a,10 / b,25 / Subtotal,35 / c,40 / Subtotal,40 / d,5 / e,20 / Subtotal,25 / Grand total,100",
        "a,10 / b,25 / North Total,35 / c,65 / South Total,65",
        "a,10 / b,25 / c,65 / Total,100 / * Estimated / Source: books / Not audited / Page one",
        "a,10 / b,20 / c,30 / d,40 / Summe,100",
        "合計,100 / a,10 / b,25 / c,65",
        "a,10 / b,80 / Subtotal,90 / Tax,10 / Total due,100",
        "a,20 / b,10 / Total for Administrative and General Expenses,30 / c,70",
        "a,20 / b,10 / Monatssumme,30 / c,70 / Gesamtbetrag,100",
        "a,20 / b,10 / 東京合計,30 / c,70 / 大阪合計,70",
        "a,60 / b,40 / T O T A L,100",
        "a,60 / b,40 / ----,---- / Ogółem,100",
        "a,20 / b,10 / Carried forward,30 / Brought forward,30 / c,70",
    ],
)
async def test_a_row_that_is_called_a_total_and_adds_up_is_left_out(summarise, rows):
    summary = await summarise(f"item,n / {rows}")
    assert summary["columns"]["n"]["sum"] == 100
    assert "Left out as totals" in summary["notes"]


@pytest.mark.parametrize(
    ("rows", "totals"),
    [
        ("a,10 / b,25 / c,65 / Jumla,100", [5]),
        ("Kokku,100 / a,10 / b,25 / c,65", [2]),
        ("a,10 / b,25 / North,35 / c,40 / West,40 / d,5 / e,20 / South,25", [4, 6, 9]),
        ("North,35 / a,10 / b,25 / South,65 / c,45 / d,20", [2, 5]),
        ("a,10 / b,25 / North,35 / c,45 / d,20 / South,65 / Total,200", [4, 7]),
        ("a,10 / b,25 / North,35 / c,45 / d,20 / South,65 / Total,100", [4, 7, 8]),
        ("a,10 / b,10 / c,20 / North,40 / d,30 / e,30 / South,60", [5, 8]),
        ("a,10 / b,25 / c,65 / Total,90", [5]),
        ("a,10 / b,25 / c,65 / ,33", [5]),
        ("a,10 / Total,25 / c,65", []),
        ("a,20 / b,30 / Team A,50 / c,35 / d,15", [4]),
        ("a,60 / b,40 / All products,100", [4]),
        ("a,75 / b,50 / c,-100 / ,25 / d,35 / e,40", [5]),
        ("a,60 / b,10 / Total sales,70 / c,5 / d,25 / Total costs,30 / Profit,40", [4, 7, 8]),
        ("a,20 / b,10 / ***,30 / c,45 / d,25", [4]),
        ("a,40 / b,40 / Netto,80 / MwSt,20 / Brutto,100", [4, 6]),
        ("Travel,30 /   Air,10 /   Hotel,20 / Rent,45 / Phone,25", [2]),
        ("Travel,30 / Travel:Air,10 / Travel:Hotel,20 / Rent,45 / Phone,25", [2]),
        ("a,75 / of which export,40 / b,25", [3]),
        ("a,75 / b,25 / Avg,50", [4]),
        ("a,75 / b,25 / Total,100 / Last year,91", [5]),
    ],
)
async def test_a_row_that_may_be_a_total_withholds_the_figures(summarise, rows, totals):
    unsure = await summarise(f"item,n / {rows}")
    assert unsure["columns"]["n"].keys() == {"missing", "type", "ambiguous"}
    assert "Pass skip_rows" in unsure["notes"]
    sure = await summarise(f"item,n / {rows}", skip_rows=totals)
    assert sure["columns"]["n"]["sum"] == 100


async def test_ordinary_columns_are_not_taken_for_totals(summarise):
    rng = Random(1)
    rows = [[n + 1, "x", 2026, 10 * n + 10, rng.randint(1, 4), rng.randint(-900, 9000) / 100] for n in range(300)]
    summary = await summarise("id,who,year,tens,few,paid / " + " / ".join(",".join(map(str, row)) for row in rows))
    assert summary["columns"]["paid"]["sum"] == round(sum(row[-1] for row in rows), 2)
    assert summary["notes"] == ""


@pytest.mark.parametrize(
    ("table", "column", "note"),
    [
        ("a,15 / b,20 / c,65", "column 2", "There is no header"),
        ("a;14,5 / b;20,5 / c;65", "column 2", "There is no header"),
        (",n / a,15 / b,20 / c,65", "n", ""),
        ("region,2025,2026 / a,1,15 / b,7,20 / c,2,65", "2026", ""),
        ("n / 14,5 / 20,5 / 65", "n", ""),
    ],
)
async def test_no_row_is_lost_to_the_header(summarise, table, column, note):
    summary = await summarise(table)
    assert (summary["rows"], summary["columns"][column]["sum"]) == (3, 100)
    assert note in summary["notes"]


@pytest.mark.parametrize(
    ("table", "cause", "args", "figure"),
    [
        ("x;n / a;1.234", "pass decimal", {"decimal": ","}, 1234),
        ("x;n / a;01/02/2026", "pass date_order", {"date_order": "dmy"}, "2026-02-01"),
        ("x;n / a;15/01/26", "pass date_order", {"date_order": "ymd"}, "2015-01-26"),
        ("x;2026 / a;7 / b;9", "Pass header_row 1", {"header_row": 1}, 7),
        ("x;n / a;$5 / b;€7", "mixes units", {"skip_rows": [3]}, 5),
        ("x;n / a;5% / b;0.07", "mixes units", {"skip_rows": [3]}, 5),
        ("x;n / a;5 / b;6 / c;10²", "not_numbers", {"skip_rows": [4]}, 5),
    ],
)
async def test_what_is_ambiguous_is_not_guessed(summarise, table, cause, args, figure):
    unsure = await summarise(table)
    assert cause in str(unsure)
    assert "min" not in unsure["columns"].popitem()[1]
    sure = await summarise(table, **args)
    assert sure["columns"].popitem()[1]["min"] == figure


@pytest.mark.parametrize(("cell", "shown"), [("#DIV/0!", "#DIV/0!"), ("=B2*2", "#formula with no saved value")])
async def test_a_formula_with_no_number_is_not_taken_for_a_blank(summarise, cell, shown):
    summary = await summarise(workbook({"S": [["x", "n"], ["a", 1], ["b", cell], ["c", 5]]}))
    assert summary["columns"]["n"]["not_numbers"] == [shown]
    assert "sum" not in summary["columns"]["n"]


async def test_a_large_workbook_shows_its_first_and_last_rows(summarise):
    summary = await summarise(workbook({"S": [[" n "], *([number] for number in range(30_000))]}))
    assert summary["columns"]["n"]["sum"] == sum(range(30_000))
    assert summary["first_rows"]["2"] == [0]
    assert summary["last_rows"] == {str(number + 2): [number] for number in range(29_995, 30_000)}


async def test_excels_western_csv_is_read_and_another_alphabet_must_be_named(run, folder, summarise):
    assert (await summarise("Größe;Preis\nÉté;1,50 €\n".encode("cp1252")))["first_rows"]["2"] == ["Été", "1,50 €"]
    table = "Размер\n1\n".encode("cp1251")
    assert "Pass encoding" in (await run("summarise_table", path=folder.write("a.csv", table))).error
    assert list((await summarise(table, encoding="windows-1251"))["columns"]) == ["Размер"]


@pytest.mark.parametrize(
    ("table", "total"),
    [
        ("item,qty,cost / a,1,4 / b,1,9 / c,2,3 / d,1,7 / e,1,2 / f,2,5", 30),
        ("item,qty,cost / a,1,5 / b,1,5 / c,2,10 / d,1,5 / e,1,5 / f,2,10", 40),
        ("item,cost / Rent,700 / Food,300 / Salary,1000", 2000),
        ("day,who,cost / 2026-01-05,Shell,31.5 / 2026-01-06,Total Energies,40 / 2026-01-07,BP,28.5", 100),
        ("who,cost / a,10 / Total Energies,25 / c,65", 100),
        ('who,cost / a,"1,200" / b,350', 1550),
        ("who,rating,cost / a,Good,10 / b,Average,25 / c,Poor,65", 100),
        ("who,cost / a,812.55 / refund,-812.55 / b,77.13 / c,77.13", 154.26),
        ("unit,size,cost / 1A,S,10 / 2B,M,25 / 3C,L,65", 100),
        ('who,cost / a,"$1,200" / b,$300', 1500),
        ('who,cost / a,"1,234" / b,567', 1801),
        ("who;cost / a;1.200 € / b;350 €", 1550),
        ("who,cost / a,$ (100.00) / b,$ - / c,$ 40.00", -60),
        ("who,cost / Max,7 / Max,8 / Paper CUP,4 / Blue PEN,1", 20),
        ("who,qty,unit,cost,balance / Opening balance,,,,50 / a,1,kg,9,41 / b,2,kg,5,36", 14),
        ("who,cost / Shirt (S),10 / Shirt (M),25 / Shirt (L),4", 39),
        ("who,Currency,cost / a,$1.50,10 / b,$2.25,25", 35),
        ("who,cost,,, / a,10,,Total,39 / b,25,,, / c,4,,,", 39),
        ("who,cost / a,9007199254740.91 / b,0.01 / c,11", 9007199254751.92),
    ],
)
async def test_an_ordinary_table_gets_its_sum(summarise, table, total):
    assert (await summarise(table))["columns"]["cost"]["sum"] == total


@pytest.mark.parametrize(
    ("table", "sums"),
    [
        ("qty,n,Currency / 1,10,EUR / 2,7,usd / 4,30,EUR", {"EUR": 40, "USD": 7}),
        ("qty,x,n / 1,EUR,10 / 2,USD,7 / 4,EUR,30", {"EUR": 40, "USD": 7}),
        ("qty,n / 1,€10 / 2,7 USD / 4,30.00 EUR", {"EUR": 40, "USD": 7}),
        ("qty,n,ccy,fee,fee_currency / 1,10,EUR,1,GBP / 2,7,USD,1,GBP / 4,30,EUR,1,CHF", {"EUR": 40, "USD": 7}),
        ("qty,n / 1,10 eur / 2,7 usd / 4,30 eur", {"EUR": 40, "USD": 7}),
        ("account,qty,n / Cash EUR,1,10 / Cash USD,2,7 / Bank (EUR),4,30", {"EUR": 40, "USD": 7}),
        ("account,qty,n / In EUR,, / a,1,10 / b,4,30 / In USD,, / c,2,7", {"EUR": 40, "USD": 7}),
        ("Currency,qty,n / EUR,1,10 / ,4,30 / USD,2,7", {"EUR": 40, "USD": 7}),
        ("qty,n,Currency / 1,10,978 / 2,7,840 / 4,30,978", {"978": 40, "840": 7}),
        ("qty,n / 1,10 kg / 2,7 lbs / 4,30kg", {"kg": 40, "lb": 7}),
    ],
)
async def test_each_currency_or_unit_has_its_own_sum(summarise, table, sums):
    columns = (await summarise(table))["columns"]
    assert {unit: figures["sum"] for unit, figures in columns["n"]["by_unit"].items()} == sums
    assert "sum" not in columns["n"]
    assert columns["qty"]["sum"] == 7


@pytest.mark.parametrize("name", ["Stock value", "Salary per year", "31-60 days", "ALL SALES"])
async def test_money_is_kept_apart_by_currency_whatever_it_is_called(summarise, name):
    columns = (await summarise(f"x,{name},Currency / a,10,EUR / b,25,USD"))["columns"]
    assert list(columns[name]["by_unit"]) == ["EUR", "USD"]


async def test_an_orders_quantities_go_by_unit_and_its_amounts_do_not(summarise):
    columns = (await summarise("x;Menge;ME;Total / a;10;Stk;15,5 / b;25;kg;30,25"))["columns"]
    assert (list(columns["Menge"]["by_unit"]), columns["Total"]["sum"]) == (["stk", "kg"], 45.75)


async def test_ids_years_and_running_balances_have_no_sum(summarise):
    table = (
        "Invoice no,Year,Amount,Balance,Balance due / 17,2025,100.5,600.5,3 / 25,2026,-20,580.5,9 / 31,2026,45,625.5,4"
    )
    columns = (await summarise(table))["columns"]
    assert [column.get("sum") for column in columns.values()] == [None, None, 125.5, None, 16]
    assert columns["Year"]["max"] == 2026


@pytest.mark.parametrize(
    "table",
    [
        "id,n / 1001,20 / 1004,10 / ,30 / 1005,45 / 1009,25",
        "Region,Rep,n / North,a,20 / North,b,10 / North,All,30 / South,c,45 / South,d,25",
        "who,m,n / a,100,10 / b,200,70 / North,300,80 / c,50,5 / d,70,15",
        "who,qty,price,n / a,1,20,20 / b,2,5,10 / North,,,30 / c,9,5,45 / d,5,5,25",
        "day,n / 2026-01-01,20 / 2026-01-02,10 / January,30 / 2026-02-08,45 / 2026-02-09,25",
        "who,n / a,60 / b,40 /  / Kokku,100",
        "Row Labels,n / North,30 / a,10 / b,20 / South,70 / c,70 / Grand Total,100",
    ],
)
async def test_a_round_subtotal_shows_by_its_layout_or_its_other_columns(summarise, table):
    assert "sum" not in (await summarise(table))["columns"]["n"]
    assert (await summarise(table, totals="drop"))["columns"]["n"]["sum"] == 100


@pytest.mark.parametrize(
    ("header", "name"),
    [("x,Actual,Budget / ,2025,2026", "Budget 2026"), ("x,a,b / ,£000,£000", "b £000"), ("x,2026,2025", "2025")],
)
async def test_years_and_scales_in_a_header_are_not_summed(summarise, header, name):
    assert (await summarise(f"{header} / a,10,3 / b,25,4"))["columns"][name]["sum"] == 7


async def test_two_tables_are_not_summed_as_one(summarise):
    table = "Budget / item,n / a,10 / b,25 /  / Actual / item,n / a,11 / b,29"
    first = await summarise(table)
    assert first["columns"]["n"]["sum"] == 35
    assert "2: rows 6 to 9" in first["notes"]
    assert (await summarise(table, table=2))["columns"]["n"]["sum"] == 40


@pytest.mark.parametrize(("header", "sums"), [("Qty,Unit", {"bags": 15, "crates": 20}), ("Staff,Business unit", {})])
async def test_a_unit_column_measures_only_a_quantity(summarise, header, sums):
    [_, column, _] = (await summarise(f"x,{header} / a,10,bags / b,20,crates / c,5,bags"))["columns"].values()
    assert {unit: figures["sum"] for unit, figures in column.get("by_unit", {}).items()} == sums
    assert column.get("sum") == (None if sums else 35)


async def test_a_csv_of_22_mb_is_summarised_within_the_default_limits(summarise):
    rng = Random(2)
    cents = [rng.randint(1, 99_999) for _ in range(1009)]
    rows = "".join(
        f"2026-01-{n % 28 + 1:02},Customer {n},{'a note ' * 20},{each / 100}\n" for n, each in enumerate(cents)
    )
    data = f"day,who,note,paid\n{rows * 128}".encode()
    assert len(data) > 22e6
    assert (await summarise(data))["columns"]["paid"]["sum"] == sum(cents) * 128 / 100
