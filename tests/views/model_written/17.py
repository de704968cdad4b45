import json, os

state = State(language="All")

def flatten(value, prefix=""):
    if not isinstance(value, dict):
        return {prefix[:-1]: value}
    return {k: v for key, child in value.items() for k, v in flatten(child, f"{prefix}{key}.").items()}

def view():
    locales, errors = {}, []
    for path in sh("ls locales/*.json", every=10).text.splitlines():
        source = file(path)
        try:
            locales[os.path.basename(path)[:-5]] = flatten(json.loads(source.text))
        except ValueError as e:
            errors.append(Text(f"{path}: {source.error or e}", tone="error"))
    english = locales.pop("en", None)
    if not english:
        return Column(errors, Text("No keys could be read from locales/en.json.", tone="error"))
    bars, missing = [], []
    for language, strings in locales.items():
        gaps = [k for k in english if strings.get(k) in (None, "")]
        done = len(english) - len(gaps)
        bars.append(Progress(done / len(english), label=f"{language}: {done}/{len(english)}"))
        missing += [{"language": language, "key": k, "problem": "empty" if k in strings else "missing",
                     "english": str(english[k])} for k in gaps]
    return Column(
        errors,
        Column(bars or "No other languages", title="Completion"),
        Select(["All", *locales], state.language, lambda v: state.update(language=v), label="Language"),
        Table([r for r in missing if state.language in ("All", r["language"])], empty="Nothing missing"))
