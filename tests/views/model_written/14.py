import json, re

state = State(command=None, output="", code=0)

def launch(argv):
    run(argv, then=lambda r: state.update(
        command=" ".join(argv), code=r.code, output="\n".join(t for t in (r.text, r.error) if t)))

def button(prefix, name):
    return Button(name, lambda: launch(prefix + [name]))

def group(title, prefix, names, error):
    rows = [Row([button(prefix, n) for n in names[i:i + 4]]) for i in range(0, len(names), 4)]
    return Column(rows or Text(error or "None found", tone="dim"), title=title)

def view():
    make, package = file("Makefile"), file("package.json")
    rules = re.findall(r"^(\w[\w./ -]*):(?!:*=)", make.text, re.M)
    targets = list(dict.fromkeys(t for rule in rules for t in rule.split()))
    try:
        scripts, error = list(json.loads(package.text).get("scripts", {})), None
    except ValueError as e:
        scripts, error = [], package.error or str(e)
    locks = sh("ls").text.splitlines()
    manager = "pnpm" if "pnpm-lock.yaml" in locks else "yarn" if "yarn.lock" in locks else "npm"
    return Column(
        group("Makefile", ["make"], targets, make.error),
        group("package.json", [manager, "run"], scripts, error),
        Column(Text(f"{state.command} (exit {state.code})", tone="error" if state.code else "ok", bold=True),
               Log(state.output or "(no output)"), title="Last output")
        if state.command else Text("Nothing has run yet.", tone="dim"))
