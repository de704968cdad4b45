"""A view shows the right number for a text, or the text unchanged."""

import time
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pliant.protocol import widgets as w
from pliant.views.guest.number_parsing import detect_decimal_style, parse_number
from pliant.views.guest.table_data import TableData
from pliant.views.guest.value_formats import create_formatter


@pytest.mark.parametrize(
    ("format_name", "values", "expected"),
    [
        ("number", ["1,5", "12,25"], ["1.50", "12.25"]),
        ("number", ["1.234,56", "1.234", "0,125"], ["1,234.56", "1,234", "0.12"]),
        ("number", ["1 234", "1_000", "12,34,567"], ["1,234", "1,000", "1,234,567"]),
        ("number", ["12345678901234567891", 0.001], ["12,345,678,901,234,567,891", "0.001"]),
        ("number", ["1,5", "2.5", "1.234", "1,234"], ["1.50", "2.50", "1.234", "1,234"]),
        ("number", ["007", "1,2,3", "1.2.3", "12 34", "1_2", "5k", "3 MB", "45%", "$5"], None),
        ("percent", ["1,5", "12,5 %"], ["1.5%", "12.5%"]),
        ("percent", ["1,500", "2 GB"], None),
        ("bytes", ["1,5 MB", "2,5G"], ["1.5 MB", "2.5 GB"]),
        ("bytes", ["1,024", "1,024 MB"], ["1.0 KB", "1,024 MB"]),
        ("duration", ["1,5", "5M"], ["1.5s", "5M"]),
        ("ago", ["2024", "1,5", "01/02/2024", "1700000000000"], None),
        ("{:.2}", ["12345"], None),
        ("{:05}", ["12"], None),
    ],
)
def test_format_shows_correct_number_or_original_text(format_name, values, expected):
    format_value = create_formatter(format_name, detect_decimal_style(values))
    assert [format_value(value) for value in values] == (expected or values)


def test_ago_format_parses_compact_date():
    compact_date = f"{datetime.now() - timedelta(days=70):%Y%m%d}"
    unix_seconds = str(int(time.time()) - 7300)
    assert [*map(create_formatter("ago"), (compact_date, unix_seconds))] == ["2mo ago", "2h ago"]


@pytest.mark.parametrize(
    "ascending",
    [
        ["-2,5", "1,125", "1,5", "2", "12,25", "1.234", "1.234,5"],
        ["999", "1,024", "1 234", "2k", "2010", "1_000_000"],
        ["900 KB", "1,5 MB", "2 MB"],
        ["-$5", "$900", "$1.5k"],
        ["3", "20", "1_2"],
        ["2024-01-01T12:00:00+09:00", "2024-01-01T04:00:00Z", "2023-12-31 23:30:00 -0800"],
    ],
)
def test_column_sorts_by_parsed_values(ascending):
    rows = TableData([{"value": value} for value in reversed(ascending)], None)
    assert [
        rows.records[index]["value"] for index in rows.get_row_order("value", "", {})
    ] == ascending


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]))
def test_a_localized_number_is_parsed_exactly(cents, separators):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", separators))
    assert parse_number(text) == cents / 100


async def test_numeric_widgets_parse_decimal_comma(viewer):
    await viewer.mount(
        "values = ['1,5', '1,125']\n"
        "def view(): return Column(Table([dict(v=v) for v in values], format={'v': 'number'}),"
        " Bars(dict(zip('ab', values))), Sparkline(values), Progress('1,5%'))"
    )
    assert viewer.get_column("v") == ["1.50", "1.12"]
    assert [bar.value for bar in viewer.find_first(w.Bars).bars] == [1.5, 1.125]
    assert viewer.find_first(w.Sparkline).numbers == [1.5, 1.125]
    assert viewer.find_first(w.Progress).fraction == 0.015
