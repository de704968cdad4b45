state = State(confirm=None, picked=None, message="", failed=False)

SCRIPT = r'''
git rev-parse --verify main >/dev/null || exit 1
git for-each-ref refs/heads --format='%(refname:lstrip=2) %(committerdate:unix) %(HEAD)' |
while read -r name when head; do
  echo "$name $when $(git rev-list --left-right --count "main...refs/heads/$name") $head"
done
'''

def parse(line):
    name, when, behind, ahead, *head = line.split()
    return {"branch": name, "age": int(when), "merged": "yes" if ahead == "0" else "no",
            "ahead": int(ahead), "behind": int(behind), "current": "*" if head else ""}

def remove(name):
    run(["git", "branch", "-D", "--", name], then=lambda r: state.update(
        confirm=None, picked=None, failed=bool(r.code), message=r.error or r.text))

def delete(row):
    if row["branch"] == "main" or row["current"]:
        state.update(message="main and the current branch can't be deleted here.", failed=True)
    elif row["ahead"]:
        state.update(confirm=row, message="")
    else:
        remove(row["branch"])

def view():
    branches = sh(SCRIPT, every=10, parse=parse)
    if branches.code:
        return Text(f"Could not compare with main: {branches.error}", tone="error")
    c = state.confirm
    return Column(
        Table(branches.rows, sort="age", format={"age": "ago"}, actions={"Delete": delete},
              on_select=lambda r: state.update(picked=r["branch"]),
              tone=lambda r: "dim" if r["branch"] == "main" else "warn" if r["ahead"] else "ok"),
        c and Column(
            Text(f"{c['branch']} has {c['ahead']} commit(s) that are not in main.", tone="warn"),
            Row(Button("Delete anyway", lambda: remove(c["branch"]), tone="error"),
                Button("Cancel", lambda: state.update(confirm=None)))),
        state.message and Text(state.message, tone="error" if state.failed else "ok"),
        state.picked and Column(
            Log(sh(["git", "log", "--oneline", f"main..refs/heads/{state.picked}", "--"]).text or "None"),
            title=f"Commits on {state.picked} that are not in main"),
        title="Branches compared with main")
