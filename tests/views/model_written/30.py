state = State(amount="250000", rate="5", years="30")

def money(v):
    return f"{v:,.2f}"

def results():
    try:
        amount = float(state.amount.replace(",", ""))
        rate = float(state.rate.strip().rstrip("%"))
        months = round(float(state.years) * 12)
    except (ValueError, OverflowError):
        return Text("Enter a number in each field.", tone="warn")
    if not (0 < amount < 1e15 and 0 <= rate <= 100 and 1 <= months <= 1200):
        return Text("Use a positive amount, a rate of 0-100% and a term from one month to 100 years.", tone="warn")
    r = rate / 1200
    payment = round(amount * r / (1 - (1 + r) ** -months) if r > 1e-12 else amount / months, 2)
    rows, balance = [], amount
    for month in range(1, months + 1):
        interest = round(balance * r, 2)
        principal = balance if month == months else min(balance, payment - interest)
        balance = round(balance - principal, 2)
        rows.append({"month": month, "payment": principal + interest, "principal": principal,
                     "interest": interest, "balance": balance})
    total = sum(row["interest"] for row in rows)
    return Column(
        Row(Stat("Monthly payment", money(payment), tone="ok"), Stat("Total interest", money(total)),
            Stat("Total paid", money(amount + total))),
        Table(rows, format={k: money for k in ("payment", "principal", "interest", "balance")}))

def view():
    return Column(
        Row(Input("Amount", state.amount, on_change=lambda v: state.update(amount=v)),
            Input("Annual rate (%)", state.rate, on_change=lambda v: state.update(rate=v)),
            Input("Years", state.years, on_change=lambda v: state.update(years=v))),
        results(),
        title="Loan calculator")
