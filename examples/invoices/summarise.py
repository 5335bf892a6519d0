"""The agent: it has the script's files, and neither the login nor a browser."""

from pathlib import Path

OUT = Path("/work/out")


def main() -> None:
    lines = [f"{path.name}: {path.stat().st_size:,} bytes\n" for path in sorted(OUT.iterdir())]
    summary = f"The script saved {len(lines)} files.\n{''.join(lines)}"
    (OUT / "summary.txt").write_text(summary)
    print(summary, end="")


if __name__ == "__main__":
    main()
