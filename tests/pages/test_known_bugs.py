"""A suite of known bugs, in the terminal and on the pages."""

from tests.cases.test_known_bugs import SWEEP
from tests.pages.test_pages import markup


def test_a_run_prints_each_bug_and_its_page_shows_them(attncore, open_page, tmp_path):
    link = 'link = "https://example.org/1"'
    (tmp_path / "mine.toml").write_text(
        f'{SWEEP}inputs = "extreme"\nbackends = ["naive", "sdpa-math", "flash4"]\n{link}'
    )
    done = attncore("run", "mine.toml", "--device=cpu", "--check-only")
    assert "https://example.org/1\n  naive: showed (wrong: " in done.stdout
    assert "sdpa-math: did not show\n  flash4: could not be tried (unavailable" in done.stdout
    assert done.returncode == 1

    html = markup(open_page("correctness"))
    assert '<a href="https://example.org/1"' in html
    assert "1 showed, 0 did not show and 0 could not be tried" in html


def test_the_run_page_offers_no_backends_that_would_be_ignored(open_page):
    app = open_page("run", suite="known-bugs")
    assert not app.multiselect
    assert "the suite names for it" in markup(app)
