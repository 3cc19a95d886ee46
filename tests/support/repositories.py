"""Git, in the folder of a page's scene."""

# For a scene's VARYING: when, by whom and from which commit a change was made; the commit that a diff names.
PROVENANCE = (r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC", r"(?<=UTC  )[^,\n]+@[^,\n]+", r"(?<=commit )[0-9a-f]{12}")
COMPARED_REVISION = r"(?<=HEAD \()[0-9a-f]+"


def commit(stage, message, *options):
    """Commit every file. The first call makes the repository."""
    if not (stage.folder / ".git").exists():
        stage.run("git init -qb main && git config user.name test && git config user.email test@example.com")
    stage.run(f"git add --all && git commit --quiet --allow-empty --message '{message}' {' '.join(options)}")
