"""Write the Python package's metadata, in which Dask and torch look for their backends.

Debian 12's meson-python is too old to do it. Usage: write_dist_info.py VERSION DIRECTORY
"""

import sys
import tomllib
from pathlib import Path


def main() -> None:
    version, directory = sys.argv[1:]
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    folder = Path(directory, f"{project['name']}-{version}.dist-info")
    folder.mkdir()
    fields = {
        "Metadata-Version": "2.1",
        "Name": project["name"],
        "Version": version,
        "Summary": project["description"],
        "Requires-Python": project["requires-python"],
    }
    (folder / "METADATA").write_text("".join(f"{key}: {text}\n" for key, text in fields.items()))
    with (folder / "entry_points.txt").open("w") as file:
        for group, entries in project["entry-points"].items():
            file.write(f"[{group}]\n")
            file.writelines(f"{name} = {target}\n" for name, target in entries.items())


if __name__ == "__main__":
    main()
