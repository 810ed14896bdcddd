"""Every Python block in the docs is a program, and the text block after it is what it prints."""

import re

import pytest

from tests.support import ROOT, python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ETCD = "http://127.0.0.1:2379"
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
EXAMPLES = {
    f"{page.name}-{number}": example
    for page in PAGES
    for number, example in enumerate(EXAMPLE.findall(page.read_text()), 1)
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, tmp_path, request):
    source, printed = EXAMPLES[name]
    if ETCD in source:
        source = source.replace(ETCD, request.getfixturevalue("etcd").endpoints[0])
    for earlier, _ in EXAMPLES.values():  # one that names its file may be imported by another
        if (named := re.match(r"# (\w+)\.py\n", earlier)) and f"from {named[1]} " in source:
            (tmp_path / f"{named[1]}.py").write_text(earlier)
    (path := tmp_path / "test_example.py").write_text(source)
    if re.search(r"^(async )?def test_", source, re.MULTILINE):
        done = python("-m", "pytest", "-q", "--rootdir", tmp_path, "-c", "/dev/null", path)
        assert done.returncode == 0, done.stdout
    else:
        done = python("-W", "error", path)
        assert (done.stdout, done.stderr, done.returncode) == (printed, "", 0)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("docs/api/*.md")]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\(([^)#: ]*)(?:#([^)]+))?\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_leads_to_every_page():
    readme, *others = PAGES
    assert [page.name for page in others if f"(docs/{page.name})" not in readme.read_text()] == []
