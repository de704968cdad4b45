"""What takes up the space. Select a folder to go into it."""

state = State(folder=".")
# `du` has no option for one level with files that both GNU and BSD take.
SIZES_COMMAND = 'find "$0" -mindepth 1 -maxdepth 1 -exec du -skx {} + 2>/dev/null; true'


def view():
    sizes = sh(["sh", "-c", SIZES_COMMAND, state.folder + "/"], parse=parse_du_line)
    total = sum(row["size"] for row in sizes.rows)
    rows = [row | {"share": 100 * row["size"] / (total or 1)} for row in sizes.rows]
    disk = shutil.disk_usage(".")
    return Column(
        Row(
            Stat("Folder", state.folder),
            Stat("Size", total, format="bytes"),
            Stat("Free on the disk", disk.free, format="bytes"),
        ),
        Row(
            Button("Up", leave_directory, disabled=state.folder == "."),
            Button("Measure again", refresh),
        ),
        Table(
            rows,
            sort="-size",
            format={"size": "bytes", "share": format_share},
            tone=lambda row: "info" if row["name"].endswith("/") else None,
            on_select=enter_directory,
            empty="This folder is empty.",
        ),
    )


def parse_du_line(line):
    kilobytes, path = line.split("\t", 1)
    is_directory = os.path.isdir(path) and not os.path.islink(path)
    return {"name": os.path.basename(path) + "/" * is_directory, "size": int(kilobytes) * 1024}


def format_share(share):
    return "▆" * round(share / 8) + f" {share:3.0f}%"


def enter_directory(row):
    if row["name"].endswith("/"):
        state.folder += "/" + row["name"].rstrip("/")


def leave_directory():
    state.folder = os.path.dirname(state.folder)
