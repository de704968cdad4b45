import csv, io
from collections import Counter

state = State(region="All")

def money(v):
    return f"{v:,.2f}"

def revenue(rows, key):
    totals = Counter()
    for r in rows:
        totals[r[key]] += r["revenue"]
    return {k: round(v, 2) for k, v in totals.most_common()}

def view():
    source = file("data/sales.csv")
    if source.error:
        return Text(source.error, tone="error")
    sales, skipped = [], 0
    for r in csv.DictReader(io.StringIO(source.text.lstrip("\ufeff"))):
        try:
            units, price = float(r["units"]), float(r["price"])
            sales.append({"date": r["date"], "region": r["region"], "product": r["product"],
                          "units": units, "price": price, "revenue": units * price})
        except (KeyError, TypeError, ValueError):
            skipped += 1
    rows = [r for r in sales if state.region in ("All", r["region"])]
    daily = sorted(revenue(rows, "date").items())
    return Column(
        Select(["All"] + sorted({r["region"] for r in sales}), state.region,
               lambda v: state.update(region=v), label="Region"),
        skipped > 0 and Text(f"Skipped {skipped} malformed rows", tone="warn"),
        Row(Stat("Revenue", money(sum(r["revenue"] for r in rows))),
            Stat("Units", f"{sum(r['units'] for r in rows):,.0f}"), Stat("Sales", len(rows))),
        Row(Column(Bars(revenue(rows, "region")), title="Revenue by region"),
            Column(Bars(revenue(rows, "product")), title="Revenue by product")),
        daily and Sparkline([v for _, v in daily], label=f"Daily revenue, {daily[0][0]} to {daily[-1][0]}"),
        Table(rows, sort="-date", format={"units": lambda v: f"{v:g}", "price": money, "revenue": money}))
