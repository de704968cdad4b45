import json, tomllib

state = State(only=False)
TONES = {"same": "dim", "different": "warn", "dev only": "info", "prod only": "info"}

def flatten(table, prefix=""):
    out = {}
    for key, value in table.items():
        if isinstance(value, dict) and value:
            out.update(flatten(value, f"{prefix}{key}."))
        else:
            out[prefix + key] = json.dumps(value, default=str, sort_keys=True, ensure_ascii=False)
    return out

def view():
    configs = []
    for path in ("config/dev.toml", "config/prod.toml"):
        source = file(path)
        if source.error:
            return Text(f"{path}: {source.error}", tone="error")
        try:
            configs.append(flatten(tomllib.loads(source.text)))
        except tomllib.TOMLDecodeError as e:
            return Text(f"{path}: {e}", tone="error")
    dev, prod = configs
    rows = [{"key": k, "dev": dev.get(k, "—"), "prod": prod.get(k, "—"),
             "status": "dev only" if k not in prod else "prod only" if k not in dev
             else "same" if dev[k] == prod[k] else "different"} for k in sorted(dev.keys() | prod.keys())]
    return Column(
        Row([Stat(s.capitalize(), sum(r["status"] == s for r in rows), tone=t) for s, t in TONES.items()]),
        Checkbox("Differences only", state.only, lambda v: state.update(only=v)),
        Table([r for r in rows if not state.only or r["status"] != "same"],
              tone=lambda r: TONES[r["status"]], empty="No differences"))
