"""The manual: its snippets run, its tables are true, and its links lead somewhere."""

import re

import pytest
from pipelines import downloaded
from support import ROOT, cuda_engines

import torchkem

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_the_code_in_the_docs_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"(?s)```python\n(.*?)```", page.read_text())
    assert blocks
    for name in re.findall(r'from_pretrained\("(distilbert/[^"]+)', "".join(blocks)):
        pytest.importorskip("transformers"), downloaded(name)
    exec("\n".join(blocks), {})


def test_the_table_of_schemes_is_true():
    page = (ROOT / "docs/schemes.md").read_text()
    products = re.findall(r"`(\w+)`", re.search(r'"products" stands for (.*)', page)[1])
    table = re.findall(
        r"(?m)^\| `(\S+)` \| (\w+) \| (?:category [135]|.+ bits|as )[^|]*\|" + 4 * r" (\d+) \|" + r" (.+) \|$", page
    )
    fields = ["name", "status", "public_key_bytes", "secret_key_bytes", "ciphertext_bytes", "shared_secret_bytes"]

    assert f"these {len(table)} names" in page
    for (*facts, engines), name in zip(table, torchkem.schemes(), strict=True):
        assert facts == [str(getattr(torchkem.get(name), field)) for field in fields]
        assert set(re.findall(r"\w+", engines.replace("products", " ".join(products)))) == set(cuda_engines(name))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_the_docs_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
