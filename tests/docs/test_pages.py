"""What can be checked of the docs without running them. `make docs` runs them."""

import pytest
from pages import PAGES, ROOT, anchors_of, blocks_of, links_of
from run_blocks import RUNNERS, WORDS


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_blocks_can_be_run(page):
    for link in links_of(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link
    for block in blocks_of(page):
        assert block.language in RUNNERS or "file" in block.words, block
        assert block.words.keys() <= WORDS, block
