state = State(table=None, draft="", sql="")
LIMIT = 5000

SCRIPT = '''
import json, sqlite3, sys
try:
    db = sqlite3.connect("file:data/shop.db?mode=ro", uri=True)
    cur = db.execute(sys.argv[1])
    names = []
    for d in cur.description or []:
        names.append(d[0] if d[0] not in names else f"{d[0]}_{len(names)}")
    rows = [dict(zip(names, r)) for r in cur.fetchmany(int(sys.argv[2]))]
    print(json.dumps(rows, default=lambda b: f"<{len(b)} bytes>"))
except (sqlite3.Error, sqlite3.Warning) as e:
    sys.exit(str(e))
'''

def query(sql):
    return sh(["python3", "-c", SCRIPT, sql, str(LIMIT)], every=10)

def results(sql):
    result = query(sql)
    if result.code:
        return Text(result.error, tone="error")
    rows = result.json or []
    return Column(Text(f"First {LIMIT} rows" if len(rows) == LIMIT else f"{len(rows)} rows", tone="dim"),
                  Table(rows, empty="No rows"))

def view():
    tables = query("SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite_%' ORDER BY name")
    if tables.code:
        return Text(tables.error, tone="error")
    names = [r["name"] for r in tables.json or []]
    table = state.table if state.table in names else next(iter(names), None)
    sql = state.sql or (table and 'SELECT * FROM "' + table.replace('"', '""') + '"')
    return Column(
        Select(names, table, lambda v: state.update(table=v, sql="", draft=""), label="Table") if names else "No tables",
        Input("Your SELECT", state.draft, on_change=lambda v: state.update(draft=v),
              on_submit=lambda v: state.update(draft=v, sql=v.strip())),
        Row(Button("Run query", lambda: state.update(sql=state.draft.strip())),
            Button("Back to table", lambda: state.update(sql=""), disabled=not state.sql)),
        sql and Code(sql, language="sql"),
        sql and results(sql),
        title="data/shop.db (read-only)")
